//! All rules at one moment, indexed for planning.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{Body, HubObject, MemberInfo, Policy, Rule, RuleId, rule::Override};
use crate::{
    api::{GroupKind, Labels, MemberName},
    kinds::Kinds,
};

#[derive(Debug, Default)]
pub struct Rules {
    pub members: BTreeMap<MemberName, Arc<MemberInfo>>,
    pub kinds: Kinds,
    all: BTreeMap<RuleId, Arc<Rule>>,
    /// The kinds that policies name, with the `apiVersion`s that they give.
    versions: HashMap<GroupKind, HashSet<String>>,
    /// By a cluster's id, the oldest member that has it.
    first_joined: HashMap<String, Arc<MemberInfo>>,
    cluster: Scope,
    namespaces: HashMap<String, Scope>,
}

#[derive(Debug, Default)]
struct Scope {
    policies: HashMap<GroupKind, Vec<Arc<Policy>>>,
    /// In the order in which they apply.
    overrides: Vec<Arc<Override>>,
}

impl Rules {
    pub fn new(rules: impl IntoIterator<Item = Arc<Rule>>) -> Self {
        let all: BTreeMap<_, _> = rules.into_iter().map(|rule| (rule.id.clone(), rule)).collect();
        let mut indexed = Self::default();
        // Backwards, so that of two FederatedTypes for one kind the first by name stands.
        for rule in all.values().rev() {
            let scope = match &rule.id.namespace {
                Some(namespace) => indexed.namespaces.entry(namespace.clone()).or_default(),
                None => &mut indexed.cluster,
            };
            match &rule.body {
                Body::Policy(policy) => {
                    for (kind, entry) in &policy.selection.resources {
                        indexed.versions.entry(kind.clone()).or_default().insert(entry.api_version.clone());
                    }
                    for kind in policy.selection.kinds() {
                        scope.policies.entry(kind.clone()).or_default().push(policy.clone());
                    }
                }
                Body::Override(changes) => scope.overrides.push(changes.clone()),
                Body::Member(member) => drop(indexed.members.insert(member.name.clone(), member.clone())),
                Body::Type(kind, knowledge) => indexed.kinds.insert(kind.clone(), knowledge.clone()),
                Body::Mirror(_) | Body::Unreadable => {}
            }
        }
        for member in indexed.members.values() {
            let first = member.id.clone().map(|id| indexed.first_joined.entry(id).or_insert_with(|| member.clone()));
            if let Some(first) = first.filter(|first| member.created < first.created) {
                *first = member.clone();
            }
        }
        for scope in indexed.namespaces.values_mut().chain([&mut indexed.cluster]) {
            scope.overrides.sort_by(|a, b| (a.spec.priority, &a.selection.id).cmp(&(b.spec.priority, &b.selection.id)));
        }
        Self { all, ..indexed }
    }

    /// These rules with one added, replaced or taken out.
    pub fn with(&self, id: &RuleId, rule: Option<Arc<Rule>>) -> Self {
        Self::new(self.all().filter(|rule| rule.id != *id).cloned().chain(rule))
    }

    pub fn get(&self, id: &RuleId) -> Option<&Arc<Rule>> {
        self.all.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.all.values()
    }

    pub fn first_to_join_as(&self, id: &str) -> Option<&MemberName> {
        self.first_joined.get(id).map(|member| &member.name)
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.all().filter_map(|rule| if let Body::Policy(policy) = &rule.body { Some(policy) } else { None })
    }

    pub fn names_version(&self, kind: &GroupKind, api_version: &str) -> bool {
        self.versions.get(kind).is_some_and(|versions| versions.contains(api_version))
    }

    /// The `apiVersion` that policies give for a kind: the last, if they differ.
    pub fn named_version(&self, kind: &GroupKind) -> Option<&str> {
        self.versions.get(kind)?.iter().max().map(String::as_str)
    }

    fn scopes(&self, namespace: Option<&str>) -> impl Iterator<Item = &Scope> {
        [&self.cluster].into_iter().chain(namespace.and_then(|namespace| self.namespaces.get(namespace)))
    }

    /// The policies that select an object, the winner first.
    pub fn claims(&self, object: &HubObject, namespace: Option<&Labels>) -> Vec<&Arc<Policy>> {
        let candidates =
            self.scopes(object.key.namespace()).filter_map(|scope| scope.policies.get(&object.key.kind)).flatten();
        let mut claims: Vec<_> =
            candidates.filter_map(|policy| Some((policy, policy.claims(object, namespace)?))).collect();
        claims.sort_by_key(|&(policy, closeness)| {
            let id = &policy.selection.id;
            (Reverse((policy.spec.priority, id.namespace.is_some(), closeness)), &id.name)
        });
        claims.into_iter().map(|(policy, _)| policy).collect()
    }

    /// The overrides that can reach a namespace, in the order in which they apply.
    pub(super) fn overrides(&self, namespace: Option<&str>) -> impl Iterator<Item = &Arc<Override>> {
        self.scopes(namespace).flat_map(|scope| &scope.overrides)
    }
}
