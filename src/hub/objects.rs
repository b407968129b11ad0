//! Caches of users' objects: one for each kind in use, started and stopped while the server runs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Namespace;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tokio::sync::Notify;

use super::{Hub, HubEvent};
use crate::{
    api::{CopyState, GroupKind, MemberName, ObjectKey, Resource},
    client::{ApiError, Cache, Call, Keeper, Listeners, Source},
    kinds::{Eligibility, Knowledge, parse_requires},
    plan::{HubObject, Objects, Reach, ReachedKind, Rules},
};

/// A kind in use, as it is handled.
#[derive(Clone, Debug, PartialEq)]
pub struct Watched {
    pub resource: Arc<Resource>,
    pub knowledge: Arc<Knowledge>,
}

#[derive(Default)]
pub(super) struct ObjectCaches {
    kinds: RwLock<BTreeMap<GroupKind, KindCache>>,
    /// The kinds whose copies are watched on members.
    synced: RwLock<Arc<BTreeMap<GroupKind, Watched>>>,
    /// What apps deliver. The hub need not serve it.
    delivered: Mutex<BTreeSet<Arc<Resource>>>,
}

struct KindCache {
    watched: Watched,
    cache: Cache<HubObject>,
    index: Arc<Mutex<Index>>,
}

#[derive(Default)]
struct Index {
    /// From a dependency to the names of the objects of this kind that need it.
    needing: HashMap<ObjectKey, BTreeSet<Arc<str>>>,
    /// The kinds named in `requires` annotations, counted.
    required: BTreeMap<GroupKind, usize>,
}

struct ObjectKeeper {
    watched: Watched,
    dedicated: bool,
    index: Arc<Mutex<Index>>,
    listeners: Arc<Listeners<HubEvent>>,
    demand: Arc<Notify>,
}

impl Keeper for ObjectKeeper {
    type Item = HubObject;

    fn trim(&self, object: Value, _: Option<&HubObject>, _: bool) -> Option<HubObject> {
        Some(HubObject::new(object, &self.watched.resource, &self.watched.knowledge, self.dedicated))
    }

    fn changed(&self, old: Option<&Arc<HubObject>>, new: Option<&Arc<HubObject>>) {
        let required =
            |object: &HubObject| parse_requires(&object.requires).flatten().map(|(kind, _)| kind).collect::<Vec<_>>();
        let mut index = self.index.lock();
        let before: Vec<GroupKind> = index.required.keys().cloned().collect();
        if let Some(old) = old {
            for need in &old.needs {
                if index.needing.get_mut(&need.key).is_some_and(|names| names.remove(&old.key.name) && names.is_empty())
                {
                    index.needing.remove(&need.key);
                }
            }
            required(old).into_iter().for_each(|kind| drop(index.required.entry(kind).and_modify(|count| *count -= 1)));
        }
        if let Some(new) = new {
            for need in &new.needs {
                index.needing.entry(need.key.clone()).or_default().insert(new.key.name.clone());
            }
            required(new).into_iter().for_each(|kind| *index.required.entry(kind).or_default() += 1);
        }
        index.required.retain(|_, count| *count > 0);
        if !index.required.keys().eq(&before) {
            self.demand.notify_one();
        }
        drop(index);
        self.listeners.tell(&HubEvent::Object { old: old.cloned(), new: new.cloned() });
    }

    fn filled(&self) {
        self.listeners.tell(&HubEvent::Filled(self.watched.resource.kind.clone()));
    }
}

impl Hub {
    /// What the webhooks for users' objects must cover under these rules.
    pub fn reach(&self, rules: &Rules) -> Reach {
        let mut required = BTreeSet::new();
        self.objects.kinds.read().values().for_each(|kind| required.extend(kind.index.lock().required.keys().cloned()));
        required.retain(|kind| Eligibility::of_key(&ObjectKey::new(kind.clone(), None, "")).may_be_attached());
        let describe = |(kind, everywhere): (GroupKind, bool)| {
            let (version, plural, namespaced) = match self.served(rules, &kind) {
                Some(served) => {
                    (served.resource.version.clone(), served.resource.plural.clone(), Some(served.resource.namespaced))
                }
                // Only a group that a CRD can bring is worth covering blindly.
                None if !kind.group.contains('.') => return None,
                None => (rules.named_version(&kind)?.rsplit('/').next()?.into(), "*".into(), None),
            };
            Some((kind.to_string(), ReachedKind { kind, version, plural, namespaced, everywhere }))
        };
        Reach::new(rules, rules.reached_kinds(&required).into_iter().filter_map(describe).collect())
    }

    /// A kind is in use while policies reach it, the webhooks cover it, or an object of it has a record.
    pub(super) fn adjust_caches(&self) {
        let rules = self.rules();
        let reached =
            self.reach(&rules).widened(&self.vetoes.registered()).kinds.into_values().map(|reached| reached.kind);
        let describe = |kind: GroupKind| Some((kind.clone(), self.watched(&rules, &kind)?));
        let mut synced: BTreeMap<_, _> = reached.chain(self.records.kinds()).filter_map(describe).collect();
        let mut wanted = synced.clone();
        wanted.extend(describe(Resource::of::<Namespace>().kind));

        for resource in self.objects.delivered.lock().iter() {
            let knowledge = rules.kinds.get(&resource.kind).clone();
            synced.entry(resource.kind.clone()).or_insert(Watched { resource: resource.clone(), knowledge });
        }

        let mut caches = self.objects.kinds.write();
        caches.retain(|kind, cache| wanted.get(kind) == Some(&cache.watched));
        for (kind, watched) in wanted {
            caches.entry(kind).or_insert_with(|| {
                let index = Arc::<Mutex<Index>>::default();
                let keeper = ObjectKeeper {
                    watched: watched.clone(),
                    dedicated: self.is_dedicated(),
                    index: index.clone(),
                    listeners: self.listeners.clone(),
                    demand: self.demand.clone(),
                };
                KindCache {
                    cache: Cache::start(self.client.clone(), Source::all(watched.resource.clone()).folded(), keeper),
                    watched,
                    index,
                }
            });
        }
        drop(caches);
        if *self.synced_kinds() != synced {
            *self.objects.synced.write() = Arc::new(synced);
            self.listeners.tell(&HubEvent::Kinds);
        }
    }

