//! What the engine, the sources and the other controllers share for one term of leadership.

use std::sync::Arc;

use super::activity::WriteActivity;
use crate::{
    api::{GroupKind, MemberName, ObjectKey},
    client::Subscription,
    hub::{Events, Hub, HubEvent},
    member::{CacheLookup, CopyEvent, Members, Watches},
    plan::{Decision, HubObject, ObjectLister, Subject, staged::PolicyRollout},
};

pub struct Context {
    pub hub: Arc<Hub>,
    pub members: Arc<Members>,
    pub watches: Arc<Watches>,
    pub events: Events,
    pub activity: Arc<WriteActivity>,
}

impl Context {
    pub fn new(hub: Arc<Hub>, members: Arc<Members>) -> Self {
        Self {
            watches: Watches::new(hub.clone()),
            events: Events::new(hub.client.clone()),
            activity: Arc::default(),
            hub,
            members,
        }
    }

    /// Tells `listener` of each change on the hub, of a member's copies, and of a member's state.
    pub fn subscribe<L: Send + Sync + 'static>(
        &self,
        listener: &Arc<L>,
        on_hub: impl Fn(&L, &HubEvent) + Send + Sync + 'static,
        on_copy: fn(&L, &CopyEvent),
        on_member: fn(&L, &MemberName),
    ) -> [Subscription; 3] {
        let [for_hub, for_copies, for_members] = std::array::repeat(listener.clone());
        let (hub, copies, members) = (
            &self.hub.listeners,
            &self.watches.listeners,
            &self.members.listeners,
        );
        [
            hub.subscribe(move |event| on_hub(&for_hub, event)),
            copies.subscribe(move |event| on_copy(&for_copies, event)),
            members.subscribe(move |member| on_member(&for_members, member)),
        ]
    }
}

/// This is the hub's view, together with what only the leader's watches on members show.
impl ObjectLister for Context {
    fn get(&self, key: &ObjectKey) -> Option<Arc<HubObject>> {
        self.hub.get(key)
    }

    fn needing(&self, key: &ObjectKey) -> Vec<Arc<HubObject>> {
        self.hub.needing(key)
    }

    fn in_namespace(&self, kind: &GroupKind, namespace: &str) -> Vec<Arc<HubObject>> {
        self.hub.in_namespace(kind, namespace)
    }

    fn was_made_on(&self, namespace: &ObjectKey, member: &MemberName) -> bool {
        let CacheLookup::Synced(Some(copy)) = self.watches.lookup(member, namespace) else {
            return false;
        };
        copy.is_only_a_dependency()
            && copy.origin.owner.is_none()
            && !copy.orphaned
            && !copy.deleting
    }

    fn decision(&self, subject: &Subject) -> Option<Arc<Decision>> {
        self.hub.decision(subject)
    }

    fn is_recorded(&self, key: &ObjectKey) -> bool {
        self.hub.is_recorded(key)
    }

    fn rollouts(&self, namespace: Option<&str>) -> Vec<Arc<PolicyRollout>> {
        self.hub.rollouts.in_namespace(namespace)
    }

    fn recorded_uid(&self, key: &ObjectKey) -> Option<String> {
        self.hub.recorded_uid(key)
    }

    /// A copy on the member counts too, so that a lost record does not empty a cordoned member.
    fn is_placed_on(&self, object: &HubObject, member: &MemberName) -> bool {
        let record = self.hub.records.get(&object.key);
        let is_recorded = record.is_some_and(|record| {
            record
                .status
                .on(member)
                .is_some_and(|it| !it.awaits_first_copy())
        });
        match self.watches.lookup(member, &object.key) {
            CacheLookup::Synced(Some(copy)) if !is_recorded => {
                // A hub that was rebuilt has given the same object a new uid. Within one epoch,
                // another uid means that the object was deleted and made again.
                let is_same_object =
                    copy.origin.uid == object.uid || copy.origin.epoch != self.hub.identity.epoch;
                is_same_object && !copy.orphaned
            }
            _ => self.hub.is_placed_on(object, member),
        }
    }
}
