//! Which Mirrors are reconciled when something changes.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;
use tokio::sync::Notify;

use super::state::{DEBOUNCE, Mirrors, ObjectStub};
use crate::{
    api::{Destination, GROUP, MemberName, ObjectKey},
    client::{EventHandler, Informer, ListWatch},
    hub::HubEvent,
    member::CopyEvent,
    plan::{ClusterRef, CopyRef, HubObject, ObservedCopy, RuleKind},
};

struct HubHandler(Arc<Mirrors>);

impl EventHandler for HubHandler {
    type Item = ObjectStub;

    fn transform(&self, object: Value, _: Option<&ObjectStub>, _: bool) -> Option<ObjectStub> {
        let hub_id = &self.0.context.hub.identity.hub;
        let copy = ObservedCopy::read(&object, hub_id, &Default::default(), false);
        Some(ObjectStub {
            key: ObjectKey::of(&object),
            copy: copy.map(Arc::new),
        })
    }

    fn on_change(&self, old: Option<&Arc<ObjectStub>>, new: Option<&Arc<ObjectStub>>) {
        let Some(stub) = new.or(old) else { return };
        let at = CopyRef {
            cluster: ClusterRef::Hub,
            key: stub.key.clone(),
        };
        self.0
            .on_object(at, new.and_then(|new| new.copy.as_deref()));
    }

    fn on_synced(&self) {
        self.0.resync();
    }
}

impl Mirrors {
    /// Listens for changes, and keeps an informer for each kind that Mirrors use on the hub.
    pub(super) async fn follow(self: &Arc<Self>) {
        let context = &self.context;
        let kinds_changed = Arc::new(Notify::new());
        let notify = kinds_changed.clone();
        let _subscriptions = context.subscribe(
            self,
            move |mirrors, event| mirrors.on_hub_event(event, &notify),
            Self::on_copy_event,
            |mirrors, _| mirrors.resync(),
        );
        for member in context.members.all() {
            for copy in context.watches.copies(&member.name, None, None) {
                self.on_member_object(&member.name, copy.key(), Some(&copy));
            }
        }
        self.resync();
        loop {
            self.adjust_informers();
            kinds_changed.notified().await;
        }
    }

    fn adjust_informers(self: &Arc<Self>) {
        let hub = &self.context.hub;
        let mut wanted = BTreeSet::new();
        for mirror in hub.cached_rules().mirrors() {
            wanted.extend(
                hub.input_resources(mirror)
                    .into_iter()
                    .filter_map(|(_, resource)| resource),
            );
            wanted.insert(mirror.resource.clone());
        }
        let mut informers = self.hub_informers.lock();
        // A copy can outlive the last Mirror, if admission wrote it just as that was deleted.
        informers.retain(|resource, _| wanted.contains(resource) || resource.kind.holds_values());
        for resource in wanted {
            informers.entry(resource).or_insert_with_key(|resource| {
                let objects = ListWatch::all(resource.clone()).metadata_only();
                Informer::start(hub.client.clone(), objects, HubHandler(self.clone()))
            });
        }
    }

    fn resync(&self) {
        let mut keys: Vec<ObjectKey> = self.memory.lock().keys().cloned().collect();
        keys.extend(
            self.context
                .hub
                .cached_rules()
                .mirrors()
                .map(|mirror| mirror.key.clone()),
        );
        self.handle.queue.resync(keys);
    }

    fn on_hub_event(&self, event: &HubEvent, kinds_changed: &Notify) {
        match event {
            HubEvent::Rule { old, new } => {
                let Some(rule) = new.as_ref().or(old.as_ref()) else {
                    return;
                };
                if let Some(mirror) = rule.mirror() {
                    self.handle.queue.add(mirror.key.clone(), DEBOUNCE);
                }
                let is_unchanged =
                    matches!((old, new), (Some(old), Some(new)) if old.same_plan_inputs(new));
                // One Mirror can close or break another's cycle.
                if !is_unchanged
                    && matches!(rule.id.kind, RuleKind::Mirror | RuleKind::MemberCluster)
                {
                    kinds_changed.notify_one();
                    self.resync();
                }
            }
            HubEvent::Object {
                old: Some(old),
                new: Some(new),
            } if !new.key.kind.is("", "Namespace") || old.same_plan_inputs(new) => {}
            HubEvent::Object { old, new } => {
                if let Some(namespace) = new
                    .as_ref()
                    .or(old.as_ref())
                    .filter(|object| object.key.kind.is("", "Namespace"))
                {
                    self.on_namespace(namespace);
                }
            }
            HubEvent::Kinds => {
                kinds_changed.notify_one();
                self.resync();
            }
            _ => {}
        }
    }

    fn on_namespace(&self, namespace: &HubObject) {
        let may_reach = |destination: &Destination| {
            destination
                .namespace
                .as_deref()
                .is_none_or(|name| *name == *namespace.key.name)
        };
        for mirror in self.context.hub.cached_rules().mirrors() {
            if mirror.spec.destinations.iter().any(may_reach) {
                self.handle.queue.add(mirror.key.clone(), DEBOUNCE);
            }
        }
    }

    fn on_copy_event(&self, event: &CopyEvent) {
        match event {
            CopyEvent::Copy { member, old, new } => {
                if let Some(copy) = new.as_ref().or(old.as_ref()) {
                    self.on_member_object(member, copy.key(), new.as_deref());
                }
            }
            CopyEvent::Kind { kind, .. } if kind.holds_values() => self.resync(),
            CopyEvent::Kind { .. } => {}
        }
    }

    fn on_member_object(&self, member: &MemberName, key: &ObjectKey, copy: Option<&ObservedCopy>) {
        if key.kind.holds_values() {
            self.on_object(
                CopyRef {
                    cluster: ClusterRef::Member(member.clone()),
                    key: key.clone(),
                },
                copy,
            );
        }
    }

    /// Reconciles the object's owner, and every Mirror that reads the object or wants its name.
    /// `copy` is `None` if the object is gone, or is not a copy.
    fn on_object(&self, at: CopyRef, copy: Option<&ObservedCopy>) {
        let mut all = self.memory.lock();
        let owner = copy.and_then(|copy| copy.origin.owner.as_deref());
        if let Some(owner) = owner.filter(|owner| owner.kind.is(GROUP, "Mirror")) {
            all.entry(owner.clone()).or_default().copies.see(at.clone());
        }
        for (key, memory) in all.iter() {
            let is_input = at.cluster == ClusterRef::Hub
                && memory
                    .mirror
                    .as_ref()
                    .is_some_and(|mirror| mirror.reads(&at.key));
            let is_destination = memory.copies.contains(&at);
            if is_destination && copy.is_none() {
                // The engine's caches show only copies, so it does not see someone else's object come or go.
                self.handle.retry(key, DEBOUNCE, |other| *other == at);
            } else if is_destination || is_input {
                self.handle.queue.add(key.clone(), DEBOUNCE);
            }
        }
    }
}
