//! One object on one member, from fresh reads.
//!
//! The order is the safeguard. The copy is read first, then the hub, and the write names the copy's version. So
//! whatever admission wrote meanwhile is either seen by the plan or makes the write fail.

use std::time::Duration;

use tokio::time::Instant;

use super::{Reconciler, ledger::Outcome, situation::Situation};
use crate::{
    api::{Drift, MemberName, ObjectKey},
    deliver::{Failure, Live, Target},
    kinds,
    member::Sight,
    plan::{Manifest, Objects, Overlay, Step, Wish},
};

impl Reconciler {
    pub(super) async fn job(&self, member: &MemberName, key: ObjectKey) -> Option<Duration> {
        let asked = self.ledger.track(&key, member, |track| track.busy)??;
        let context = &self.context;
        let outcome = match Target::reach(&context.hub, &context.members, member).await {
            Err(failure) => Err(failure),
            Ok(target) if asked == Step::Confirm => self.check_classes(&target, &key).await,
            // Someone is waiting on the finalizer.
            Ok(target) if matches!(asked, Step::Remove | Step::Release) => {
                target.in_time(self.converge(&target, &key, asked)).await
            }
            Ok(target) => self.converge(&target, &key, asked).await,
        };
        let outcome = outcome.unwrap_or_else(Outcome::Failed);
        tracing::debug!(%member, object = %key, step = ?asked, ?outcome, "job done");
        if outcome == Outcome::Wrote && matches!(context.watches.sight(member, &key), Sight::Blind) {
            context.watches.resurvey(member);
        }
        self.ledger.track(&key, member, |track| track.finish(outcome));
        self.passes.add(key, Duration::from_millis(10));
        None
    }

    async fn converge(&self, target: &Target, key: &ObjectKey, asked: Step) -> Result<Outcome, Failure> {
        let (hub, member) = (&self.context.hub, target.name());
        let Some(watched) = hub.watched(&hub.rules(), &key.kind) else { return Ok(Outcome::Overtaken) };
        let live = target.read(&watched.resource, &watched.knowledge, key).await?;
        let copy = live.as_ref().and_then(|live| live.copy.as_ref());
        if copy.is_none() && matches!(asked, Step::Withdraw | Step::Remove | Step::Release) {
            return Ok(Outcome::Gone);
        }
        let rules = hub.current_rules().await.map_err(Failure::of_hub)?;
        let mut overlay = Overlay::new(&*self.context);
        // Creating a copy overwrites nothing, so the cache will do, unless the copy starts to run.
        if live.is_some() || kinds::runs_once(&key.kind) {
            let namespace = key.namespace().filter(|_| asked != Step::Inspect).map(ObjectKey::for_namespace);
            let keys: Vec<ObjectKey> = namespace.into_iter().chain([key.clone()]).collect();
            let found = futures::future::try_join_all(keys.iter().map(|key| hub.read(&rules, key)))
                .await
                .map_err(Failure::of_hub)?;
            keys.into_iter().zip(found).for_each(|(key, object)| overlay.put(key, object));
        } else if hub.lookup(key).is_none() {
            return Ok(Outcome::Overtaken);
        }
        if !rules.members.contains_key(member) || hub.watched(&rules, &key.kind).as_ref() != Some(&watched) {
            return Ok(Outcome::Overtaken);
        }
        let situation =
            Situation::new(hub.snapshot(&rules, &overlay), key, hub.records.get(key), |name| name == member);
        let seen = Live::seen(live.as_ref());
        let waited =
            copy.and_then(|copy| self.ledger.track(key, member, |track| track.waited(copy))).unwrap_or_default();
        let step = situation.step(member, seen, waited);
        if let Wish::Copy(manifest) = situation.wish(member, seen) {
            return self.deliver(target, &situation, manifest, live.as_ref(), step).await;
        }
        let Some((live, copy)) = live.as_ref().zip(copy) else { return Ok(Outcome::Overtaken) };
        match step {
            Step::Nothing | Step::Orphan => return Ok(Outcome::Gone),
            // Only a pass knows whether the members that take over are ready.
            _ if step != asked && !(asked == Step::Remove && step == Step::Release) => return Ok(Outcome::Overtaken),
            Step::Release => target.release(&watched.resource, key, &live.object).await?,
            Step::Remove if situation.lets_finish(hub.is_dedicated()) && !kinds::job_is_finished(&live.object) => {
                return Ok(Outcome::Overtaken);
            }
            Step::Remove => target.remove(&watched.resource, key, &live.object).await?,
            Step::Withdraw => match self.user_of(target, &situation, copy).await? {
                Some(user) => return Ok(Outcome::NeededBy(user)),
                None if self.is_wanted_afresh(target, &situation, copy).await? => return Ok(Outcome::Overtaken),
                None => target.remove(&watched.resource, key, &live.object).await?,
            },
            _ => return Ok(Outcome::Overtaken),
        }
        tracing::info!(%member, object = %key, ?step, "took a copy out of service");
        Ok(Outcome::Wrote)
    }

