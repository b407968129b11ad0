//! Which objects get a pass when something changes.

use std::{sync::Arc, time::Duration};

use super::{Reconciler, record::COALESCE};
use crate::{
    api::{GroupKind, MemberName, ObjectKey},
    client::Subscription,
    hub::HubEvent,
    member::CopyEvent,
    plan::{HubObject, Objects, Rule},
};

/// The hub and the members report one admission at nearly the same time, and one pass should see all of it.
pub(super) const GATHER: Duration = Duration::from_millis(50);

impl Reconciler {
    pub(super) fn subscribe(self: &Arc<Self>) -> [Subscription; 3] {
        let [a, b, c] = [self.clone(), self.clone(), self.clone()];
        let context = &self.context;
        let subscriptions = [
            context.hub.listeners.subscribe(move |event| a.on_hub(event)),
            context.watches.listeners.subscribe(move |event| b.on_copy(event)),
            context.members.listeners.subscribe(move |member| c.on_member(member)),
        ];
        self.resync_objects(None, None);
        self.resync_records(None);
        subscriptions
    }

    fn resync_objects(&self, kind: Option<&GroupKind>, namespace: Option<&str>) {
        self.passes.resync(self.context.hub.cached(kind, namespace).iter().map(|object| object.key.clone()));
    }

    fn resync_records(&self, kind: Option<&GroupKind>) {
        self.passes.resync(self.context.hub.records.keys(kind));
    }

    fn on_hub(&self, event: &HubEvent) {
        let hub = &self.context.hub;
        match event {
            HubEvent::Object { old, new } => self.on_object(old.as_deref(), new.as_deref()),
            HubEvent::Filled(kind) => {
                self.resync_objects(Some(kind), None);
                self.resync_records(Some(kind));
                self.context.members.all().iter().for_each(|member| self.resync_copies(&member.name, Some(kind)));
            }
            HubEvent::Rule { old: Some(old), new: Some(new) } if old.plans_like(new) => {}
            HubEvent::Rule { old, new } => old.iter().chain(new).for_each(|rule| self.on_rule(rule)),
            HubEvent::Record { old, new } => {
                let Some(record) = new.as_ref().or(old.as_ref()) else { return };
                // Only its metadata has changed, which is how a sync asks for a pass now.
                if old == new {
                    self.ledger.wake(&record.key);
                    self.passes.add(record.key.clone(), Duration::ZERO);
                }
                let drafted = hub.records.has_draft(&record.key);
                if drafted {
                    self.flushes.add(record.key.clone(), self.stretched(COALESCE));
                    return;
                }
                // A record that goes with its namespace is still the evidence that its object was deleted.
                if new.is_none() {
                    hub.records.draft(&record.key, Some(record.clone()));
                }
                self.passes.add(record.key.clone(), GATHER);
            }
            HubEvent::Tombstone(tombstone) => self.passes.add(tombstone.farewell.key.clone(), GATHER),
            HubEvent::Kinds | HubEvent::Registration => {}
        }
    }

    fn on_object(&self, old: Option<&HubObject>, new: Option<&HubObject>) {
        let (hub, Some(object)) = (&self.context.hub, new.or(old)) else { return };
        if !hub.is_filled(&object.key.kind) {
            return;
        }
        let marks = |object: &HubObject| (object.has_finalizer(), object.marked_policy.clone(), object.generation);
        let alike = old.zip(new).is_some_and(|(old, new)| old.plans_like(new) && marks(old) == marks(new));
        if alike && !hub.is_dedicated() {
            return;
        }
        // Lockstep's own marks change no plan.
        if !old.zip(new).is_some_and(|(old, new)| old.plans_like(new)) && object.has_finalizer() {
            self.context.bustle.note();
        }
        self.passes.add(object.key.clone(), if object.deleting { Duration::ZERO } else { GATHER });
        if old.is_none() || new.is_none() {
            hub.needing(&object.key).iter().for_each(|user| self.passes.add(user.key.clone(), GATHER));
        }
        if object.key.kind.is("", "Namespace") && !alike {
            self.resync_objects(None, Some(&object.key.name));
        }
    }

    fn on_rule(&self, rule: &Rule) {
        match rule.selection() {
            Some(selection) => selection
                .kinds()
                .into_iter()
                .for_each(|kind| self.resync_objects(Some(kind), rule.id.namespace.as_deref())),
            None if rule.mirror().is_some() => {}
            None => self.resync_records(None),
        }
    }

    fn on_copy(&self, event: &CopyEvent) {
        match event {
            CopyEvent::Kind { member, kind } => {
                self.passes.resync(self.ledger.stir(member, false));
                self.resync_records(Some(kind));
                self.resync_copies(member, Some(kind));
                let marked =
                    self.context.hub.cached(Some(kind), None).into_iter().filter(|object| object.has_finalizer());
                self.passes.resync(marked.map(|object| object.key.clone()));
            }
            CopyEvent::Copy { member, old, new } => {
                let Some(copy) = new.as_ref().or(old.as_ref()) else { return };
                if matches!(self.context.watches.sight(member, copy.key()), crate::member::Sight::Known(_)) {
                    self.passes
                        .add(copy.key().clone(), if new.is_none() { Duration::ZERO } else { self.stretched(GATHER) });
                }
                let dropped = |need: &&ObjectKey| new.as_ref().is_none_or(|new| !new.needs.contains(need));
                for need in old.iter().flat_map(|old| &old.needs).filter(dropped) {
                    self.ledger.track(need, member, |track| track.wake());
                    self.passes.add(need.clone(), GATHER);
                }
            }
        }
    }

    fn on_member(&self, member: &MemberName) {
        let has_left = self.context.members.get(member).is_none();
        if has_left {
            self.lanes.close(member);
        }
        self.passes.resync(self.ledger.stir(member, has_left));
        self.resync_records(None);
        self.resync_copies(member, None);
    }

    fn resync_copies(&self, member: &MemberName, kind: Option<&GroupKind>) {
        self.passes.resync(self.context.watches.copies(member, kind, None).iter().map(|copy| copy.key().clone()));
    }

    /// No event tells that an `evictAfter` has passed.
    pub(super) async fn follow_evictions(&self) {
        let mut looked = jiff::Timestamp::now();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let since = std::mem::replace(&mut looked, jiff::Timestamp::now());
            if self
                .context
                .hub
                .rules()
                .members
                .values()
                .any(|member| member.spec.evict_after.is_some_and(|time| since < time && time <= looked))
            {
                self.resync_records(None);
            }
        }
    }
}
