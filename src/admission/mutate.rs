//! The mutating webhook: puts the finalizer and the winning policy's name on a selected object.

use std::time::Duration;

use serde_json::json;
use tokio::time::timeout_at;

use super::{
    object_write::with_fresh_namespace,
    review::{AdmissionRequest, AdmissionResponse, Operation},
};
use crate::{
    api::{
        json::{ValueExt, map_at, retain},
        marks,
    },
    client::ApiError,
    hub::{Hub, MUTATE_TIMEOUT},
    plan::{Rules, annotations_fit},
};

/// How long a review waits for current rules. It must answer before the hub gives up on it.
const RULES_TIMEOUT: Duration = MUTATE_TIMEOUT.saturating_sub(Duration::from_secs(1));

pub(super) async fn mutate(
    hub: &Hub,
    review: &AdmissionRequest,
) -> Result<AdmissionResponse, ApiError> {
    if review.operation == Operation::Delete || review.object.is_deleting() {
        return Ok(AdmissionResponse::allow());
    }
    // Policies select an object only by its metadata, and a Secret also by its type.
    let before = json!({"metadata": review.object["metadata"], "type": review.object["type"]});
    let overlay = with_fresh_namespace(hub, review.object.namespace()).await?;
    let select = |rules: &Rules| {
        let object = hub.transform(&review.managed_kind(rules), before.clone());
        let policy = hub.snapshot(rules, &overlay).winner(&object)?.clone();
        Some((object, policy))
    };
    // The cache may lack a policy from the same file, and `/validate` would then write copies of an
    // object without a finalizer. If the hub does not answer, the reconciler adds it.
    let mut selected = select(&hub.cached_rules());
    if selected.is_none() {
        let current_rules = hub.rules_as_of(review.arrived);
        if let Ok(Ok(rules)) = timeout_at(review.arrived + RULES_TIMEOUT, current_rules).await {
            selected = select(&rules);
        }
    }

    let mut after = before.clone();
    retain(&mut after, "/metadata/annotations", |key| {
        key != marks::POLICY && key != marks::CASCADE
    });
    let Some((object, policy)) = selected else {
        return Ok(AdmissionResponse::patch(&before, &after));
    };
    let name = policy.selection.id.name.as_str();
    if annotations_fit(&after, marks::POLICY.len() + name.len()) {
        map_at(&mut after, &["metadata", "annotations"]).insert(marks::POLICY.into(), name.into());
    } else if changes_annotations(review) && !object.background {
        return Ok(AdmissionResponse::deny([format!(
            "{} lacks room for Lockstep's annotations: together they would exceed 256 KiB",
            object.key
        )]));
    }
    if object.takes_finalizer && !object.has_finalizer() {
        after["metadata"]["finalizers"] =
            marks::finalizers(object.finalizers.iter().map(String::as_str), true).into();
    }
    Ok(AdmissionResponse::patch(&before, &after))
}

fn changes_annotations(review: &AdmissionRequest) -> bool {
    review.object.at("/metadata/annotations") != review.old_object.at("/metadata/annotations")
}
