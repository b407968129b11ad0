//! Which members a policy gives an object to, and how many replicas each gets.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::{
    HubObject, MemberInfo, Policy, Snapshot,
    divide::{Claim, divide},
};
use crate::api::{Labels, MemberName, ReplicaMode, Taint, TaintEffect, Toleration, TolerationOperator, text};

/// Why a member gets no copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exclusion {
    NotChosen,
    IsHub,
    Leaving,
    Evicted,
    NamespaceNotAllowed,
    Tainted(String),
    Unschedulable,
    Finished,
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotChosen => "the placement does not choose it",
            Self::IsHub => "it is the hub, which holds the object itself",
            Self::Leaving => "it is leaving the fleet",
            Self::Evicted => "its evictAfter has passed",
            Self::NamespaceNotAllowed => "it does not allow this namespace",
            Self::Tainted(key) => return write!(f, "its taint {key} is not tolerated"),
            Self::Unschedulable => "it is unschedulable",
            Self::Finished => "the Job has already finished",
        })
    }
}

/// The members that get a copy, each with its share if replicas are divided.
pub(super) type Shares = BTreeMap<MemberName, Option<i64>>;

impl Snapshot<'_> {
    /// It may leave out members that do not pass `wanted`.
    pub(super) fn place(
        &self,
        object: &HubObject,
        policy: &Policy,
        namespace: Option<&Labels>,
        wanted: impl Fn(&MemberName) -> bool,
    ) -> Shares {
        let members = self.rules.members.values();
        let is_placed = |member: &&Arc<MemberInfo>| self.exclusion(object, policy, namespace, member).is_none();
        let replicas = &policy.spec.placement.replicas;
        let Some(total) = object.replicas.filter(|_| replicas.mode == ReplicaMode::Divide) else {
            let placed = members.filter(|member| wanted(&member.name)).filter(is_placed);
            return placed.map(|member| (member.name.clone(), None)).collect();
        };
        let whole = |number: i64| number.clamp(0, i32::MAX.into()) as u64;
        let claim = |member: &MemberInfo| {
            let entry = replicas.weights.iter().find(|entry| entry.members.include(&member.name, &member.labels));
            let lot = text::short_digest(&format!("{} on {}", object.key, member.name));
            Claim {
                weight: entry.map_or(replicas.weights.is_empty().into(), |entry| whole(entry.weight.into())),
                min: entry.and_then(|entry| entry.min).map_or(0, |min| whole(min.into())),
                max: entry.and_then(|entry| entry.max).map_or(u64::MAX, |max| whole(max.into())),
                lot: u64::from_str_radix(&lot, 16).unwrap_or(0),
            }
        };
        let (names, claims): (Vec<_>, Vec<_>) =
            members.filter(is_placed).map(|member| (member.name.clone(), claim(member))).unzip();
        names.into_iter().zip(divide(whole(total), &claims)).map(|(name, share)| (name, Some(share as i64))).collect()
    }

    /// Why a member takes nothing of a namespace with these labels, and why it takes nothing new.
    pub(super) fn repulsion(
        &self,
        member: &MemberInfo,
        namespace: Option<&str>,
        labels: Option<&Labels>,
        tolerations: &[Toleration],
    ) -> (Option<Exclusion>, Option<Exclusion>) {
        let spec = &member.spec;
        let has_rights =
            spec.only_namespaces.is_empty() || spec.only_namespaces.iter().any(|only| Some(&**only) == namespace);
        let allowed = has_rights && labels.is_none_or(|labels| spec.allowed_namespaces.matches(labels));
        let untolerated = |effect| {
            let repels = |taint: &&Taint| taint.effect == effect && !tolerations.iter().any(|t| tolerates(t, taint));
            spec.taints.iter().find(repels).map(|taint| Exclusion::Tainted(taint.key.clone()))
        };
        let outright = (member.emptying.then_some(Exclusion::Leaving))
            .or(spec.evict_after.filter(|time| *time <= self.now).map(|_| Exclusion::Evicted))
            .or((!allowed).then_some(Exclusion::NamespaceNotAllowed))
            .or_else(|| untolerated(TaintEffect::NoExecute));
        (outright, untolerated(TaintEffect::NoSchedule).or(spec.unschedulable.then_some(Exclusion::Unschedulable)))
    }

    pub fn exclusion(
        &self,
        object: &HubObject,
        policy: &Policy,
        namespace: Option<&Labels>,
        member: &MemberInfo,
    ) -> Option<Exclusion> {
        let placement = &policy.spec.placement;
        if !placement.members.include(&member.name, &member.labels) {
            return Some(Exclusion::NotChosen);
        }
        if member.id.as_deref() == Some(&self.stamp.cluster) {
            return Some(Exclusion::IsHub);
        }
        let (outright, if_new) = self.repulsion(member, object.key.namespace(), namespace, &placement.tolerations);
        // A Job that a policy selected from its start runs on its members even if the hub's own ends first.
        let over = object.finished && (!object.has_finalizer() || self.objects.is_recorded(&object.key));
        let if_new = if_new.or(over.then_some(Exclusion::Finished));
        outright.or_else(|| if_new.filter(|_| !self.objects.is_held(&object.key, &member.name)))
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    toleration.effect.is_none_or(|effect| effect == taint.effect)
        && match toleration.operator {
            TolerationOperator::Exists => toleration.key.is_empty() || toleration.key == taint.key,
            TolerationOperator::Equal => toleration.key == taint.key && toleration.value == taint.value,
        }
}
