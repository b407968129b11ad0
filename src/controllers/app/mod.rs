//! The controller of MultiClusterApps.
//!
//! A *pass* decides for one app: it makes revisions, starts batches and gives targets their renderings. It stores its
//! decisions in the app's ledger before anything acts on them, so a restart neither repeats nor skips one. A *job* then
//! brings one target to what the ledger says, in its member's own lane.

mod intake;
mod job;
mod pass;
mod renderer;
mod status;
mod steer;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Context,
    lanes::Lanes,
    queue::{Cause, Queue},
};
use crate::{
    api::{GROUP, MemberName, MultiClusterApp, ObjectKey, Resource},
    client::{Backoff, Cache, Keeper, Source},
    deliver::Confirmations,
    hub::{HubEvent, until},
    member::CopyEvent,
    plan::{
        RuleKind,
        app::{App, Assignment, Condition, Input, Ledger, Rendering, TargetId},
    },
    render::Helm,
};

const AT_ONCE: usize = 8;
/// A rollout reports many small changes, and one look should see several.
const GATHER: Duration = Duration::from_millis(150);

/// An app's uid. An app that was deleted can still have work when another has its name.
type Uid = String;

struct Apps {
    context: Arc<Context>,
    helm: Arc<Helm>,
    passes: Queue<Uid>,
    /// A job is for an app and a target's namespace.
    lanes: Lanes<MemberName, (Uid, String)>,
    books: Mutex<HashMap<Uid, Book>>,
}

/// What the leader holds of one app.
#[derive(Default)]
struct Book {
    /// As the watch last showed it.
    app: Option<Arc<App>>,
    /// As stored, with its version.
    ledger: Option<(Arc<Ledger>, String)>,
    renderings: HashMap<String, Arc<Rendering>>,
    /// What those hold, as of the last pass.
    resources: BTreeSet<Arc<Resource>>,
    inputs: HashMap<String, Arc<Input>>,
    reports: BTreeMap<TargetId, Report>,
    /// Failures of costly steps, which are not tried again at once.
    setbacks: intake::Setbacks,
}

/// What the last job found on a target.
#[derive(Clone)]
struct Report {
    of: Assignment,
    condition: Condition,
    confirmations: Confirmations,
    backoff: Backoff,
}

struct AppKeeper(Arc<Apps>);

impl Keeper for AppKeeper {
    type Item = App;

    fn trim(&self, object: Value, _: Option<&App>, _: bool) -> Option<App> {
        Some(App::read(&object))
    }

    fn changed(&self, old: Option<&Arc<App>>, new: Option<&Arc<App>>) {
        let gone = old.filter(|old| new.is_none_or(|new| new.uid != old.uid));
        for (app, kept) in gone.map(|old| (old, None)).into_iter().chain(new.map(|new| (new, Some(new.clone())))) {
            self.0.book(&app.uid, |book| book.app = kept);
            self.0.passes.add(app.uid.clone(), Duration::ZERO);
        }
    }
}

/// Ends a term: the lanes refer back to the controller, so they must be stopped by hand.
struct Term(Arc<Apps>);

impl Drop for Term {
    fn drop(&mut self) {
        self.0.lanes.close_all();
        self.0.context.hub.watch_copies_of(Default::default());
    }
}

pub(super) async fn run(context: Arc<Context>, helm: Arc<Helm>) {
    let lanes = Lanes::new("releases", AT_ONCE, &context.bustle);
    let term = Term(Arc::new(Apps { context, helm, passes: Queue::new("apps"), lanes, books: Mutex::default() }));
    let (apps, context) = (&term.0, &term.0.context);
    let [a, b, c] = [apps.clone(), apps.clone(), apps.clone()];
    let _subscriptions = [
        context.hub.listeners.subscribe(move |event| a.on_hub(event)),
        context.watches.listeners.subscribe(move |event| b.on_copy(event)),
        context.members.listeners.subscribe(move |member| c.on_member(member)),
    ];
    let cache = Cache::start(
        context.hub.client.clone(),
        Source::all(Resource::of::<MultiClusterApp>()),
        AppKeeper(apps.clone()),
    );
    until(|| cache.is_filled()).await;
    let mut backoff = Backoff::default();
    while context.hub.ledgers().await.map(|uids| apps.passes.resync(uids)).is_err() {
        tokio::time::sleep(backoff.next(Duration::from_secs(10))).await;
    }
    apps.passes.run(AT_ONCE, |uid| apps.pass(uid)).await;
}

impl Apps {
    fn book<T>(&self, uid: &str, with: impl FnOnce(&mut Book) -> T) -> T {
        with(self.books.lock().entry(uid.into()).or_default())
    }

    fn dispatch(self: &Arc<Self>, uid: &str, id: &TargetId, delay: Duration) {
        let (apps, member) = (self.clone(), id.member.clone());
        self.lanes.add(&id.member, Cause::Event, (uid.into(), id.namespace.clone()), delay, move |(uid, namespace)| {
            let (apps, id) = (apps.clone(), TargetId { member: member.clone(), namespace });
            async move { apps.job(uid, id).await }
        });
    }

    /// Starts a job for each target on `member` of the apps that pass `concerns`.
    fn revisit(self: &Arc<Self>, member: &MemberName, concerns: impl Fn(&ObjectKey) -> bool) {
        let ledgers: Vec<Arc<Ledger>> =
            self.books.lock().values().filter_map(|book| Some(book.ledger.as_ref()?.0.clone())).collect();
        for ledger in ledgers.iter().filter(|ledger| concerns(&ledger.app)) {
            ledger
                .targets
                .keys()
                .filter(|id| id.member == *member)
                .for_each(|id| self.dispatch(&ledger.uid, id, GATHER));
        }
    }

    fn resync(&self) {
        let uids: Vec<Uid> = self.books.lock().keys().cloned().collect();
        self.passes.resync(uids);
    }

    fn on_hub(&self, event: &HubEvent) {
        match event {
            HubEvent::Rule { old: Some(old), new: Some(new) } if old.plans_like(new) => {}
            HubEvent::Rule { old, new }
                if old.iter().chain(new).any(|rule| rule.id.kind == RuleKind::MemberCluster) =>
            {
                self.resync()
            }
            HubEvent::Object { old, new }
                if old.iter().chain(new).any(|object| object.key.kind.is("", "Namespace")) =>
            {
                self.resync()
            }
            _ => {}
        }
    }

    fn on_copy(self: &Arc<Self>, event: &CopyEvent) {
        match event {
            CopyEvent::Kind { member, .. } => self.revisit(member, |_| true),
            CopyEvent::Copy { member, old, new } => {
                let owner = new.as_ref().or(old.as_ref()).and_then(|copy| copy.origin.owner.as_ref());
                owner
                    .filter(|owner| owner.kind.is(GROUP, "MultiClusterApp"))
                    .inspect(|owner| self.revisit(member, |app| app == *owner));
            }
        }
    }

    fn on_member(self: &Arc<Self>, member: &MemberName) {
        match self.context.members.get(member) {
            Some(_) => self.revisit(member, |_| true),
            None => self.lanes.close(member),
        }
        self.resync();
    }
}