    /// Has these resources watched on members too, in place of those that were given before.
    pub fn watch_copies_of(&self, resources: BTreeSet<Arc<Resource>>) {
        if std::mem::replace(&mut *self.objects.delivered.lock(), resources.clone()) != resources {
            self.demand.notify_one();
        }
    }

    /// How a kind is handled under these rules, if the hub serves it.
    pub fn watched(&self, rules: &Rules, kind: &GroupKind) -> Option<Watched> {
        Some(Watched { resource: self.served(rules, kind)?.resource, knowledge: rules.kinds.get(kind).clone() })
    }

    /// The kinds whose copies are to be watched on members.
    pub fn synced_kinds(&self) -> Arc<BTreeMap<GroupKind, Watched>> {
        self.objects.synced.read().clone()
    }

    /// The kinds in use whose objects can need one of this kind, directly or through others.
    pub(super) fn kinds_needing(&self, kind: &GroupKind) -> Vec<Watched> {
        let caches = self.objects.kinds.read();
        let mut others = Vec::from_iter(caches.iter().filter(|(_, cache)| cache.watched.resource.namespaced));
        let (mut found, mut unexplored) = (Vec::new(), vec![kind]);
        while let Some(needed) = unexplored.pop() {
            let needs = |(of, cache): &mut (&GroupKind, &KindCache)| {
                cache.watched.knowledge.needed_kinds(of).contains(needed)
                    || cache.index.lock().required.contains_key(needed)
            };
            for (of, cache) in others.extract_if(.., needs) {
                found.push(cache.watched.clone());
                unexplored.push(of);
            }
        }
        found
    }

    pub fn is_filled(&self, kind: &GroupKind) -> bool {
        self.objects.kinds.read().get(kind).is_some_and(|kind| kind.cache.is_filled())
    }

    pub fn all_filled(&self) -> bool {
        self.objects.kinds.read().values().all(|kind| kind.cache.is_filled())
    }

    /// The cached object, or `None` while its kind's cache cannot say.
    pub fn lookup(&self, key: &ObjectKey) -> Option<Option<Arc<HubObject>>> {
        let kinds = self.objects.kinds.read();
        let cache = &kinds.get(&key.kind).filter(|kind| kind.cache.is_filled())?.cache;
        Some(cache.of(key))
    }

    /// The cached objects of one kind or all, in one namespace or all.
    pub fn cached(&self, kind: Option<&GroupKind>, namespace: Option<&str>) -> Vec<Arc<HubObject>> {
        let kinds = self.objects.kinds.read();
        let caches = kinds.iter().filter(|(of, _)| kind.is_none_or(|kind| kind == *of)).map(|(_, kind)| &kind.cache);
        caches
            .flat_map(|cache| namespace.map_or_else(|| cache.all(), |namespace| cache.in_namespace(namespace)))
            .collect()
    }

    /// Trims an object as the caches would.
    pub fn trim(&self, watched: &Watched, object: Value) -> Arc<HubObject> {
        Arc::new(HubObject::new(object, &watched.resource, &watched.knowledge, self.is_dedicated()))
    }

    /// Reads an object afresh. A kind that is not served is an error, because that proves no deletion.
    pub async fn read(&self, rules: &Rules, key: &ObjectKey) -> Result<Option<Arc<HubObject>>, ApiError> {
        let watched = self
            .watched(rules, &key.kind)
            .ok_or_else(|| ApiError::Transport(format!("the hub does not serve {}", key.kind)))?;
        if watched.resource.namespaced != key.namespace.is_some() {
            return Ok(None);
        }
        let found = self.client.find(Call::object(&watched.resource, key.namespace(), &key.name)).await?;
        Ok(found.map(|object| self.trim(&watched, object)))
    }
}

impl Objects for Hub {
    fn get(&self, key: &ObjectKey) -> Option<Arc<HubObject>> {
        self.objects.kinds.read().get(&key.kind)?.cache.of(key)
    }

    fn needing(&self, key: &ObjectKey) -> Vec<Arc<HubObject>> {
        let mut found = Vec::new();
        for kind in self.objects.kinds.read().values() {
            let index = kind.index.lock();
            found.extend(
                index.needing.get(key).into_iter().flatten().filter_map(|name| kind.cache.get(key.namespace(), name)),
            );
        }
        found
    }

    fn in_namespace(&self, kind: &GroupKind, namespace: &str) -> Vec<Arc<HubObject>> {
        self.cached(Some(kind), Some(namespace))
    }

    fn is_recorded(&self, key: &ObjectKey) -> bool {
        self.records.get(key).is_some()
    }

    fn is_held(&self, key: &ObjectKey, member: &MemberName) -> bool {
        self.records
            .get(key)
            .is_some_and(|record| record.status.on(member).is_some_and(|entry| entry.state != CopyState::Removing))
    }
}
