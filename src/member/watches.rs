//! The leader's watches on members: one for each resource that is needed and that the member accepts.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::Notify;

use super::{Contact, Link, Member, Members, survey::survey};
use crate::{
    api::{GroupKind, MemberName, ObjectKey, Resource, ResourceState, SyncedResource, marks},
    client::{Backoff, Cache, Keeper, Listeners, Source, Task},
    hub::{Hub, HubEvent, Watched},
    plan::{CopyView, RuleKind},
};

const RESURVEY: Duration = Duration::from_secs(30);

pub enum CopyEvent {
    Copy {
        member: MemberName,
        old: Option<Arc<CopyView>>,
        new: Option<Arc<CopyView>>,
    },
    /// What can be seen of a kind on a member has changed as a whole.
    Kind {
        member: MemberName,
        kind: GroupKind,
    },
}

/// What the watches say of one object on one member.
pub enum Sight {
    /// Its resource has not been surveyed or listed yet.
    Unknown,
    /// Its resource is not accepted, so it is not watched.
    Blind,
    Known(Option<Arc<CopyView>>),
}

pub struct Watches {
    pub listeners: Arc<Listeners<CopyEvent>>,
    hub: Arc<Hub>,
    members: RwLock<HashMap<MemberName, Arc<Syncers>>>,
}

#[derive(Default)]
struct Syncers {
    kinds: RwLock<BTreeMap<GroupKind, Syncer>>,
    stirred: Notify,
}

struct Syncer {
    watched: Watched,
    state: ResourceState,
    cache: Option<Cache<CopyView>>,
}

struct CopyKeeper {
    hub: Arc<Hub>,
    member: MemberName,
    watched: Watched,
    listeners: Arc<Listeners<CopyEvent>>,
}

impl Keeper for CopyKeeper {
    type Item = CopyView;

    fn trim(&self, object: Value, previous: Option<&CopyView>, watched: bool) -> Option<CopyView> {
        Some(
            CopyView::read(&object, &self.hub.stamp.hub, &self.watched.knowledge, self.hub.is_dedicated())?
                .after(previous, watched),
        )
    }

    fn changed(&self, old: Option<&Arc<CopyView>>, new: Option<&Arc<CopyView>>) {
        self.listeners.tell(&CopyEvent::Copy { member: self.member.clone(), old: old.cloned(), new: new.cloned() });
    }

    fn filled(&self) {
        self.listeners.tell(&CopyEvent::Kind { member: self.member.clone(), kind: self.watched.resource.kind.clone() });
    }
}

