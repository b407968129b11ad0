//! Puts the finalizer and the winning policy's name on a selected object.

use serde_json::json;

use super::{Admission, Review, Verdict, review::Operation};
use crate::{
    api::{
        json::{Object, map_at, retain},
        marks,
    },
    client::ApiError,
    plan::{HubObject, annotations_fit},
};

impl Admission {
    pub(super) async fn mutate(&self, review: &Review) -> Result<Verdict, ApiError> {
        if review.operation == Operation::Delete || review.object.is_deleting() {
            return Ok(Verdict::default());
        }
        let (resource, rules) = (self.resource(review), self.hub.rules());
        // Selection reads nothing but metadata, and a Secret's type.
        let before = json!({"metadata": review.object["metadata"], "type": review.object["type"]});
        let object = HubObject::new(before.clone(), &resource, rules.kinds.get(&resource.kind), false);
        let overlay = self.overlay(object.key.namespace()).await?;
        let winner =
            self.hub.snapshot(&rules, &overlay).winner(&object).map(|policy| policy.selection.id.name.as_str());

        let mut after = before.clone();
        retain(&mut after, "/metadata/annotations", |key| key != marks::POLICY);
        if let Some(policy) = winner {
            if annotations_fit(&after, marks::POLICY.len() + policy.len()) {
                map_at(&mut after, &["metadata", "annotations"]).insert(marks::POLICY.into(), policy.into());
            } else if review.object.at("/metadata/annotations") != review.old_object.at("/metadata/annotations")
                && !object.background
            {
                return Ok(Verdict::deny([format!(
                    "{} lacks room for Lockstep's annotations: together they would exceed 256 KiB",
                    object.key
                )]));
            }
            if !object.has_finalizer() {
                after["metadata"]["finalizers"] =
                    marks::finalizers(object.finalizers.iter().map(String::as_str), true).into();
            }
        }
        Ok(Verdict { patch: (after != before).then(|| json_patch::diff(&before, &after)), ..Verdict::default() })
    }
}
