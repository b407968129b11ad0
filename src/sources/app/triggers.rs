//! Which apps and targets are reconciled when something changes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::Value;

use super::state::{Apps, TargetKey};
use crate::{
    api::{ApiResource, GROUP, MemberName, MultiClusterApp},
    client::{EventHandler, Informer, ListWatch, Subscription},
    hub::HubEvent,
    member::CopyEvent,
    plan::{
        ClusterRef, CopyRef, ObservedCopy, RuleKind,
        app::{App, TargetId},
    },
};

/// A workload that rolls out reports many small changes, and one reconcile should see several.
const DEBOUNCE: Duration = Duration::from_millis(150);

struct AppHandler(Arc<Apps>);

impl EventHandler for AppHandler {
    type Item = App;

    fn transform(&self, object: Value, _: Option<&App>, _: bool) -> Option<App> {
        Some(App::read(&object))
    }

    fn on_change(&self, old: Option<&Arc<App>>, new: Option<&Arc<App>>) {
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
            self.0.set_app(&old.uid, None);
        }
        if let Some(new) = new {
            self.0.set_app(&new.uid, Some(new.clone()));
        }
    }
}

impl Apps {
    pub(super) fn watch_apps(self: &Arc<Self>) -> Informer<App> {
        let apps = ListWatch::all(ApiResource::of::<MultiClusterApp>());
        Informer::start(
            self.context.hub.client.clone(),
            apps,
            AppHandler(self.clone()),
        )
    }

    pub(super) fn subscribe(self: &Arc<Self>) -> [Subscription; 3] {
        let context = &self.context;
        let subscriptions = context.subscribe(
            self,
            Self::on_hub_event,
            Self::on_copy_event,
            Self::on_member_change,
        );
        for member in context.members.all() {
            for copy in context.watches.copies(&member.name, None, None) {
                self.on_copy(&member.name, &copy);
            }
        }
        subscriptions
    }

    fn set_app(&self, uid: &str, app: Option<Arc<App>>) {
        self.with_app(uid, |memory| memory.app = app);
        self.rollouts.add(uid.into(), Duration::ZERO);
    }

    fn resync_rollouts(&self) {
        let uids: Vec<String> = self.memory.lock().keys().cloned().collect();
        self.rollouts.resync(uids);
    }

    /// Members and Namespaces decide which targets an app has, and FederatedTypes what its copies hold.
    fn on_hub_event(&self, event: &HubEvent) {
        match event {
            HubEvent::Rule {
                old: Some(old),
                new: Some(new),
            } if old.same_plan_inputs(new) => {}
            HubEvent::Rule { old, new } => {
                match new.as_ref().or(old.as_ref()).map(|rule| rule.id.kind) {
                    Some(RuleKind::MemberCluster) => {
                        self.resync_rollouts();
                        let rule = new.as_ref().or(old.as_ref());
                        self.resync_targets(|key| {
                            rule.is_some_and(|rule| *rule.id.name == *key.target.member.as_str())
                        });
                    }
                    Some(RuleKind::FederatedType) => self.resync_targets(|_| true),
                    _ => {}
                }
            }
            HubEvent::Object { old, new }
                if old
                    .iter()
                    .chain(new)
                    .any(|object| object.key.kind.is("", "Namespace")) =>
            {
                self.resync_rollouts();
                // An app's object may be in this namespace, which a member allows by its labels.
                let rules = self.context.hub.cached_rules();
                let members = rules
                    .members
                    .values()
                    .filter(|it| !it.spec.allowed_namespaces.is_empty());
                let members: BTreeSet<&MemberName> = members.map(|member| &member.name).collect();
                if !members.is_empty() {
                    self.resync_targets(|key| members.contains(&key.target.member));
                }
            }
            _ => {}
        }
    }

    fn on_copy_event(&self, event: &CopyEvent) {
        match event {
            CopyEvent::Kind { member, .. } => {
                self.resync_targets(|key| key.target.member == *member)
            }
            // An edit can take a copy away from its target, so the old version counts too.
            CopyEvent::Copy { member, old, new } => {
                for copy in old.iter().chain(new) {
                    self.on_copy(member, copy);
                }
            }
        }
    }

    fn on_copy(&self, member: &MemberName, copy: &ObservedCopy) {
        let (Some(app), Some(namespace)) = (copy.origin.owner.as_deref(), &copy.target) else {
            return;
        };
        if !app.kind.is(GROUP, "MultiClusterApp") {
            return;
        }
        let target = TargetId {
            member: member.clone(),
            namespace: namespace.to_string(),
        };
        let key = TargetKey {
            app: app.clone(),
            uid: copy.origin.uid.clone(),
            target,
        };
        let at = CopyRef {
            cluster: ClusterRef::Member(member.clone()),
            key: copy.key().clone(),
        };
        self.copies.lock().entry(key.clone()).or_default().see(at);
        self.handle.queue.add(key, DEBOUNCE);
    }

    fn on_member_change(&self, member: &MemberName) {
        self.resync_targets(|key| key.target.member == *member);
        self.resync_rollouts();
    }
}
