//! Who may need a dependency, read afresh. A cache whose watch lags would miss the newest of them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Hub, Watched};
use crate::{
    api::{GroupKind, ObjectKey},
    client::{ApiError, Source},
    plan::HubObject,
};

/// The last list of one kind in one namespace, and when it began.
type Listing = tokio::sync::Mutex<Option<(Instant, Vec<Arc<HubObject>>)>>;

/// A listing is kept only while someone waits for it.
#[derive(Default)]
pub(super) struct Listings(Mutex<HashMap<(GroupKind, String), Weak<Listing>>>);

impl Listings {
    fn join(&self, kind: &GroupKind, namespace: &str) -> Arc<Listing> {
        let mut listings = self.0.lock();
        listings.retain(|_, listing| listing.strong_count() > 0);
        let slot = listings.entry((kind.clone(), namespace.into())).or_default();
        let listing = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&listing);
        listing
    }
}

impl Hub {
    /// The objects beside `key` whose kind can need it, as stored when this was called or later.
    /// Callers that arrive together share their lists.
    pub async fn possible_users(&self, key: &ObjectKey) -> Result<Vec<Arc<HubObject>>, ApiError> {
        let (Some(namespace), asked) = (key.namespace(), Instant::now()) else { return Ok(Vec::new()) };
        let kinds = self.kinds_needing(&key.kind);
        let lists = kinds.iter().map(|watched| self.list_as_of(watched, namespace, asked));
        Ok(futures::future::try_join_all(lists).await?.into_iter().flatten().filter(|user| user.key != *key).collect())
    }

    async fn list_as_of(
        &self,
        watched: &Watched,
        namespace: &str,
        asked: Instant,
    ) -> Result<Vec<Arc<HubObject>>, ApiError> {
        let listing = self.listings.join(&watched.resource.kind, namespace);
        let mut last = listing.lock().await;
        if let Some((_, objects)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(objects.clone());
        }
        let (began, source, mut objects) = (Instant::now(), Source::all(watched.resource.clone()).folded(), Vec::new());
        self.client.each(&source, Some(namespace), |object| objects.push(self.trim(watched, object))).await?;
        *last = Some((began, objects.clone()));
        Ok(objects)
    }
}
