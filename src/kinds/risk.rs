//! Writes and removals that cannot be taken back.

use serde_json::Value;

use crate::api::{GroupKind, json::Object};

/// Whether removing one can take data with it that is not ours. Lockstep never does so by itself.
pub fn holds_data(kind: &GroupKind) -> bool {
    matches!(
        kind.parts(),
        ("", "PersistentVolumeClaim" | "PersistentVolume" | "Namespace")
            | ("apiextensions.k8s.io", "CustomResourceDefinition")
    )
}

/// Whether creating one starts work that ends.
pub fn runs_once(kind: &GroupKind) -> bool {
    matches!(kind.parts(), ("batch", "Job") | ("", "Pod"))
}

/// Whether [`irreversible`] depends on what the member makes of a manifest.
pub fn only_a_dry_run_shows_the_risk(kind: &GroupKind) -> bool {
    runs_once(kind)
        || matches!(kind.parts(), ("", "PersistentVolumeClaim" | "PersistentVolume") | ("apps", "StatefulSet"))
}

/// Whether going from `live` to `after` must wait until the hub has stored the change.
pub fn irreversible(kind: &GroupKind, live: Option<&Value>, after: &Value) -> bool {
    let Some(live) = live else { return runs_once(kind) };
    match kind.parts() {
        ("batch", "Job") | ("", "Pod" | "PersistentVolumeClaim" | "PersistentVolume") => live["spec"] != after["spec"],
        ("", "ConfigMap" | "Secret") => live["immutable"] != after["immutable"],
        ("apps", "StatefulSet") => {
            after.at("/spec/persistentVolumeClaimRetentionPolicy/whenScaled") == "Delete"
                && (after.int("/spec/replicas") < live.int("/spec/replicas")
                    || after.int("/spec/ordinals/start") != live.int("/spec/ordinals/start"))
        }
        _ => false,
    }
}
