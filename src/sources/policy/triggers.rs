//! Which objects are reconciled when something changes.

use std::{sync::Arc, time::Duration};

use super::state::{DEBOUNCE, Policies, RECORD_DEBOUNCE};
use crate::{
    api::{GroupKind, MemberName},
    client::Subscription,
    hub::{HubEvent, Record},
    member::{CacheLookup, CopyEvent},
    plan::{Decision, HubObject, ObjectLister, ObservedCopy, Rule, Subject, staged::PolicyRollout},
};

const EVICTION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Policies {
    /// Listens for changes, and queues everything that exists already.
    pub(super) fn subscribe(self: &Arc<Self>) -> [Subscription; 3] {
        let subscriptions = self.context.subscribe(
            self,
            Self::on_hub_event,
            Self::on_copy_event,
            Self::on_member_change,
        );
        self.resync_objects(None, None);
        self.resync_records(None);
        self.resync_revisions();
        subscriptions
    }

    fn resync_objects(&self, kind: Option<&GroupKind>, namespace: Option<&str>) {
        let objects = self.context.hub.cached(kind, namespace);
        self.handle
            .queue
            .resync(objects.iter().map(|object| object.key.clone()));
    }

    fn resync_records(&self, kind: Option<&GroupKind>) {
        self.handle
            .queue
            .resync(self.context.hub.records.keys(kind));
    }

    fn resync_copies(&self, member: &MemberName, kind: Option<&GroupKind>) {
        let copies = self.context.watches.copies(member, kind, None);
        self.handle
            .queue
            .resync(copies.iter().map(|copy| copy.key().clone()));
    }

    fn on_hub_event(&self, event: &HubEvent) {
        match event {
            HubEvent::Object { old, new } => self.on_object(old.as_deref(), new.as_deref()),
            HubEvent::Synced(kind) => {
                self.resync_objects(Some(kind), None);
                self.resync_records(Some(kind));
                for member in self.context.members.all() {
                    self.resync_copies(&member.name, Some(kind));
                }
            }
            HubEvent::Rule {
                old: Some(old),
                new: Some(new),
            } if old.same_plan_inputs(new) => {}
            HubEvent::Rule { old, new } => {
                for rule in old.iter().chain(new) {
                    self.on_rule(rule, rule.id.namespace.as_deref());
                }
                self.resync_revisions();
            }
            HubEvent::Record { old, new } => self.on_record(old.as_ref(), new.as_ref()),
            HubEvent::Decision { old, new } => self.on_decision(old.as_deref(), new.as_deref()),
            HubEvent::Rollout {
                old: Some(old),
                new: Some(new),
            } if old.same_plan_inputs(new) => {}
            HubEvent::Rollout { old, new } => {
                old.iter().chain(new).for_each(|it| self.on_rollout(it))
            }
            HubEvent::Tombstone(tombstone) => {
                self.reconcile_after(tombstone.spec.key.clone(), DEBOUNCE)
            }
            HubEvent::Kinds | HubEvent::Registration => {}
        }
    }

    fn on_object(&self, old: Option<&HubObject>, new: Option<&HubObject>) {
        let hub = &self.context.hub;
        let Some(object) = new.or(old) else { return };
        if !hub.has_synced(&object.key.kind) {
            return;
        }
        let marks = |object: &HubObject| {
            (
                object.switches,
                object.has_finalizer(),
                object.marked_policy.clone(),
                object.generation,
            )
        };
        let (has_same_plan, has_same_marks) = match (old, new) {
            (Some(old), Some(new)) => (old.same_plan_inputs(new), marks(old) == marks(new)),
            _ => (false, false),
        };
        let is_unchanged = has_same_plan && has_same_marks;
        // On a dedicated hub, Lockstep also answers for the object's status.
        if is_unchanged && !hub.is_dedicated() {
            return;
        }
        // Lockstep's own writes change no plan, so they do not count as a user's.
        if !has_same_plan && object.has_finalizer() {
            self.context.activity.record_write();
        }
        // A webhook that is still switched on can fail the very next write of a `kubectl apply`.
        let is_urgent = object.deleting || object.switches.any_on;
        self.reconcile_after(
            object.key.clone(),
            if is_urgent { Duration::ZERO } else { DEBOUNCE },
        );
        if old.is_none() || new.is_none() {
            for dependent in hub.needing(&object.key) {
                self.reconcile_after(dependent.key.clone(), DEBOUNCE);
            }
        }
        if object.key.kind.is("", "Namespace") && !is_unchanged {
            self.resync_objects(None, Some(&object.key.name));
        }
    }

    fn on_rule(&self, rule: &Rule, namespace: Option<&str>) {
        match rule.selection() {
            // What such a rule governs is not limited to the kinds that it names.
            Some(selection) if selection.has_wildcard() || !rule.problems.is_empty() => {
                self.resync_objects(None, namespace)
            }
            Some(selection) => {
                for kind in selection.kinds([]) {
                    self.resync_objects(Some(kind), namespace);
                }
            }
            None if rule.mirror().is_some() => {}
            None => self.resync_records(None),
        }
    }

    /// Objects that no revision has yet may wait for the rollout too.
    fn on_rollout(&self, rollout: &PolicyRollout) {
        let edited = rollout
            .state
            .edits
            .iter()
            .filter(|it| it.size.is_some())
            .map(|it| &it.key);
        for key in rollout.keys().into_iter().chain(edited) {
            self.reconcile_after(key.clone(), DEBOUNCE);
        }
    }

    /// The hub may no longer have all the objects of a revision.
    fn resync_revisions(&self) {
        for rollout in self.context.hub.rollouts.list() {
            self.handle
                .queue
                .resync(rollout.keys().into_iter().cloned());
        }
    }

    fn on_decision(&self, old: Option<&Decision>, new: Option<&Decision>) {
        match new.or(old).map(|decision| &decision.subject) {
            Some(Subject::Object(key)) => self.reconcile_after(key.clone(), DEBOUNCE),
            Some(Subject::Group { policy, namespace }) => {
                if let Some(rule) = self.context.hub.rule(policy) {
                    self.on_rule(&rule, namespace.as_deref());
                }
            }
            None => {}
        }
    }

    fn on_record(&self, old: Option<&Arc<Record>>, new: Option<&Arc<Record>>) {
        let records = &self.context.hub.records;
        let Some(record) = new.or(old) else { return };
        // Only its metadata has changed. That is how `lockstep sync` asks for a retry.
        if old == new {
            self.handle.retry(&record.key, Duration::ZERO, |_| true);
        }
        if records.has_pending(&record.key) {
            self.record_writes
                .add(record.key.clone(), self.scaled_to_fleet(RECORD_DEBOUNCE));
            return;
        }
        // A record that is deleted with its namespace must still show that its object was deleted.
        if new.is_none() {
            records.set_pending(&record.key, Some(record.clone()));
        }
        self.reconcile_after(record.key.clone(), DEBOUNCE);
    }

    fn on_copy_event(&self, event: &CopyEvent) {
        match event {
            CopyEvent::Copy { member, old, new } => {
                self.on_copy(member, old.as_ref(), new.as_ref())
            }
            CopyEvent::Kind { member, kind } => {
                self.resync_records(Some(kind));
                self.resync_copies(member, Some(kind));
                let objects = self.context.hub.cached(Some(kind), None);
                let with_finalizer = objects.iter().filter(|object| object.has_finalizer());
                self.handle
                    .queue
                    .resync(with_finalizer.map(|object| object.key.clone()));
            }
        }
    }

    fn on_copy(
        &self,
        member: &MemberName,
        old: Option<&Arc<ObservedCopy>>,
        new: Option<&Arc<ObservedCopy>>,
    ) {
        let Some(copy) = new.or(old) else { return };
        if copy.finished && copy.origin.owner.is_none() && old.is_none_or(|old| !old.finished) {
            self.ended_runs.add(member, copy);
        }
        // The copies of the first list are resynced together when it ends.
        if matches!(
            self.context.watches.lookup(member, copy.key()),
            CacheLookup::Synced(_)
        ) {
            let delay = if new.is_none() {
                Duration::ZERO
            } else {
                self.scaled_to_fleet(DEBOUNCE)
            };
            self.reconcile_after(copy.key().clone(), delay);
        }
        // The removal of a dependency may have been waiting for this copy.
        for dependency in old.iter().flat_map(|old| &old.needs) {
            if new.is_none_or(|new| !new.needs.contains(dependency)) {
                self.handle.retry(dependency, DEBOUNCE, |at| {
                    at.cluster.member() == Some(member)
                });
            }
        }
    }

    fn on_member_change(&self, member: &MemberName) {
        self.resync_records(None);
        self.resync_copies(member, None);
    }

    /// Resyncs when a member's `evictAfter` passes, since no event tells of that.
    pub(super) async fn follow_evictions(&self) {
        let mut last_check = jiff::Timestamp::now();
        loop {
            tokio::time::sleep(EVICTION_CHECK_INTERVAL).await;
            let now = jiff::Timestamp::now();
            let rules = self.context.hub.cached_rules();
            let mut evictions = rules
                .members
                .values()
                .filter_map(|member| member.spec.evict_after);
            if evictions.any(|time| last_check < time && time <= now) {
                self.resync_records(None);
            }
            last_check = now;
        }
    }
}
