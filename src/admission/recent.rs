//! Objects that this replica admitted a moment ago. One `kubectl apply` can send a workload and then its ConfigMap
//! faster than the watch reports the workload, and the ConfigMap must still be known as a dependency.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Admission;
use crate::{
    api::ObjectKey,
    client::ApiError,
    plan::{Attachments, HubObject, Objects, Overlay},
};

const MEMORY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Recent(Mutex<VecDeque<(Instant, HubObject, BTreeSet<ObjectKey>)>>);

impl Recent {
    pub fn note<'a>(&self, object: &HubObject, attachments: impl Iterator<Item = &'a Attachments>) {
        let keys = |each: &Attachments| {
            each.manifests
                .iter()
                .map(|manifest| manifest.key())
                .chain(each.missing.iter().map(|need| &need.key))
                .cloned()
                .collect::<Vec<_>>()
        };
        let needs: BTreeSet<ObjectKey> = attachments.flat_map(keys).collect();
        let mut recent = self.0.lock();
        while recent.pop_front_if(|(admitted, ..)| admitted.elapsed() > MEMORY).is_some() {}
        if !needs.is_empty() {
            recent.push_back((Instant::now(), object.clone(), needs));
        }
    }
}

impl Admission {
    /// Reads afresh each recent object that needs `key` and that the cache does not show yet.
    pub(super) async fn read_recent_users(&self, key: &ObjectKey, overlay: &mut Overlay<'_>) -> Result<(), ApiError> {
        let users: BTreeSet<ObjectKey> = (self.recent.0.lock().iter())
            .filter(|(admitted, _, needs)| admitted.elapsed() < MEMORY && needs.contains(key))
            .filter(|(_, user, _)| !self.hub.get(&user.key).is_some_and(|cached| cached.plans_like(user)))
            .map(|(_, user, _)| user.key.clone())
            .collect();
        let rules = self.hub.rules();
        let found = futures::future::try_join_all(users.iter().map(|user| self.hub.read(&rules, user))).await?;
        users.into_iter().zip(found).for_each(|(user, object)| overlay.put(user, object));
        Ok(())
    }
}
