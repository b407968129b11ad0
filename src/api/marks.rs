//! The labels, annotations and finalizer that Lockstep reads and writes.

use serde::{Deserialize, Serialize};

use super::ObjectKey;

pub const PREFIX: &str = "lockstep.dev/";

// On a hub object.
pub const FINALIZER: &str = "lockstep.dev/copies";
pub const POLICY: &str = "lockstep.dev/policy";
pub const PROPAGATE: &str = "lockstep.dev/propagate";
pub const MODE: &str = "lockstep.dev/mode";
pub const REQUIRES: &str = "lockstep.dev/requires";

// On a policy or a MemberCluster.
pub const CONFIRM_REMOVAL: &str = "lockstep.dev/confirm-removal";
/// `"true"` on a MemberCluster takes every copy off it, frozen ones too. `leave --remove-copies` sets it.
pub const REMOVE_COPIES: &str = "lockstep.dev/remove-copies";

// On a MultiClusterApp.
/// Set by admission: who last changed what is delivered, with a signature.
pub const AUTHOR: &str = "lockstep.dev/author";
/// A revision's number, and after an `@` anything that tells one request from the next.
pub const ROLLBACK: &str = "lockstep.dev/rollback";
/// Each new value lets a halted rollout go on.
pub const RESUME: &str = "lockstep.dev/resume";

// On an app's copy.
/// The namespace of its target.
pub const TARGET: &str = "lockstep.dev/target";
/// Tells one run of a hook from the next.
pub const RUN: &str = "lockstep.dev/run";

// On a copy.
pub const HUB: &str = "lockstep.dev/hub";
pub const ORIGIN: &str = "lockstep.dev/origin";
pub const HASH: &str = "lockstep.dev/hash";
/// Set by admission alone: the hash of the manifest that the hub held then, or [`FOLLOWS_NOTHING`]. After a space comes
/// a [`nonce`], so that the retry of a write that the hub dropped is a new write, and is not undone with the first.
pub const FOLLOWS: &str = "lockstep.dev/follows";
pub const FOLLOWS_NOTHING: &str = "none";
/// Set by admission, to a [`nonce`], on a dependency that a request is about to need and that may be on its way out.
pub const CLAIMED: &str = "lockstep.dev/claimed";
/// Absent from a copy that is there only as a dependency.
pub const ON_DELETE: &str = "lockstep.dev/on-delete";
pub const ON_UNSELECT: &str = "lockstep.dev/on-unselect";
pub const MANAGED: &str = "lockstep.dev/managed";
/// The hub object's [`REQUIRES`], so that a copy says all that it needs.
pub const NEEDS: &str = "lockstep.dev/needs";
/// Why a copy was left behind on purpose.
pub const ORPHANED: &str = "lockstep.dev/orphaned";

/// On the server's ServiceAccount, it stops every server. On the hub's ConfigMap, namespace or a CRD of Lockstep, it
/// also lets that be deleted.
pub const UNINSTALLING: &str = "lockstep.dev/uninstalling";

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Tells one request from the next. Its length is always the same.
pub fn nonce() -> String {
    format!("{:08x}", fastrand::u32(..))
}

/// An object's finalizers with [`FINALIZER`] at the end, or without it.
pub fn finalizers<'a>(present: impl IntoIterator<Item = &'a str>, with_ours: bool) -> Vec<&'a str> {
    present.into_iter().filter(|name| *name != FINALIZER).chain(with_ours.then_some(FINALIZER)).collect()
}

/// Where a copy came from: the value of the [`ORIGIN`] annotation, in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub hub: String,
    pub epoch: String,
    /// The copy's own identity, which tells it from children that inherit its annotations.
    #[serde(flatten)]
    pub key: ObjectKey,
    /// The uid of the hub object, or of `owner`.
    pub uid: String,
    /// The hub resource that generates this copy, when it is not the copy of a hub object of its own name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<ObjectKey>,
}
