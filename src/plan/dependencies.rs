//! Follows dependencies: up, to where an object is needed, and down, to what must travel with it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{HubObject, Manifest, Policy, Snapshot, placement::Shares, planner::Variant};
use crate::{
    api::{Dependencies, Existing, MemberName, ObjectKey, ObjectRef},
    kinds::{Eligibility, Need},
};

/// Where an object is needed, and by what.
#[derive(Default)]
pub(super) struct Demand {
    pub members: BTreeSet<MemberName>,
    pub required_by: BTreeSet<ObjectRef>,
    /// The policies from which the need starts.
    pub roots: Vec<Arc<Policy>>,
}

/// All that travels with a manifest to one member.
#[derive(Clone, Debug, Default)]
pub struct Attachments {
    /// Each after what it needs itself.
    pub manifests: Vec<Arc<Manifest>>,
    /// Needed and not known to be on the hub.
    pub missing: Vec<Need>,
    /// Why others cannot be rendered.
    pub failures: Vec<String>,
    /// The member's own objects of these names are to be taken over.
    pub adopting: bool,
}

/// Lets the members of one delivery share the work of planning its dependencies. It belongs to one snapshot.
#[derive(Default)]
pub struct Renderings(HashMap<ObjectKey, Rendered>);

#[derive(Default)]
struct Rendered {
    shares: Option<Arc<Shares>>,
    manifests: HashMap<Variant, Arc<Manifest>>,
}

impl Policy {
    pub(super) fn attaches(&self) -> bool {
        self.spec.dependencies == Dependencies::Attach
    }
}

