//! A copy on a member, trimmed to what drift and status need.

use serde_json::{Value, json};

use super::manifest::{Manifest, digest, metadata_digests};
use crate::{
    api::{
        Disposal, FIELD_MANAGER, ObjectKey,
        json::Object,
        marks::{self, Origin},
    },
    kinds::{Assessment, Knowledge},
};

#[derive(Clone, Debug, PartialEq)]
pub struct CopyView {
    pub origin: Origin,
    pub uid: String,
    pub resource_version: String,
    /// Its generation, or its resourceVersion for kinds without one.
    pub version: String,
    pub hash: String,
    pub follows: Option<String>,
    /// The nonce of the request that wrote it.
    attempt: Option<Box<str>>,
    /// The nonce of the last request that came to need it.
    pub(super) claim: Option<Box<str>>,
    pub on_delete: Option<Disposal>,
    pub on_unselect: Option<Disposal>,
    /// The member's operator has taken it over.
    pub unmanaged: bool,
    /// Lockstep has let it go.
    pub orphaned: bool,
    pub deleting: bool,
    pub created: Option<jiff::Timestamp>,
    /// A watch saw Lockstep's write produce this very version.
    pub as_written: bool,
    pub needs: Vec<ObjectKey>,
    pub assessment: Assessment,
    pub replicas: Option<i64>,
    metadata: Box<[u64]>,
    status: Option<Box<str>>,
}

impl CopyView {
    /// `None` unless the object is a copy from the hub with this id. `keep_status` is for a dedicated hub.
    pub fn read(object: &Value, hub: &str, knowledge: &Knowledge, keep_status: bool) -> Option<Self> {
        let origin: Origin = serde_json::from_str(object.annotation(marks::ORIGIN)?).ok()?;
        let ours = |entry: &Value| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply";
        if origin.hub != hub
            || origin.key != ObjectKey::of(object)
            || !object.list("/metadata/managedFields").iter().any(ours)
        {
            return None;
        }
        let key = &origin.key;
        let generation = object.at("/metadata/generation").as_i64();
        let needs = knowledge.needs(key, object, object.annotation(marks::NEEDS).unwrap_or(""));
        let mut follows = object.annotation(marks::FOLLOWS).into_iter().flat_map(|mark| mark.split(' '));
        Some(Self {
            uid: object.uid().into(),
            resource_version: object.resource_version().into(),
            version: generation.map_or_else(|| object.resource_version().into(), |generation| generation.to_string()),
            hash: object.annotation(marks::HASH).unwrap_or("").into(),
            follows: follows.next().map(String::from),
            attempt: follows.next().map(Box::from),
            claim: object.annotation(marks::CLAIMED).map(Box::from),
            on_delete: object.annotation(marks::ON_DELETE).map(Disposal::from_mark),
            on_unselect: object.annotation(marks::ON_UNSELECT).map(Disposal::from_mark),
            unmanaged: object.annotation(marks::MANAGED).is_some_and(|value| value.eq_ignore_ascii_case("false")),
            orphaned: object.annotation(marks::ORPHANED).is_some(),
            deleting: object.is_deleting(),
            created: object.time("/metadata/creationTimestamp"),
            as_written: false,
            needs: needs.into_iter().map(|need| need.key).collect(),
            assessment: knowledge.assess(&key.kind, object),
            replicas: knowledge.replicas_of(object),
            metadata: metadata_digests(object).into(),
            status: (keep_status && knowledge.has_summed_status(&key.kind))
                .then(|| object["status"].to_string().into()),
            origin,
        })
    }

    /// Places this after the view before it. `watched` says that no change lies between the two.
    pub fn after(mut self, previous: Option<&Self>, watched: bool) -> Self {
        self.as_written = match previous.filter(|previous| previous.write() == self.write()) {
            Some(previous) => previous.as_written && previous.version == self.version,
            None => watched,
        };
        self
    }

    pub fn key(&self) -> &ObjectKey {
        &self.origin.key
    }

    /// Tells one write of Lockstep's from the next.
    pub fn write(&self) -> u64 {
        digest(&(&self.uid, &self.hash, &self.follows, &self.attempt))
    }

    /// Changes with each request that writes or claims it. The wait before an undo starts again when it does.
    pub fn last_request(&self) -> u64 {
        digest(&(self.write(), &self.claim))
    }

    /// Changes when anything but the copy's status does, for kinds with a generation.
    pub fn state(&self) -> u64 {
        digest(&(&self.uid, &self.version, &self.metadata, self.deleting))
    }

    /// Whether admission made it, where the hub's plan had no copy.
    pub fn follows_nothing(&self) -> bool {
        self.follows.as_deref() == Some(marks::FOLLOWS_NOTHING)
    }

    pub(super) fn has_metadata_of(&self, manifest: &Manifest) -> bool {
        manifest.metadata.iter().all(|entry| self.metadata.binary_search(entry).is_ok())
    }

    /// `{"status": …}`, if the status was kept.
    pub fn status(&self) -> Option<Value> {
        Some(json!({"status": serde_json::from_str::<Value>(self.status.as_deref()?).ok()?}))
    }
}