impl Watches {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        Arc::new(Self { listeners: Arc::default(), hub, members: RwLock::default() })
    }

    /// Follows the members and the kinds in use, until it is dropped.
    pub async fn run(self: Arc<Self>, members: Arc<Members>) {
        let stirred = Arc::new(Notify::new());
        let (on_member, watches) = (stirred.clone(), self.clone());
        let _members = members.listeners.subscribe(move |_| on_member.notify_one());
        let _kinds = self.hub.listeners.subscribe(move |event| match event {
            HubEvent::Kinds => watches.members.read().values().for_each(|syncers| syncers.stirred.notify_one()),
            HubEvent::Rule { old: Some(old), new: Some(new) }
                if new.id.kind == RuleKind::MemberCluster && old.generation != new.generation =>
            {
                watches.resurvey(&new.id.name.as_str().into());
            }
            _ => {}
        });
        let mut tasks: HashMap<MemberName, (Arc<Member>, Task)> = HashMap::new();
        loop {
            tasks.retain(|name, (member, _)| members.get(name).is_some_and(|current| Arc::ptr_eq(&current, member)));
            self.members.write().retain(|name, _| tasks.contains_key(name));
            for member in members.all() {
                tasks.entry(member.name.clone()).or_insert_with(|| {
                    let syncers = Arc::<Syncers>::default();
                    self.members.write().insert(member.name.clone(), syncers.clone());
                    (member.clone(), Task::spawn(self.clone().follow(member, syncers)))
                });
            }
            stirred.notified().await;
        }
    }

    /// Asks a member again what it serves, soon.
    pub fn resurvey(&self, member: &MemberName) {
        self.members.read().get(member).inspect(|syncers| syncers.stirred.notify_one());
    }

    async fn follow(self: Arc<Self>, member: Arc<Member>, syncers: Arc<Syncers>) {
        let mut links = member.link_changes();
        let mut backoff = Backoff::default();
        let mut basis: Option<(Arc<Contact>, Vec<String>)> = None;
        loop {
            let mut pause = RESURVEY;
            let link = links.borrow_and_update().clone();
            if let Link::Up(contact) = link {
                let namespaces = self
                    .hub
                    .rules()
                    .members
                    .get(&member.name)
                    .map(|info| info.spec.only_namespaces.clone())
                    .unwrap_or_default();
                if !basis.as_ref().is_some_and(|(known, only)| Arc::ptr_eq(known, &contact) && *only == namespaces) {
                    syncers.kinds.write().values_mut().for_each(|syncer| syncer.cache = None);
                }
                match self.adjust(&member.name, &contact, &namespaces, &syncers).await {
                    true => backoff = Backoff::default(),
                    false => pause = backoff.next(RESURVEY / 3),
                }
                basis = Some((contact, namespaces));
            }
            tokio::select! {
                _ = links.changed() => {}
                () = syncers.stirred.notified() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Starts and stops informers. Returns whether every needed resource is accepted.
    async fn adjust(&self, member: &MemberName, contact: &Contact, namespaces: &[String], syncers: &Syncers) -> bool {
        let wanted = self.hub.synced_kinds();
        // Nothing cluster-scoped is placed on a member that grants only namespaces.
        let wanted: Vec<_> =
            wanted.iter().filter(|(_, watched)| watched.resource.namespaced || namespaces.is_empty()).collect();
        let resources: Vec<&Resource> = wanted.iter().map(|(_, watched)| &*watched.resource).collect();
        let Ok(states) = survey(&contact.client, &resources, namespaces).await else { return false };
        let mut kinds = syncers.kinds.write();
        let needed = |kind: &GroupKind, syncer: &Syncer| wanted.contains(&(kind, &syncer.watched));
        let mut changed: Vec<GroupKind> =
            kinds.extract_if(.., |kind, syncer| !needed(kind, syncer)).map(|(kind, _)| kind).collect();
        for (&(kind, watched), &state) in wanted.iter().zip(&states) {
            let syncer = kinds.entry(kind.clone()).or_insert_with(|| Syncer {
                watched: watched.clone(),
                state: ResourceState::Pending,
                cache: None,
            });
            if state != ResourceState::Pending && std::mem::replace(&mut syncer.state, state) != state {
                changed.push(kind.clone());
            }
            if syncer.state != ResourceState::Accepted {
                syncer.cache = None;
            } else if syncer.cache.is_none() {
                let mut source = Source::all(watched.resource.clone()).folded().labelled(format!(
                    "{}={}",
                    marks::HUB,
                    self.hub.stamp.hub
                ));
                source.namespaces = namespaces.to_vec();
                let keeper = CopyKeeper {
                    hub: self.hub.clone(),
                    member: member.clone(),
                    watched: watched.clone(),
                    listeners: self.listeners.clone(),
                };
                syncer.cache = Some(Cache::start(contact.client.clone(), source, keeper));
            }
        }
        drop(kinds);
        changed.into_iter().for_each(|kind| self.listeners.tell(&CopyEvent::Kind { member: member.clone(), kind }));
        states.iter().all(|state| *state == ResourceState::Accepted)
    }

    fn with<T>(&self, member: &MemberName, read: impl FnOnce(&BTreeMap<GroupKind, Syncer>) -> T) -> Option<T> {
        Some(read(&self.members.read().get(member)?.kinds.read()))
    }

    pub fn sight(&self, member: &MemberName, key: &ObjectKey) -> Sight {
        let look = |kinds: &BTreeMap<GroupKind, Syncer>| match kinds.get(&key.kind) {
            Some(Syncer { cache: Some(cache), .. }) if cache.is_filled() => Sight::Known(cache.of(key)),
            Some(Syncer { state: ResourceState::Incompatible | ResourceState::Unauthorized, .. }) => Sight::Blind,
            _ => Sight::Unknown,
        };
        self.with(member, look).unwrap_or(Sight::Unknown)
    }

    /// A member's copies of one kind or all, in one namespace or all.
    pub fn copies(&self, member: &MemberName, kind: Option<&GroupKind>, namespace: Option<&str>) -> Vec<Arc<CopyView>> {
        let collect = |kinds: &BTreeMap<GroupKind, Syncer>| {
            let caches = kinds
                .iter()
                .filter(|(of, _)| kind.is_none_or(|kind| kind == *of))
                .filter_map(|(_, syncer)| syncer.cache.as_ref());
            caches
                .flat_map(|cache| namespace.map_or_else(|| cache.all(), |namespace| cache.in_namespace(namespace)))
                .collect()
        };
        self.with(member, collect).unwrap_or_default()
    }

    /// Whether every accepted resource of the member has been listed.
    pub fn is_filled(&self, member: &MemberName) -> bool {
        let listed = |syncer: &Syncer| {
            syncer.state != ResourceState::Accepted || syncer.cache.as_ref().is_some_and(Cache::is_filled)
        };
        self.with(member, |kinds| !kinds.is_empty() && kinds.values().all(listed)).unwrap_or(false)
    }

    /// For the member's status. Empty until the member has been surveyed.
    pub fn synced_resources(&self, member: &MemberName) -> Vec<SyncedResource> {
        let describe = |Syncer { watched: Watched { resource, .. }, state, .. }: &Syncer| SyncedResource {
            group: resource.kind.group.to_string(),
            version: resource.version.clone(),
            resource: resource.plural.clone(),
            state: *state,
        };
        self.with(member, |kinds| kinds.values().map(describe).collect()).unwrap_or_default()
    }
}
