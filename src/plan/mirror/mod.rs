//! From a Mirror and its inputs to what each destination is to hold.

mod bundle;
mod check;
mod content;
mod places;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;

pub use bundle::Bundle;
pub use content::Content;

use super::{
    Body, Manifest, Place, Rule, Rules, Site, Snapshot, Want,
    manifest::{Terms, digest},
};
use crate::{
    api::{
        Destination, Disposal, FieldError, GroupKind, MirrorSource, MirrorSpec, MirroredKind, ObjectKey, Resource,
        json::Object, marks,
    },
    kinds::Expression,
};

/// A stored Mirror.
#[derive(Debug)]
pub struct MirrorRule {
    pub key: ObjectKey,
    pub uid: String,
    pub spec: MirrorSpec,
    /// Of the destinations.
    pub resource: Arc<Resource>,
    /// The one `source`, or those of the bundle in order.
    pub sources: Vec<ObjectKey>,
    /// The object of each `when`. It has a namespace even if its kind turns out to have none.
    pub watched: Vec<ObjectKey>,
    pub deleting: bool,
    pub has_finalizer: bool,
    expressions: Vec<Option<Expression>>,
    /// The positions of the destinations, by the namespace that they name. `None` has those that select theirs.
    by_namespace: BTreeMap<Option<String>, Vec<usize>>,
    /// The first reason why it cannot work.
    problem: Option<FieldError>,
}

/// A Mirror's sources and `when` objects: each as read, absent, or with the reason why it cannot be read.
pub type Inputs = BTreeMap<ObjectKey, Result<Option<Value>, String>>;

impl MirrorRule {
    pub(super) fn read(object: &Value, problems: &mut Vec<FieldError>) -> Result<Self, FieldError> {
        let spec: MirrorSpec = crate::api::parse(&object["spec"])?;
        let at = |kind, namespace: &Option<String>, name: &str| {
            ObjectKey::new(kind, namespace.as_deref().or(object.namespace()), name)
        };
        let source = |kind: MirroredKind, source: &MirrorSource| at(kind.group_kind(), &source.namespace, &source.name);
        let bundled =
            spec.ca_bundle.iter().flat_map(|bundle| &bundle.sources).map(|each| source(each.kind, &each.object));
        let watched = spec.when.iter().map(|when| &when.object);
        problems.extend(check::spec(&spec));
        let expressions = check::expressions(&spec, problems);
        let sources = spec.source.iter().map(|each| source(spec.kind, each)).chain(bundled);
        let mut by_namespace: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (i, each) in spec.destinations.iter().enumerate() {
            by_namespace
                .entry(each.namespace.clone().filter(|_| each.namespace_selector.is_none()))
                .or_default()
                .push(i);
        }
        Ok(Self {
            key: ObjectKey::of(object),
            uid: object.uid().into(),
            resource: Arc::new(match spec.kind {
                MirroredKind::ConfigMap => Resource::of::<ConfigMap>(),
                MirroredKind::Secret => Resource::of::<Secret>(),
            }),
            // An invalid namespace must not reach the webhooks' registration.
            sources: sources.filter(|_| problems.is_empty()).collect(),
            watched: watched
                .map(|each| at(GroupKind::from_api_version(&each.api_version, &each.kind), &each.namespace, &each.name))
                .collect(),
            deleting: object.is_deleting(),
            has_finalizer: object.list("/metadata/finalizers").iter().any(|name| name == marks::FINALIZER),
            problem: problems.first().cloned(),
            expressions,
            by_namespace,
            spec,
        })
    }

    /// The name of the copies at a destination.
    pub fn name_at<'a>(&'a self, destination: &'a Destination) -> &'a str {
        let of_source = self.spec.source.as_ref().map(|source| source.name.as_str());
        destination.name.as_deref().or(of_source).unwrap_or(&self.key.name)
    }

    /// The destinations that name a namespace, or may select it. A scan for each place would be quadratic.
    fn destinations_near(&self, namespace: &str) -> impl Iterator<Item = &Destination> {
        let positions = [Some(namespace.to_owned()), None].into_iter().filter_map(|key| self.by_namespace.get(&key));
        positions.flatten().map(|i| &self.spec.destinations[*i])
    }

    /// Whether a change to this hub object can change the plan.
    pub fn reads(&self, key: &ObjectKey) -> bool {
        self.sources.iter().chain(&self.watched).any(|input| {
            input.name == key.name
                && input.kind == key.kind
                && (key.namespace.is_none() || input.namespace == key.namespace)
        })
    }
}

impl Rule {
    pub fn mirror(&self) -> Option<&Arc<MirrorRule>> {
        if let Body::Mirror(mirror) = &self.body { Some(mirror) } else { None }
    }
}