    async fn deliver(
        &self,
        target: &Target,
        situation: &Situation<'_>,
        manifest: &Manifest,
        live: Option<&Live>,
        step: Step,
    ) -> Result<Outcome, Failure> {
        let (member, key) = (target.name(), situation.key);
        let copy = live.and_then(|live| live.copy.as_ref());
        let in_step = || {
            copy.map_or(Outcome::Overtaken, |copy| Outcome::InStep {
                hash: copy.hash.clone(),
                version: copy.version.clone(),
            })
        };
        match (step, live) {
            (Step::Confirm, _) => return Ok(in_step()),
            (Step::Conflict, _) => return Err(Failure::name_taken(copy)),
            (Step::UseExisting, _) => return Ok(Outcome::UsesExisting),
            (Step::Inspect, Some(live)) if !target.has_drifted(manifest, &live.object).await? => return Ok(in_step()),
            (Step::Inspect, _) if manifest.terms.drift == Drift::Report => return Ok(Outcome::Drifted),
            (Step::Inspect | Step::Create | Step::Overwrite | Step::Adopt, _) => {}
            _ => return Ok(Outcome::Overtaken),
        }
        let foundations = |key: &ObjectKey| situation.snapshot.foundation(key, member);
        if situation.plan.attaches {
            let mut attachments = situation.snapshot.attachments(manifest, member, &mut Default::default());
            // Dependencies have passes of their own, which report their troubles and know whether a Job has run.
            let lacks = |key: &ObjectKey| !matches!(self.context.watches.sight(member, key), Sight::Known(Some(_)));
            let was_there = |key: &ObjectKey| {
                self.context
                    .hub
                    .records
                    .get(key)
                    .is_some_and(|record| record.status.on(member).is_some_and(|entry| entry.hash.is_some()))
            };
            attachments.manifests.retain(|each| lacks(each.key()) && !was_there(each.key()));
            target.attach(target.take_stock(&attachments).await, None, false, &foundations).await;
        }
        match live {
            None => target.create(manifest, &foundations).await?,
            Some(live) if step == Step::Adopt => target.adopt(manifest, &live.object).await?,
            Some(live) => target.overwrite(manifest, live).await?,
        }
        let undone = step == Step::Inspect
            || (step == Step::Create
                && situation.confirmed(member).is_some_and(|confirmed| confirmed.hash == manifest.hash));
        if let Some(object) = situation.living().filter(|_| undone || step == Step::Adopt) {
            let (reason, deed) =
                if undone { ("DriftRepaired", "repaired the copy") } else { ("Adopted", "took over the object") };
            self.context.events.emit(
                &object.resource,
                key,
                &object.uid,
                false,
                reason,
                &format!("{deed} on member {member}"),
            );
        }
        Ok(if undone { Outcome::Repaired } else { Outcome::Wrote })
    }

    async fn check_classes(&self, target: &Target, key: &ObjectKey) -> Result<Outcome, Failure> {
        let (hub, member) = (&self.context.hub, target.name());
        let plan = hub
            .get(key)
            .map(|object| hub.snapshot(&hub.rules(), &*self.context).plan_on(&object, |name| name == member));
        if let Some(manifest) = plan.as_ref().and_then(|plan| plan.manifest(member)) {
            let lacking = target.lacking_classes(manifest).await;
            self.ledger
                .track(key, member, |track| track.lacking = Some((manifest.hash.clone(), lacking, Instant::now())));
        }
        Ok(Outcome::Overtaken)
    }
}
