//! Which rollouts are looked at when something changes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::Rollouts;
use crate::{
    api::{ObjectKey, RolloutPhase},
    client::Subscription,
    hub::{HubEvent, Record},
    member::CopyEvent,
    plan::{Rules, staged::RolloutUnit},
};

/// A look takes work for each of the rollout's objects, so their changes are gathered.
const DEBOUNCE: Duration = Duration::from_millis(200);

impl Rollouts {
    pub(super) fn subscribe(self: &Arc<Self>) -> [Subscription; 3] {
        self.everything.notify_one();
        self.context.subscribe(
            self,
            Self::on_hub_event,
            |rollouts, event| {
                if let CopyEvent::Kind { .. } = event {
                    rollouts.everything.notify_one();
                }
            },
            |rollouts, _| rollouts.everything.notify_one(),
        )
    }

    fn on_hub_event(&self, event: &HubEvent) {
        match event {
            HubEvent::Object {
                old: Some(old),
                new: Some(new),
            } if old.same_plan_inputs(new) => {}
            HubEvent::Object { old, new } => {
                let Some(key) = new.as_ref().or(old.as_ref()).map(|it| &it.key) else {
                    return;
                };
                for unit in units_of(&self.context.hub.cached_rules(), key) {
                    self.queue.add(unit, DEBOUNCE);
                }
                self.look_in(key.namespace(), |_| true);
                if key.kind.is("", "Namespace") {
                    self.look_in(Some(&key.name), |_| true);
                }
            }
            HubEvent::Record { old, new } => {
                let Some(record) = new.as_ref().or(old.as_ref()) else {
                    return;
                };
                let members =
                    |it: &Option<Arc<Record>>| it.as_ref().map(|it| it.status.clusters.len());
                let has_moved = members(old) != members(new);
                self.look_in(record.key.namespace(), |phase| {
                    has_moved || phase != RolloutPhase::Complete
                });
            }
            HubEvent::Decision { old, new } => match new
                .as_ref()
                .or(old.as_ref())
                .map(|it| it.subject.namespace())
            {
                Some(namespace @ Some(_)) => self.look_in(namespace, |_| true),
                _ => self.everything.notify_one(),
            },
            HubEvent::Rollout { old, new } => {
                if let Some(rollout) = new.as_ref().or(old.as_ref()) {
                    self.queue.add(rollout.state.unit.clone(), DEBOUNCE);
                }
            }
            HubEvent::Rule {
                old: Some(old),
                new: Some(new),
            } if old.same_plan_inputs(new) => {}
            HubEvent::Rule { .. } | HubEvent::Synced(_) => self.everything.notify_one(),
            HubEvent::Tombstone(_) | HubEvent::Kinds | HubEvent::Registration => {}
        }
    }

    fn look_in(&self, namespace: Option<&str>, is_due: impl Fn(RolloutPhase) -> bool) {
        let rollouts = self.context.hub.rollouts.in_namespace(namespace);
        for rollout in rollouts.iter().filter(|it| is_due(it.state.phase)) {
            self.queue.add(rollout.state.unit.clone(), DEBOUNCE);
        }
    }

    pub(super) async fn resync_on_request(&self) {
        let hub = &self.context.hub;
        loop {
            self.everything.notified().await;
            let rules = hub.cached_rules();
            let mut units =
                BTreeSet::from_iter(hub.rollouts.list().iter().map(|it| it.state.unit.clone()));
            if rules.has_rollouts() {
                units.extend(
                    hub.cached(None, None)
                        .iter()
                        .flat_map(|it| units_of(&rules, &it.key)),
                );
            }
            self.queue.resync(units);
            tokio::time::sleep(DEBOUNCE).await;
        }
    }
}

/// The rollouts of the policies that may select an object.
fn units_of(rules: &Rules, key: &ObjectKey) -> Vec<RolloutUnit> {
    if !rules.has_rollouts() {
        return Vec::new();
    }
    rules
        .candidates(key)
        .filter_map(|policy| policy.rollout_unit(key))
        .collect()
}
