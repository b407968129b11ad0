//! A dependency leaves a member only after the last thing there that needs it has left.

use std::collections::HashSet;

use super::{Reconciler, situation::Situation};
use crate::{
    api::{CopyState, Dependencies, ObjectKey},
    deliver::{Failure, Target},
    plan::{CopyView, Overlay, Seen, Snapshot, Wish},
};

impl Reconciler {
    /// Whether the hub wants `copy` to stay after all, for a user that the caches have yet to show.
    pub(super) async fn is_wanted_afresh(
        &self,
        target: &Target,
        situation: &Situation<'_>,
        copy: &CopyView,
    ) -> Result<bool, Failure> {
        let (member, key) = (target.name(), situation.key);
        let users = self.context.hub.possible_users(key).await.map_err(Failure::of_hub)?;
        let mut objects = Overlay::new(situation.snapshot.objects);
        users.into_iter().for_each(|user| objects.put(user.key.clone(), Some(user)));
        let snapshot = Snapshot { objects: &objects, ..situation.snapshot };
        let fresh = Situation::new(snapshot, key, situation.record.clone(), |name| name == member);
        Ok(matches!(fresh.wish(member, Seen::Copy(copy)), Wish::Copy(_) | Wish::Frozen))
    }

    /// What on the member still needs `copy`: another copy, frozen and orphaned ones too, or a Pod.
    pub(super) async fn user_of(
        &self,
        target: &Target,
        situation: &Situation<'_>,
        copy: &CopyView,
    ) -> Result<Option<ObjectKey>, Failure> {
        let (context, member, key) = (&self.context, target.name(), situation.key);
        let Some(namespace) = key.namespace().filter(|_| !situation.is_recalled()) else { return Ok(None) };
        if !context.watches.is_filled(member) {
            return Err(Failure::Later("its copies are still being listed".into()));
        }
        let mut neighbours = context.watches.copies(member, None, Some(namespace));
        neighbours.retain(|neighbour| !neighbour.needs.is_empty() && !neighbour.deleting);

        // Copies in a cycle that are all leaving would otherwise wait for each other.
        let mut below: HashSet<&ObjectKey> = HashSet::new();
        let mut unexplored: Vec<&ObjectKey> = copy.needs.iter().collect();
        while let Some(next) = unexplored.pop() {
            if below.insert(next) {
                unexplored.extend(neighbours.iter().filter(|each| each.key() == next).flat_map(|each| &each.needs));
            }
        }
        let is_leaving =
            |key: &ObjectKey| {
                context.hub.records.get(key).is_some_and(|record| {
                    record.status.on(member).is_some_and(|entry| entry.state == CopyState::Removing)
                })
            };
        let ignores = |key: &ObjectKey| {
            let policy = situation.snapshot.objects.get(key).and_then(|user| situation.snapshot.winner(&user));
            policy.is_some_and(|policy| policy.spec.dependencies == Dependencies::Ignore)
        };
        let (mut needed, mut visited, mut ignored) = (vec![key], HashSet::from([key]), false);
        while let Some(next) = needed.pop() {
            for user in neighbours.iter().filter(|each| each.needs.contains(next)).map(|each| each.key()) {
                // A copy that its own policy placed for a user that ignores dependencies goes when that policy says so.
                if copy.on_delete.is_some() && ignores(user) {
                    ignored = true;
                } else if user != key && !(below.contains(user) && is_leaving(user)) {
                    return Ok(Some(user.clone()));
                } else if visited.insert(user) {
                    needed.push(user);
                }
            }
        }
        if ignored { Ok(None) } else { target.pod_needing(key).await }
    }
}
