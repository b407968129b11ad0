//! What a change asks of the fleet: the difference between two plans.

use std::sync::Arc;

use crate::{
    api::{MemberName, Mode, ObjectKey, Unreachable},
    deliver::{Change, Foundations},
    plan::{Manifest, Plan},
};

/// One member's new manifest.
pub(super) struct Delivery {
    pub member: MemberName,
    pub manifest: Arc<Manifest>,
    before: Option<Arc<Manifest>>,
}

pub(super) struct Intent {
    pub plan: Plan,
    /// For the members whose manifest changes.
    pub deliveries: Vec<Delivery>,
    /// Why members that the change concerns can have no manifest.
    pub failures: Vec<String>,
}

impl Intent {
    /// `touched` says that the object itself differs, so that a failure which stands counts as new.
    pub fn between(before: &Plan, plan: Plan, touched: bool) -> Self {
        let (mut deliveries, mut failures) = (Vec::new(), Vec::new());
        for (member, rendering) in &plan.copies {
            let earlier = before.copies.get(member);
            match (rendering, earlier.and_then(|earlier| earlier.as_ref().ok())) {
                (Ok(manifest), Some(earlier)) if manifest.hash == earlier.hash => {}
                (Ok(manifest), earlier) => deliveries.push(Delivery {
                    member: member.clone(),
                    manifest: manifest.clone(),
                    before: earlier.cloned(),
                }),
                (Err(_), None) if earlier.is_some() && !touched => {}
                (Err(failure), _) => failures.push(failure.clone()),
            }
        }
        failures.dedup();
        Self { plan, deliveries, failures }
    }

    /// Whether members are asked at admission.
    pub fn consults(&self) -> bool {
        self.plan.frozen.is_none()
            && self.plan.mode != Mode::Background
            && !self.deliveries.is_empty()
            && self.failures.is_empty()
    }

    /// Whether admission has just one copy to write. Under `Deny`, a write that went unanswered might have been made.
    pub fn is_lone(&self) -> bool {
        self.deliveries.len() == 1 && self.plan.mode == Mode::Synchronous && self.plan.unreachable == Unreachable::Warn
    }

    /// Whether the dry runs of one stand for the other's.
    pub fn asks_like(&self, other: &Self) -> bool {
        let essence = |delivery: &Delivery| {
            (delivery.member.clone(), delivery.manifest.hash.clone(), delivery.manifest.terms.existing)
        };
        (self.consults(), self.is_lone(), self.plan.mode) == (other.consults(), other.is_lone(), other.plan.mode)
            && self.deliveries.iter().map(essence).eq(other.deliveries.iter().map(essence))
    }
}

impl Delivery {
    /// Whether the manifest has a need that the member's copy, which needs `held`, or the hub's stored object lacks.
    pub fn needs_more_than(&self, held: &[ObjectKey]) -> bool {
        let stored = |key: &ObjectKey| self.before.iter().flat_map(|before| &before.needs).any(|need| need.key == *key);
        !self.manifest.needs.iter().all(|need| held.contains(&need.key) && stored(&need.key))
    }
    pub fn change<'a>(
        &'a self,
        plan: &Plan,
        creating: bool,
        dry_run: bool,
        foundations: &'a Foundations<'a>,
    ) -> Change<'a> {
        Change {
            creating,
            dry_run,
            ..Change::between(self.before.as_deref(), &self.manifest, plan.attaches, foundations)
        }
    }
}
