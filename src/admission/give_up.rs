//! The verdict on a review that cannot be worked out, from caches alone.

use super::{Admission, Review, Verdict, intent::Intent, review::Operation};
use crate::{
    api::{Mode, ObjectKey, Unreachable, json::Object},
    hub::Webhook,
    plan::{HubObject, Objects},
};

impl Admission {
    /// A user's object goes on with a warning, unless its policy would rather fail than leave a member behind.
    pub fn give_up(&self, webhook: Webhook, review: &Review, cause: &str) -> Verdict {
        if webhook == Webhook::Validate && self.must_reach_members(review) {
            return Verdict::deny([format!(
                "Lockstep cannot ask the members now, and the policy says `unreachable: Deny`, so try again: {cause}"
            )]);
        }
        Verdict::undecided(webhook, cause)
    }

    fn must_reach_members(&self, review: &Review) -> bool {
        if review.is_of_own_kind() || review.operation == Operation::Delete || review.object.is_deleting() {
            return false;
        }
        let rules = self.hub.rules();
        let snapshot = self.hub.snapshot(&rules, &*self.hub);
        // Asked first, since an overloaded server cannot afford to plan everything that it turns away.
        let insists =
            |object: &HubObject| snapshot.winner(object).is_some_and(|it| it.spec.unreachable == Unreachable::Deny);
        if review.sub_resource.as_deref() == Some("scale") {
            let catalog = self.hub.catalog();
            let mut served = catalog.preferred().map(|served| &served.resource);
            let parent =
                served.find(|it| *it.kind.group == review.resource.group && it.plural == review.resource.resource);
            let key = parent.map(|it| ObjectKey::new(it.kind.clone(), review.object.namespace(), review.object.name()));
            let plan = key.and_then(|key| self.hub.get(&key)).filter(|it| insists(it)).map(|it| snapshot.plan(&it));
            return review.object.int("/spec/replicas") != review.old_object.int("/spec/replicas")
                && plan.is_some_and(|it| it.frozen.is_none() && it.mode != Mode::Background && !it.copies.is_empty());
        }
        let resource = self.resource(review);
        let trim = |object: &serde_json::Value| {
            HubObject::new(object.clone(), &resource, rules.kinds.get(&resource.kind), false)
        };
        let object = trim(&review.object);
        insists(&object) && {
            let before = (review.operation == Operation::Update).then(|| snapshot.plan(&trim(&review.old_object)));
            Intent::between(&before.unwrap_or_default(), snapshot.plan(&object), false).consults()
        }
    }
}
