//! The one planner. Admission, the reconciler and previews all call it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
};

use serde_json::Value;

use super::{
    HubObject, Manifest, MemberInfo, Policy, Rules, Stamp, manifest::Terms, overrides::variable_values,
    placement::Shares, rule::Override,
};
use crate::api::{
    Disposal, GroupKind, Labels, MemberName, Mode, ObjectKey, ObjectRef, PropagationStatus, ReplicaMode, Unreachable,
};

/// The hub's objects and records, as far as they are known.
pub trait Objects: Sync {
    fn get(&self, key: &ObjectKey) -> Option<Arc<HubObject>>;
    /// The objects that need `key` before any override.
    fn needing(&self, key: &ObjectKey) -> Vec<Arc<HubObject>>;
    fn in_namespace(&self, kind: &GroupKind, namespace: &str) -> Vec<Arc<HubObject>>;
    fn is_recorded(&self, key: &ObjectKey) -> bool;
    /// Whether the object is already placed on the member.
    fn is_held(&self, key: &ObjectKey, member: &MemberName) -> bool;
}

/// Objects read afresh, or not stored yet, laid over a cache. `None` is known to be absent.
pub struct Overlay<'a> {
    base: &'a dyn Objects,
    fresh: HashMap<ObjectKey, Option<Arc<HubObject>>>,
}

impl<'a> Overlay<'a> {
    pub fn new(base: &'a dyn Objects) -> Self {
        Self { base, fresh: HashMap::new() }
    }

    pub fn put(&mut self, key: ObjectKey, object: Option<Arc<HubObject>>) {
        self.fresh.insert(key, object);
    }

    pub fn is_fresh(&self, key: &ObjectKey) -> bool {
        self.fresh.contains_key(key)
    }

    fn over(&self, mut cached: Vec<Arc<HubObject>>, belongs: impl Fn(&HubObject) -> bool) -> Vec<Arc<HubObject>> {
        cached.retain(|object| !self.is_fresh(&object.key));
        cached.extend(self.fresh.values().flatten().filter(|object| belongs(object)).cloned());
        cached
    }
}

impl Objects for Overlay<'_> {
    fn get(&self, key: &ObjectKey) -> Option<Arc<HubObject>> {
        self.fresh.get(key).cloned().unwrap_or_else(|| self.base.get(key))
    }

    fn needing(&self, key: &ObjectKey) -> Vec<Arc<HubObject>> {
        self.over(self.base.needing(key), |object| object.needs.iter().any(|need| need.key == *key))
    }

    fn in_namespace(&self, kind: &GroupKind, namespace: &str) -> Vec<Arc<HubObject>> {
        self.over(self.base.in_namespace(kind, namespace), |object| {
            object.key.kind == *kind && object.key.namespace() == Some(namespace)
        })
    }

    fn is_recorded(&self, key: &ObjectKey) -> bool {
        self.base.is_recorded(key)
    }

    fn is_held(&self, key: &ObjectKey, member: &MemberName) -> bool {
        self.base.is_held(key, member)
    }
}

/// All that a plan depends on, beside its object.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub rules: &'a Rules,
    pub objects: &'a dyn Objects,
    pub stamp: &'a Stamp,
    pub now: jiff::Timestamp,
}

/// A member's manifest, or why there can be none.
pub type Rendering = Result<Arc<Manifest>, String>;

/// What the fleet is to hold of one object.
#[derive(Debug, Default)]
pub struct Plan {
    pub policy: Option<Arc<Policy>>,
    pub required_by: BTreeSet<ObjectRef>,
    pub mode: Mode,
    pub unreachable: Unreachable,
    /// Why every copy is to be left as it is.
    pub frozen: Option<&'static str>,
    /// Whether its dependencies travel with it.
    pub attaches: bool,
    pub copies: BTreeMap<MemberName, Rendering>,
    /// What its author should know.
    pub notes: Vec<String>,
}

impl Plan {
    pub fn manifests(&self) -> impl Iterator<Item = &Arc<Manifest>> {
        self.copies.values().flatten()
    }

    pub fn manifest(&self, member: &MemberName) -> Option<&Arc<Manifest>> {
        self.copies.get(member)?.as_ref().ok()
    }
}

/// An object with the rules that select it.
pub(super) struct Subject<'a> {
    pub object: &'a HubObject,
    pub policy: Option<&'a Arc<Policy>>,
    pub overrides: Vec<&'a Arc<Override>>,
    /// Where its own policy puts it.
    pub shares: Arc<Shares>,
}

