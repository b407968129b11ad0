//! Where a Mirror's copies go, and how Mirrors feed each other.

use std::{collections::BTreeSet, sync::Arc};

use super::MirrorRule;
use crate::{
    api::{Destination, Labels, ObjectKey, text},
    kinds::Eligibility,
    plan::{HubObject, MemberInfo, Place, Site, Snapshot, Want},
};

fn names(destination: &Destination, member: &MemberInfo) -> bool {
    destination.clusters.as_ref().is_some_and(|names| names.contains(&member.name))
}

/// Whether a destination reaches a namespace, which the hub may not have.
fn reaches(destination: &Destination, name: &str, namespace: Option<&HubObject>) -> bool {
    let Some(selector) = &destination.namespace_selector else { return destination.namespace.as_deref() == Some(name) };
    namespace.is_some_and(|namespace| {
        !namespace.deleting
            && selector.matches(&namespace.labels)
            && !matches!(Eligibility::of_key(&namespace.key), Eligibility::Never(_))
    })
}

impl<'a> Snapshot<'a> {
    /// A member that is the hub itself counts as the hub, so that one object is not taken for two.
    pub fn site_of(&self, member: &MemberInfo) -> Site {
        if member.id.as_ref() == Some(&self.stamp.cluster) { Site::Hub } else { Site::Member(member.name.clone()) }
    }

    /// A named member counts before it has joined, so that a clash is found when the Mirror is written.
    fn sites(&self, destination: &Destination) -> BTreeSet<Site> {
        let Some(chosen) = destination.members() else { return [Site::Hub].into() };
        let joined = self.rules.members.values().filter(|member| chosen.include(&member.name, &member.labels));
        let awaited = chosen.clusters.iter().flatten().filter(|name| !self.rules.members.contains_key(*name));
        joined.map(|member| self.site_of(member)).chain(awaited.cloned().map(Site::Member)).collect()
    }

    fn includes(&self, destination: &Destination, site: &Site) -> bool {
        match site.member().and_then(|name| self.rules.members.get(name)) {
            Some(member) => {
                self.site_of(member) == *site
                    && destination.members().is_some_and(|chosen| chosen.include(&member.name, &member.labels))
            }
            None => self.sites(destination).contains(site),
        }
    }

    /// Every place that a Mirror's destinations describe, given the hub's namespaces.
    pub fn places(&self, mirror: &MirrorRule, namespaces: &[Arc<HubObject>]) -> BTreeSet<Place> {
        let mut places = BTreeSet::new();
        for destination in &mirror.spec.destinations {
            let candidates = if destination.namespace_selector.is_some() { namespaces } else { &[] };
            let selected = candidates.iter().filter(|each| reaches(destination, &each.key.name, Some(each)));
            let sites = self.sites(destination);
            for namespace in selected.map(|each| &*each.key.name).chain(destination.namespace.as_deref()) {
                let key = ObjectKey::new(mirror.resource.kind.clone(), Some(namespace), mirror.name_at(destination));
                places.extend(sites.iter().map(|site| Place { site: site.clone(), key: key.clone() }));
            }
        }
        places
    }

    /// Whether one of a Mirror's destinations describes this place.
    pub fn chooses(&self, mirror: &MirrorRule, Place { site, key }: &Place) -> bool {
        let Some(name) = key.namespace().filter(|_| key.kind == mirror.resource.kind) else { return false };
        let namespace = self.objects.get(&ObjectKey::for_namespace(name));
        mirror.destinations_near(name).any(|destination| {
            mirror.name_at(destination) == &*key.name
                && reaches(destination, name, namespace.as_deref())
                && self.includes(destination, site)
        })
    }

    /// What is wanted instead, if the member does not take a copy here. A selector passes over it without a word.
    pub(super) fn keeps_out(
        &self,
        mirror: &MirrorRule,
        member: &MemberInfo,
        place: &Place,
        namespace: Option<&HubObject>,
    ) -> Option<Want> {
        let (spec, name) = (&member.spec, place.key.namespace()?);
        if spec.evict_after.is_some_and(|time| time <= self.now) {
            return Some(Want::Nothing);
        }
        let bare = Labels::from([("kubernetes.io/metadata.name".into(), name.into())]);
        let allowed = (spec.only_namespaces.is_empty() || spec.only_namespaces.iter().any(|only| only == name))
            && spec.allowed_namespaces.matches(namespace.map_or(&bare, |namespace| &namespace.labels));
        let asks = |each: &Destination| names(each, member) && each.namespace.as_deref() == Some(name);
        (!allowed).then(|| match mirror.destinations_near(name).any(asks) {
            true => Want::Barred("the member does not allow this namespace".into()),
            false => Want::Nothing,
        })
    }

    /// The hub objects whose content reaches a Mirror, directly or through other Mirrors.
    pub(super) fn upstream(&self, mirror: &'a MirrorRule) -> BTreeSet<&'a ObjectKey> {
        let (mut found, mut unexplored) = (BTreeSet::new(), Vec::from_iter(&mirror.sources));
        while let Some(key) = unexplored.pop() {
            if found.insert(key) {
                let place = Place { site: Site::Hub, key: key.clone() };
                let feeders = self.rules.mirrors().filter(|other| !other.deleting && self.chooses(other, &place));
                unexplored.extend(feeders.flat_map(|other| &other.sources));
            }
        }
        found
    }

    /// Why a Mirror cannot stand beside the others, with today's labels.
    pub fn clashes(&self, mirror: &'a MirrorRule, namespaces: &[Arc<HubObject>]) -> Vec<String> {
        let places = self.places(mirror, namespaces);
        let on_hub = |key: &&ObjectKey| places.contains(&Place { site: Site::Hub, key: (*key).clone() });
        let circular = self.upstream(mirror).into_iter().filter(on_hub).map(|key| match mirror.sources.contains(key) {
            true => format!("{key} is this Mirror's own source"),
            false => format!("{key} feeds this Mirror's source, so the mirrors would form a cycle"),
        });
        let own_names: BTreeSet<&str> = mirror.spec.destinations.iter().map(|each| mirror.name_at(each)).collect();
        let rivals = self.rules.mirrors().filter(|other| {
            other.key != mirror.key
                && !other.deleting
                && other.spec.destinations.iter().any(|each| own_names.contains(other.name_at(each)))
        });
        let taken = rivals.filter_map(|other| {
            let shared = text::some_of(places.iter().filter(|place| self.chooses(other, place)));
            (!shared.is_empty()).then(|| format!("{} already has the destination {shared}", other.key))
        });
        circular.chain(taken).map(|problem| format!("spec.destinations: {problem}")).collect()
    }
}
