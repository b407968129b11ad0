//! Records: as stored, and on the leader also as they are about to be.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::HubEvent;
use crate::{
    api::{json::Object, *},
    client::{ApiError, Cache, Call, Client, Keeper, Listeners, Source},
};

/// A Propagation or ClusterPropagation, without the generations of the record itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub key: ObjectKey,
    pub spec: PropagationSpec,
    pub status: PropagationStatus,
}

struct Stored {
    record: Arc<Record>,
    resource_version: String,
    generation: i64,
}

pub struct Records {
    client: Client,
    namespaced: Cache<Stored>,
    cluster: Cache<Stored>,
    kinds: Arc<Mutex<BTreeMap<GroupKind, usize>>>,
    /// Drafts that the cache does not show yet. `None` is a deletion.
    drafts: Mutex<HashMap<ObjectKey, Option<Arc<Record>>>>,
}

#[derive(Clone)]
struct RecordKeeper {
    kinds: Arc<Mutex<BTreeMap<GroupKind, usize>>>,
    listeners: Arc<Listeners<HubEvent>>,
    demand: Arc<Notify>,
}

impl Keeper for RecordKeeper {
    type Item = Stored;

    fn trim(&self, object: Value, _: Option<&Stored>, _: bool) -> Option<Stored> {
        let spec: PropagationSpec = parse(&object["spec"]).ok()?;
        let mut status: PropagationStatus = parse(&object["status"]).unwrap_or_default();
        status.observed_generation = None;
        status.conditions.iter_mut().for_each(|condition| condition.observed_generation = None);
        let key = spec.resource.object.key(object.namespace());
        (record_name(&key) == object.name()).then(|| Stored {
            record: Arc::new(Record { key, spec, status }),
            resource_version: object.resource_version().into(),
            generation: object.int("/metadata/generation"),
        })
    }

    fn changed(&self, old: Option<&Arc<Stored>>, new: Option<&Arc<Stored>>) {
        let [old, new] = [old, new].map(|stored| stored.map(|stored| stored.record.clone()));
        if let (Some(record), None) | (None, Some(record)) = (&old, &new) {
            let mut kinds = self.kinds.lock();
            let count = kinds.entry(record.key.kind.clone()).or_default();
            *count = if new.is_some() { *count + 1 } else { count.saturating_sub(1) };
            if *count == usize::from(new.is_some()) {
                self.demand.notify_one();
            }
        }
        self.listeners.tell(&HubEvent::Record { old, new });
    }
}

impl Records {
    pub(super) fn start(client: &Client, listeners: &Arc<Listeners<HubEvent>>, demand: &Arc<Notify>) -> Self {
        let keeper = RecordKeeper { kinds: Arc::default(), listeners: listeners.clone(), demand: demand.clone() };
        let cache = |resource: Resource| Cache::start(client.clone(), Source::all(resource).folded(), keeper.clone());
        Self {
            client: client.clone(),
            namespaced: cache(Resource::of::<Propagation>()),
            cluster: cache(Resource::of::<ClusterPropagation>()),
            kinds: keeper.kinds,
            drafts: Mutex::default(),
        }
    }

    pub(super) fn is_filled(&self) -> bool {
        self.namespaced.is_filled() && self.cluster.is_filled()
    }

    pub(super) fn kinds(&self) -> Vec<GroupKind> {
        self.kinds.lock().iter().filter(|(_, count)| **count > 0).map(|(kind, _)| kind.clone()).collect()
    }

    fn stored(&self, key: &ObjectKey) -> Option<Arc<Stored>> {
        let cache = if key.namespace.is_some() { &self.namespaced } else { &self.cluster };
        cache.get(key.namespace(), &record_name(key))
    }

    /// The latest that this replica knows.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Record>> {
        let draft = self.drafts.lock().get(key).cloned();
        draft.unwrap_or_else(|| Some(self.stored(key)?.record.clone()))
    }

    /// The stored records of one namespace, or all.
    pub fn list(&self, namespace: Option<&str>) -> Vec<Arc<Record>> {
        let stored = namespace.map_or_else(
            || [self.cluster.all(), self.namespaced.all()].concat(),
            |only| self.namespaced.in_namespace(only),
        );
        stored.iter().map(|stored| stored.record.clone()).collect()
    }

    /// The objects of one kind, or all, that have a record or a draft of one.
    pub fn keys(&self, kind: Option<&GroupKind>) -> Vec<ObjectKey> {
        let (stored, drafts) = (self.list(None), self.drafts.lock());
        let all = stored.iter().map(|record| &record.key).chain(drafts.keys());
        all.filter(|key| kind.is_none_or(|kind| key.kind == *kind)).cloned().collect()
    }

    pub fn has_draft(&self, key: &ObjectKey) -> bool {
        self.drafts.lock().contains_key(key)
    }

    /// Sets what the record is to be, for [`Records::flush`] to write.
    pub fn draft(&self, key: &ObjectKey, record: Option<Arc<Record>>) {
        self.drafts.lock().insert(key.clone(), record);
    }

    /// For a replica that is no longer the leader.
    pub fn forget_drafts(&self) {
        self.drafts.lock().clear();
    }

    /// Writes a draft, or drops it once the cache shows the same.
    pub async fn flush(&self, key: &ObjectKey) -> Result<(), ApiError> {
        let (draft, stored) = {
            let mut drafts = self.drafts.lock();
            let (Some(draft), stored) = (drafts.get(key).cloned(), self.stored(key)) else { return Ok(()) };
            if draft.as_ref() == stored.as_ref().map(|stored| &stored.record) {
                drafts.remove(key);
                return Ok(());
            }
            (draft, stored)
        };
        let (resource, name) = (record_resource(key), record_name(key));
        let itself = Call::object(&resource, key.namespace(), &name);
        let Some(record) = draft else { return self.client.find(itself.delete(json!({}))).await.map(drop) };
        let mut status = record.status.clone();
        let generation = Some(stored.as_ref().map_or(1, |stored| stored.generation + 1));
        status.observed_generation = generation;
        status.conditions.iter_mut().for_each(|condition| condition.observed_generation = generation);
        let object = json!({
            "apiVersion": resource.api_version(),
            "kind": resource.kind.kind,
            "metadata": {"name": name, "resourceVersion": stored.as_ref().map(|stored| &stored.resource_version)},
            "spec": record.spec,
            "status": status,
        });
        let write = if stored.is_some() {
            itself.replace(&object)
        } else {
            Call::collection(&resource, key.namespace()).create(&object)
        };
        self.client.send(write.query("fieldValidation", "Ignore")).await.map(drop)
    }
}