/// Equal for members whose manifests of one object are: the share of replicas, and for each override the rules that
/// apply with the values of their variables.
pub(super) type Variant = (Option<Option<i64>>, Vec<Vec<(usize, Vec<String>)>>);

impl Subject<'_> {
    pub fn frozen(&self) -> Option<&'static str> {
        let suspended = self.policy.is_some_and(|policy| policy.spec.suspend).then_some("its policy is suspended");
        suspended.or(self.object.knowledge.disabled.then_some("its FederatedType is not enabled"))
    }

    pub fn variant(&self, member: &MemberInfo) -> Variant {
        let rules = self.overrides.iter().map(|changes| {
            changes.rules_for(member).map(|(i, rule)| (i, variable_values(rule, member))).collect::<Vec<_>>()
        });
        (self.shares.get(&member.name).copied(), rules.collect::<Vec<_>>())
    }

    /// The object as a member is to have it, before marks.
    pub fn overridden(&self, member: &MemberInfo) -> Result<Value, String> {
        let mut body = self.object.content();
        if let (Some(Some(share)), Some(pointer)) = (self.shares.get(&member.name), &self.object.knowledge.replicas) {
            pointer.set(&mut body, (*share).into());
        }
        self.overrides.iter().try_for_each(|changes| changes.apply(self.object, member, &mut body))?;
        Ok(body)
    }

    /// Like [`Subject::render`], but members whose manifests are equal share one. A failure names its member.
    pub fn render_once(
        &self,
        stamp: &Stamp,
        member: &MemberInfo,
        roots: &[Arc<Policy>],
        known: &mut HashMap<Variant, Arc<Manifest>>,
    ) -> Rendering {
        Ok(match known.entry(self.variant(member)) {
            Entry::Occupied(rendered) => rendered.get().clone(),
            Entry::Vacant(unknown) => unknown.insert(self.render(stamp, member, roots)?).clone(),
        })
    }

    /// `roots` are the policies of what requires the object. They set the terms where it has no policy of its own.
    pub fn render(&self, stamp: &Stamp, member: &MemberInfo, roots: &[Arc<Policy>]) -> Rendering {
        let object = self.object;
        let policies = || self.policy.into_iter().chain(roots.iter().filter(|_| self.policy.is_none()));
        let placing = self.policy.filter(|_| self.shares.contains_key(&member.name));
        let terms = Terms {
            disposal: placing.map(|policy| (policy.spec.on_delete, policy.spec.on_unselect)),
            existing: policies().map(|policy| policy.spec.existing).max().unwrap_or_default(),
            drift: policies().map(|policy| policy.spec.drift).min().unwrap_or_default(),
            member_owned: self.policy.map(|policy| policy.member_owned.clone()).unwrap_or_default(),
            requires: object.requires.clone(),
        };
        let origin = stamp.origin(&object.key, &object.uid);
        Manifest::seal(stamp, origin, &object.resource, &object.knowledge, terms, self.overridden(member)?)
            .map(Arc::new)
    }
}

impl<'a> Snapshot<'a> {
    /// Calls `with` with the labels of the object's namespace, or a Namespace's own.
    pub fn with_namespace<T>(&self, object: &HubObject, with: impl FnOnce(Option<&Labels>) -> T) -> T {
        match object.key.namespace() {
            Some(name) => with(Some(
                self.objects.get(&ObjectKey::for_namespace(name)).as_ref().map_or(&Labels::new(), |n| &n.labels),
            )),
            None => with(object.key.kind.is("", "Namespace").then_some(&object.labels)),
        }
    }