impl Snapshot<'_> {
    /// The objects that may need `key` on some member.
    fn suitors(&self, key: &ObjectKey) -> Vec<Arc<HubObject>> {
        let mut found = self.objects.needing(key);
        if let Some(namespace) = key.namespace() {
            let naming = self.rules.overrides(Some(namespace)).filter(|changes| changes.may_name(&key.name));
            let kinds: BTreeSet<_> = naming.flat_map(|changes| changes.selection.kinds()).collect();
            let able =
                kinds.into_iter().filter(|kind| self.rules.kinds.get(kind).needed_kinds(kind).contains(&key.kind));
            found.extend(able.flat_map(|kind| self.objects.in_namespace(kind, namespace)));
        }
        found.retain(|object| !object.deleting && !object.knowledge.disabled);
        found
    }

    pub(super) fn demand(&self, target: &HubObject) -> Demand {
        let mut demand = Demand::default();
        if !target.eligibility.may_be_attached() {
            return demand;
        }
        let mut ancestors = BTreeMap::new();
        let mut unexplored = vec![target.key.clone()];
        while let Some(key) = unexplored.pop() {
            for suitor in self.suitors(&key).into_iter().filter(|suitor| suitor.key != target.key) {
                if ancestors.insert(suitor.key.clone(), suitor.clone()).is_none()
                    && suitor.eligibility.may_be_attached()
                {
                    unexplored.push(suitor.key.clone());
                }
            }
        }
        let subjects: BTreeMap<_, _> = ancestors.iter().map(|(key, object)| (key, self.subject(object))).collect();
        let mut work = Vec::new();
        for subject in subjects.values() {
            if let Some(policy) = subject.policy.filter(|policy| policy.attaches()) {
                work.push((subject, policy, subject.shares.keys().collect::<Vec<_>>()));
            }
        }
        let mut reached = HashSet::new();
        while let Some((subject, root, members)) = work.pop() {
            if subject.frozen().is_some() {
                continue;
            }
            let object = subject.object;
            let mut variants: HashMap<_, Vec<&MemberName>> = HashMap::new();
            for member in members.into_iter().filter_map(|name| self.rules.members.get(name)) {
                variants.entry(subject.variant(member)).or_default().push(&member.name);
            }
            for members in variants.into_values() {
                // Where an override fails the copy stays as it is, so it keeps what the plain object needs.
                let changed =
                    (!subject.overrides.is_empty()).then(|| subject.overridden(&self.rules.members[members[0]]).ok());
                let needs = changed.flatten().map(|body| object.knowledge.needs(&object.key, &body, &object.requires));
                for need in needs.as_ref().unwrap_or(&object.needs) {
                    if need.key == target.key {
                        demand.members.extend(members.iter().copied().cloned());
                        demand.required_by.insert(object.reference());
                        if !demand.roots.iter().any(|known| Arc::ptr_eq(known, root)) {
                            demand.roots.push(root.clone());
                        }
                    } else if let Some(next) =
                        subjects.get(&need.key).filter(|next| next.object.eligibility.may_be_attached())
                    {
                        let unseen = |member: &&MemberName| {
                            reached.insert((&next.object.key, Arc::as_ptr(root), (*member).clone()))
                        };
                        work.push((next, root, members.iter().copied().filter(unseen).collect()));
                    }
                }
            }
        }
        demand
    }

    /// What must be on `member` before `manifest`, to any depth.
    pub fn attachments(&self, manifest: &Manifest, member: &MemberName, renderings: &mut Renderings) -> Attachments {
        let mut attachments =
            Attachments { adopting: manifest.terms.existing == Existing::Adopt, ..Attachments::default() };
        let Some(member) = self.rules.members.get(member) else { return attachments };
        let mut visited = HashSet::from([manifest.key().clone()]);
        let mut path = vec![(None, manifest.needs.clone())];
        while let Some((_, needs)) = path.last_mut() {
            let Some(need) = needs.pop() else {
                attachments.manifests.extend(path.pop().and_then(|(done, _)| done));
                continue;
            };
            if !Eligibility::of_key(&need.key).may_be_attached() {
                continue;
            }
            let Some(object) = self.objects.get(&need.key).filter(|object| !object.deleting) else {
                attachments.missing.push(need);
                continue;
            };
            let Rendered { shares, manifests } = renderings.0.entry(need.key.clone()).or_default();
            let subject = self.subject_placed(&object, |policy, namespace| {
                shares.get_or_insert_with(|| self.place(&object, policy, namespace, |_| true).into()).clone()
            });
            if !visited.insert(need.key) || !object.eligibility.may_be_attached() || subject.frozen().is_some() {
                continue;
            }
            match subject.render_once(self.stamp, member, &[], manifests) {
                Ok(manifest) => path.push((Some(manifest.clone()), manifest.needs.clone())),
                Err(failure) => attachments.failures.push(failure),
            }
        }
        attachments
    }

    /// What the hub lacks of these needs and of theirs, optional ones aside.
    pub fn missing<'n>(&self, needs: impl Iterator<Item = &'n Need>) -> BTreeSet<ObjectKey> {
        let distinct: BTreeSet<(&ObjectKey, bool)> = needs.map(|need| (&need.key, need.optional)).collect();
        let mut unexplored: Vec<Need> =
            distinct.into_iter().map(|(key, optional)| Need { key: key.clone(), optional }).collect();
        let (mut missing, mut visited) = (BTreeSet::new(), HashSet::new());
        while let Some(need) = unexplored.pop() {
            match self.objects.get(&need.key).filter(|object| !object.deleting) {
                Some(object) if object.eligibility.may_be_attached() && visited.insert(need.key.clone()) => {
                    unexplored.extend(object.needs.iter().cloned())
                }
                None if !need.optional && Eligibility::of_key(&need.key).may_be_attached() => {
                    missing.extend([need.key])
                }
                _ => {}
            }
        }
        missing
    }

    /// The hub's Namespace as a member gets it when a copy needs one, or the CRD of a kind if a policy sends it there.
    pub fn foundation(&self, key: &ObjectKey, member: &MemberName) -> Option<Arc<Manifest>> {
        let object = self.objects.get(key).filter(|object| !object.deleting)?;
        let subject = self.subject(&object);
        let sent = subject.shares.contains_key(member) && subject.frozen().is_none();
        if !sent && !key.kind.is("", "Namespace") {
            return None;
        }
        subject.render(self.stamp, self.rules.members.get(member)?, &[]).ok()
    }
}