impl Rules {
    pub fn mirrors(&self) -> impl Iterator<Item = &Arc<MirrorRule>> {
        self.all().filter_map(|rule| rule.mirror())
    }
}

/// What a Mirror asks for at one moment. Manifests are made on demand, since there may be very many.
pub struct MirrorPlan<'a> {
    snapshot: Snapshot<'a>,
    pub mirror: &'a MirrorRule,
    pub content: Content,
    /// What was passed over, for a person.
    pub skipped: Vec<String>,
    /// When a certificate of the bundle expires.
    pub expires: Option<jiff::Timestamp>,
    /// A source that may not leave the hub.
    confined: Option<&'a ObjectKey>,
    upstream: BTreeSet<&'a ObjectKey>,
    digest: u64,
}

impl<'a> Snapshot<'a> {
    pub fn plan_mirror(&self, mirror: &'a MirrorRule, inputs: &Inputs) -> MirrorPlan<'a> {
        let stays = |key: &&ObjectKey| {
            let source = inputs.get(key).and_then(|input| input.as_ref().ok()?.as_ref());
            source
                .and_then(|source| source.annotation(marks::PROPAGATE))
                .is_some_and(|it| it.eq_ignore_ascii_case("false"))
        };
        let confined = mirror.sources.iter().find(stays);
        let mut made = content::make(mirror, inputs, confined.is_some(), self.now);
        let named: BTreeSet<_> =
            mirror.spec.destinations.iter().flat_map(|each| each.clusters.iter().flatten()).collect();
        let unknown = named.into_iter().filter(|name| !self.rules.members.contains_key(*name));
        made.skipped.extend(unknown.map(|name| format!("member {name} has not joined")));
        let body = if let Content::Object(body) = &made.content { body.to_string() } else { String::new() };
        MirrorPlan {
            snapshot: *self,
            digest: digest(&(&mirror.uid, body, mirror.spec.existing as u8)),
            upstream: self.upstream(mirror),
            content: made.content,
            skipped: made.skipped,
            expires: made.expires,
            confined,
            mirror,
        }
    }
}

impl MirrorPlan<'_> {
    pub fn want(&self, place: &Place) -> Want {
        let Self { snapshot, mirror, .. } = self;
        let member = place.site.member().and_then(|name| snapshot.rules.members.get(name));
        let namespace = place.key.namespace().and_then(|name| snapshot.objects.get(&ObjectKey::for_namespace(name)));
        if member.is_some_and(|member| member.emptying) {
            return Want::Nothing;
        }
        if matches!(self.content, Content::Frozen(_)) || mirror.deleting {
            return Want::Frozen;
        }
        if !snapshot.chooses(mirror, place) {
            return Want::Nothing;
        }
        if let Some(want) = member.and_then(|member| snapshot.keeps_out(mirror, member, place, namespace.as_deref())) {
            return want;
        }
        match (&self.content, self.confined) {
            _ if place.site == Site::Hub && self.upstream.contains(&place.key) => Want::Circular,
            (_, Some(source)) if member.is_some() => {
                Want::Barred(format!("{source} has the annotation {}: \"false\"", marks::PROPAGATE))
            }
            (Content::Absent, _) => Want::Vacant,
            (Content::Nothing(_), _) => Want::Nothing,
            (Content::Frozen(_) | Content::LastGood(_), _) => Want::Frozen,
            _ if member.is_none() && namespace.is_none_or(|namespace| namespace.deleting) => Want::AwaitNamespace,
            _ => Want::Copy,
        }
    }

    /// Differs whenever what is to be done about a place does. It is compared within one process only.
    pub fn fingerprint(&self, want: &Want) -> u64 {
        digest(&(self.digest, want))
    }

    /// The manifest for a place that wants a copy. It is the same on every site.
    pub fn manifest(&self, key: &ObjectKey) -> Result<Manifest, String> {
        let (Self { snapshot, mirror, .. }, Content::Object(body)) = (self, &self.content) else {
            return Err(format!("{} has nothing to copy", self.mirror.key));
        };
        let mut body = body.clone();
        body["metadata"]["namespace"] = key.namespace().into();
        body["metadata"]["name"] = (*key.name).into();
        let origin = marks::Origin { owner: Some(mirror.key.clone()), ..snapshot.stamp.origin(key, &mirror.uid) };
        let disposal = Some((Disposal::Remove, Disposal::Remove));
        let terms = Terms { disposal, existing: mirror.spec.existing, ..Terms::default() };
        Manifest::seal(snapshot.stamp, origin, &mirror.resource, snapshot.rules.kinds.get(&key.kind), terms, body)
    }
}