    pub fn winner(&self, object: &HubObject) -> Option<&'a Arc<Policy>> {
        self.with_namespace(object, |namespace| self.rules.claims(object, namespace).first().copied())
    }

    pub(super) fn subject<'s>(&self, object: &'s HubObject) -> Subject<'s>
    where
        'a: 's,
    {
        self.subject_placed(object, |policy, namespace| self.place(object, policy, namespace, |_| true).into())
    }

    /// `place` is given the winning policy, and the labels of the namespace.
    pub(super) fn subject_placed<'s>(
        &self,
        object: &'s HubObject,
        place: impl FnOnce(&Policy, Option<&Labels>) -> Arc<Shares>,
    ) -> Subject<'s>
    where
        'a: 's,
    {
        self.with_namespace(object, |namespace| {
            let policy = self.rules.claims(object, namespace).first().copied();
            let overrides = self.rules.overrides(object.key.namespace());
            Subject {
                object,
                policy,
                overrides: overrides.filter(|changes| changes.selection.selects(object, namespace).is_some()).collect(),
                shares: policy.map(|policy| place(policy, namespace)).unwrap_or_default(),
            }
        })
    }

    pub fn plan(&self, object: &HubObject) -> Plan {
        self.plan_on(object, |_| true)
    }

    /// The plan, with manifests and notes only for the members that pass `wanted`.
    pub fn plan_on(&self, object: &HubObject, wanted: impl Fn(&MemberName) -> bool) -> Plan {
        let subject =
            self.subject_placed(object, |policy, namespace| self.place(object, policy, namespace, &wanted).into());
        let demand = self.demand(object);
        let placed: BTreeSet<&MemberName> =
            subject.shares.keys().chain(&demand.members).filter(|name| wanted(name)).collect();
        let mut variants = HashMap::new();
        let mut copies = BTreeMap::new();
        for member in placed.into_iter().filter_map(|name| self.rules.members.get(name)) {
            copies.insert(member.name.clone(), subject.render_once(self.stamp, member, &demand.roots, &mut variants));
        }
        let mode =
            subject.policy.map(|policy| policy.spec.mode).or(demand.roots.iter().map(|root| root.spec.mode).min());
        Plan {
            policy: subject.policy.cloned(),
            mode: if object.background { Mode::Background } else { mode.unwrap_or_default() },
            unreachable: subject.policy.map(|policy| policy.spec.unreachable).unwrap_or_default(),
            frozen: subject.frozen(),
            attaches: subject.policy.is_some_and(|policy| policy.attaches()) || !demand.members.is_empty(),
            notes: self.notes(&subject),
            required_by: demand.required_by,
            copies,
        }
    }

    /// How many of the object's copies go when the rules become `after`'s. `record` tells of frozen copies.
    pub fn removals(&self, after: &Snapshot, object: &HubObject, record: Option<&PropagationStatus>) -> usize {
        let (old, new) = (self.subject(object), after.subject(object));
        if new.frozen().is_some() {
            return 0;
        }
        let mut held: BTreeSet<MemberName> = old.shares.keys().cloned().chain(self.demand(object).members).collect();
        if old.frozen().is_some() || (old.policy.is_none() && new.policy.is_some()) {
            let entries = record.iter().flat_map(|status| &status.clusters);
            held = entries.filter(|entry| entry.hash.is_some()).map(|entry| entry.name.clone()).collect();
        }
        let kept = new.policy.is_none() && old.policy.is_some_and(|policy| policy.spec.on_unselect == Disposal::Keep);
        let needed = if held.is_empty() { BTreeSet::new() } else { after.demand(object).members };
        let stays = |member: &MemberName| {
            new.shares.contains_key(member) || needed.contains(member) || (kept && old.shares.contains_key(member))
        };
        held.iter().filter(|member| !stays(member)).count()
    }

    fn notes(&self, subject: &Subject) -> Vec<String> {
        let (Some(policy), object) = (subject.policy, subject.object) else { return Vec::new() };
        let placement = &policy.spec.placement;
        let mut notes = Vec::new();
        let unknown: Vec<_> = placement
            .members
            .clusters
            .iter()
            .flatten()
            .filter(|name| !self.rules.members.contains_key(*name))
            .collect();
        if !unknown.is_empty() {
            notes.push(format!(
                "{} names members that have not joined: {}",
                policy.selection.id,
                crate::api::text::some_of(unknown)
            ));
        } else if subject.shares.is_empty() && placement.members.clusters.as_ref().is_none_or(|names| !names.is_empty())
        {
            notes.push(format!("{} places {} on no member", policy.selection.id, object.key));
        }
        let given: i64 = subject.shares.values().flatten().sum();
        let divided = placement.replicas.mode == ReplicaMode::Divide && !subject.shares.is_empty();
        if let Some(total) = object.replicas.filter(|total| divided && given < *total) {
            notes.push(format!(
                "only {given} of the {total} replicas of {} fit the weights of {}",
                object.key, policy.selection.id
            ));
        }
        notes
    }
}
