//! One look at one app: from its spec and its targets' reports to a new ledger.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::json;

use super::{Apps, Uid};
use crate::{
    api::{MultiClusterApp, ObjectKey, Resource, marks},
    client::{ApiError, Call},
    deliver::Failure,
    member::Link,
    plan::{
        Overlay, Rules,
        app::{App, Condition, Ledger, Stage, TargetId},
    },
};

const RETRY: Duration = Duration::from_secs(2);

pub(super) struct Pass<'a> {
    pub apps: &'a Apps,
    pub app: Option<&'a App>,
    pub rules: Arc<Rules>,
    /// What it is to become.
    pub ledger: Ledger,
    /// In the order of a rollout.
    pub targets: Vec<TargetId>,
    pub notes: Vec<String>,
    /// Why new targets have not been given a revision.
    pub obstacles: BTreeMap<TargetId, Failure>,
    /// Blobs may have been stored that nothing refers to.
    pub littered: bool,
    again: Option<Duration>,
    /// Sent once the ledger is stored: whether it is a warning, its reason and its message.
    events: Vec<(bool, &'static str, String)>,
}

pub(super) fn itself(key: &ObjectKey) -> Call {
    Call::object(&Resource::of::<MultiClusterApp>(), key.namespace(), &key.name)
}

impl Apps {
    pub(super) async fn pass(self: &Arc<Self>, uid: Uid) -> Option<Duration> {
        let again = self.try_pass(&uid).await.unwrap_or_else(|error| {
            tracing::warn!(app = uid, %error, "cannot reconcile an app");
            // The ledger may have been written after all, or by another leader.
            self.book(&uid, |book| book.ledger = None);
            Some(RETRY)
        });
        let mut books = self.books.lock();
        let changed = books.get_mut(&uid).is_none_or(|book| {
            let items = book.renderings.values().flat_map(|rendering| &rendering.items);
            let resources = items.map(|item| item.resource.clone()).collect();
            std::mem::replace(&mut book.resources, resources) != book.resources
        });
        if changed {
            self.context.hub.watch_copies_of(books.values().flat_map(|book| &book.resources).cloned().collect());
        }
        again
    }

    async fn try_pass(self: &Arc<Self>, uid: &str) -> Result<Option<Duration>, ApiError> {
        let hub = &self.context.hub;
        let (app, mut stored) = self.book(uid, |book| (book.app.clone(), book.ledger.clone()));
        let loaded = stored.is_none();
        if loaded {
            stored = hub.get_ledger(uid).await?.map(|(ledger, version)| (Arc::new(ledger), version));
        }
        let ledger = match (&stored, &app) {
            // A ledger that was restored without its app is no ground for removing anything.
            (Some((ledger, _)), _) if app.is_some() || ledger.epoch == hub.stamp.epoch => (**ledger).clone(),
            (None, Some(app)) if !app.deleting => Ledger::new(app, &hub.stamp.epoch),
            _ => {
                self.finalize(app.as_deref()).await?;
                self.books.lock().retain(|of, book| of != uid || book.app.is_some());
                return Ok(None);
            }
        };
        let mut pass = Pass {
            apps: self,
            app: app.as_deref(),
            rules: hub.rules(),
            ledger,
            targets: Vec::new(),
            notes: Vec::new(),
            obstacles: BTreeMap::new(),
            littered: false,
            again: None,
            events: Vec::new(),
        };
        if !pass.place().await? {
            return Ok(Some(RETRY));
        }
        pass.advance();
        let (mut problem, mut waiting) = (None, None);
        if let Some(app) = pass.app.filter(|app| !app.deleting) {
            problem = match app.problems.first() {
                Some(problem) => Some(problem.to_string()),
                None => pass.take_in(app).await.err().map(|failure| failure.to_string()),
            };
            waiting = pass.steer(app).await;
            pass.ledger.prune(app.spec.revision_history_limit.try_into().unwrap_or(1));
        }
        self.commit(&mut pass, stored, loaded).await?;

        let is_away = |id: &TargetId| matches!(pass.condition(id), Condition::Offline(_));
        match pass.app {
            None if pass.ledger.targets.is_empty() => {
                hub.sweep_blobs(uid, None).await?;
                self.books.lock().remove(uid);
            }
            // For members that are away, the ledger is the tombstone.
            Some(app) if app.deleting && pass.ledger.targets.keys().all(is_away) => self.finalize(Some(app)).await?,
            Some(app) => pass.report(app, problem, waiting).await?,
            None => {}
        }
        Ok(pass.again)
    }

    /// Stores the ledger, and only then lets jobs act on it.
    async fn commit(
        self: &Arc<Self>,
        pass: &mut Pass<'_>,
        stored: Option<(Arc<Ledger>, String)>,
        loaded: bool,
    ) -> Result<(), ApiError> {
        let (hub, ledger) = (&self.context.hub, &pass.ledger);
        let (before, version) = stored.unzip();
        let version = match version {
            Some(version) if before.as_deref() == Some(ledger) => version,
            version => hub.put_ledger(ledger, version.as_deref()).await?,
        };
        let in_use: BTreeSet<&String> = ledger.targets.values().map(|target| &target.blob).collect();
        self.book(&ledger.uid, |book| {
            book.ledger = Some((Arc::new(ledger.clone()), version));
            book.reports.retain(|id, _| ledger.targets.contains_key(id));
            book.renderings.retain(|blob, _| in_use.contains(blob));
            book.inputs.retain(|blob, _| ledger.goal().is_some_and(|goal| goal.input == *blob));
        });
        for (id, target) in &ledger.targets {
            if loaded || before.as_ref().and_then(|before| before.targets.get(id)) != Some(target) {
                self.dispatch(&ledger.uid, id, Duration::ZERO);
            }
        }
        for (warning, reason, message) in pass.events.drain(..) {
            self.context.events.emit(
                &Resource::of::<MultiClusterApp>(),
                &ledger.app,
                &ledger.uid,
                warning,
                reason,
                &message,
            );
        }
        if pass.littered || before.is_some_and(|before| !before.blobs().is_subset(&ledger.blobs())) {
            hub.sweep_blobs(&ledger.uid, Some(ledger)).await?;
        }
        Ok(())
    }

    async fn finalize(&self, app: Option<&App>) -> Result<(), ApiError> {
        let Some(app) = app.filter(|app| app.finalizers.iter().any(|name| name == marks::FINALIZER)) else {
            return Ok(());
        };
        let others = marks::finalizers(app.finalizers.iter().map(String::as_str), false);
        let patch = json!({"metadata": {"resourceVersion": app.resource_version, "finalizers": others}});
        match self.context.hub.client.find(itself(&app.key).merge(&patch)).await {
            // The watch is about to show the change, and that brings another pass.
            Err(error) if error.is(409) => Ok(()),
            answer => answer.map(drop),
        }
    }
}

impl Pass<'_> {
    pub fn again(&mut self, delay: Duration) {
        self.again = Some(self.again.map_or(delay, |again| again.min(delay)));
    }

    pub fn tell(&mut self, warning: bool, reason: &'static str, message: String) {
        self.events.push((warning, reason, message));
    }

    /// How a target is doing with what it has been given.
    pub fn condition(&self, id: &TargetId) -> Condition {
        if let Some(Link::Down { message, .. }) = self.apps.context.members.get(&id.member).map(|member| member.link())
        {
            return Condition::Offline(message);
        }
        let Some(target) = self.ledger.targets.get(id) else { return Condition::Unknown };
        match self.apps.book(&self.ledger.uid, |book| {
            book.reports.get(id).map(|report| (report.of.clone(), report.condition.clone()))
        }) {
            Some((of, Condition::Healthy)) if of.is_like(target) && target.stage == Stage::Done => Condition::Healthy,
            Some((of, condition)) if of.is_like(target) && condition != Condition::Healthy => condition,
            None if target.stage == Stage::Done || target.stage == Stage::Main || target.stage == Stage::After => {
                Condition::Unknown
            }
            _ => Condition::Progressing("it is being written".into()),
        }
    }

    /// Works out the targets, and sends away those that are none any more. Returns false if the caches were behind.
    async fn place(&mut self) -> Result<bool, ApiError> {
        let hub = &self.apps.context.hub;
        let held: BTreeSet<TargetId> = self
            .ledger
            .targets
            .iter()
            .filter(|(_, target)| target.stage != Stage::Leaving)
            .map(|(id, _)| id.clone())
            .collect();
        let (app, mut overlay) = (self.app.filter(|app| !app.deleting), Overlay::new(&**hub));
        if app.is_some_and(|app| !app.problems.is_empty()) {
            self.targets = held.into_iter().collect();
            return Ok(true);
        }
        let place = |rules: &Rules, overlay: &Overlay| {
            app.map(|app| hub.snapshot(rules, overlay).targets(app, |id| held.contains(id))).unwrap_or_default()
        };
        (self.targets, self.notes) = place(&self.rules, &overlay);
        let unplaced = |targets: &[TargetId]| &held - &targets.iter().cloned().collect();
        let gone = self.ledger.targets.keys().any(|id| !self.rules.members.contains_key(&id.member));
        if gone || !unplaced(&self.targets).is_empty() {
            // Removal needs a fresh read of all that it rests on.
            let fresh = hub
                .client
                .find(itself(&self.ledger.app))
                .await?
                .map(|object| App::read(&object))
                .filter(|fresh| fresh.uid == self.ledger.uid);
            if fresh.filter(|fresh| !fresh.deleting).map(|fresh| fresh.generation) != app.map(|app| app.generation) {
                return Ok(false);
            }
            self.rules = hub.current_rules().await?;
            for key in held.iter().map(|id| ObjectKey::for_namespace(&id.namespace)).collect::<BTreeSet<_>>() {
                overlay.put(key.clone(), hub.read(&self.rules, &key).await?);
            }
            (self.targets, self.notes) = place(&self.rules, &overlay);
            // A member that is dropped keeps its copies.
            self.ledger.targets.retain(|id, _| self.rules.members.contains_key(&id.member));
            for id in unplaced(&self.targets) {
                self.ledger.targets.entry(id).and_modify(|target| target.stage = Stage::Leaving);
            }
        }
        let evictions = self.targets.iter().filter_map(|id| self.rules.members.get(&id.member)?.spec.evict_after);
        evictions.min().inspect(|time| self.again(time.duration_since(jiff::Timestamp::now()).unsigned_abs()));
        Ok(true)
    }

    /// Moves on each target whose job has finished its stage.
    fn advance(&mut self) {
        let reports = self.apps.book(&self.ledger.uid, |book| {
            let finished = book.reports.iter().filter(|(_, report)| report.condition == Condition::Healthy);
            finished.map(|(id, report)| (id.clone(), report.of.clone())).collect::<BTreeMap<_, _>>()
        });
        self.ledger.targets.retain(|id, target| {
            if reports.get(id).is_some_and(|of| of.is_like(target)) {
                match target.stage {
                    Stage::Before => target.stage = Stage::Main,
                    Stage::Main => target.stage = Stage::After,
                    Stage::After => target.stage = Stage::Done,
                    Stage::Done => target.earlier.clear(),
                    Stage::Leaving => return false,
                }
            }
            true
        });
    }
}
