//! What one member is to hold of one object, marked and hashed.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::hmac;
use serde_json::Value;

use crate::{
    api::{
        Disposal, Drift, Existing, ObjectKey, Resource,
        json::{Object, Pointer, map_at},
        marks::{self, Origin},
    },
    kinds::{Knowledge, Need},
};

/// Kubernetes' limit on the keys and values of an object's annotations together.
const ANNOTATION_LIMIT: usize = 256 << 10;
const HASH_BYTES: usize = 12;
/// For the one in `follows`, and for a claim.
const ROOM_FOR_NONCES: usize = 40;

/// The hub's identity, as copies carry it.
pub struct Stamp {
    pub hub: String,
    pub epoch: String,
    /// The uid of the hub's kube-system, by which a member is known to be the hub itself.
    pub cluster: String,
    /// Keeps a hash from being used to guess a Secret.
    pub key: hmac::Key,
}

/// How a copy is to be treated.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// `onDelete` and `onUnselect`. A copy that is only a dependency has neither.
    pub disposal: Option<(Disposal, Disposal)>,
    pub existing: Existing,
    pub drift: Drift,
    pub member_owned: Vec<Pointer>,
    /// The hub object's `requires` annotation.
    pub requires: String,
}

#[derive(Debug)]
pub struct Manifest {
    pub origin: Origin,
    pub resource: Arc<Resource>,
    pub knowledge: Arc<Knowledge>,
    pub terms: Terms,
    /// With every mark but `follows`.
    pub body: Value,
    /// Covers the origin, and leaves out the values of member-owned fields.
    pub hash: String,
    pub needs: Vec<Need>,
    /// The labels and annotations that a copy must have.
    pub(super) metadata: Vec<u64>,
}

impl Stamp {
    pub fn origin(&self, key: &ObjectKey, uid: &str) -> Origin {
        Origin { hub: self.hub.clone(), epoch: self.epoch.clone(), key: key.clone(), uid: uid.into(), owner: None }
    }
}

impl Manifest {
    /// Marks and hashes a stripped object.
    pub fn seal(
        stamp: &Stamp,
        origin: Origin,
        resource: &Arc<Resource>,
        knowledge: &Arc<Knowledge>,
        mut terms: Terms,
        mut body: Value,
    ) -> Result<Self, String> {
        terms.member_owned.extend(knowledge.member_owned.iter().cloned());
        map_at(&mut body, &["metadata", "labels"]).insert(marks::HUB.into(), stamp.hub.as_str().into());
        let annotations = map_at(&mut body, &["metadata", "annotations"]);
        annotations.insert(marks::ORIGIN.into(), serde_json::to_string(&origin).unwrap_or_default().into());
        if let Some((on_delete, on_unselect)) = terms.disposal {
            annotations.insert(marks::ON_DELETE.into(), on_delete.as_str().into());
            annotations.insert(marks::ON_UNSELECT.into(), on_unselect.as_str().into());
        }
        if !terms.requires.is_empty() {
            annotations.insert(marks::NEEDS.into(), terms.requires.as_str().into());
        }
        body.sort_all_objects();
        let ours = without(&body, &terms.member_owned);
        let hash = hex::encode(&hmac::sign(&stamp.key, ours.to_string().as_bytes()).as_ref()[..HASH_BYTES]);
        let metadata = metadata_digests(&ours);
        map_at(&mut body, &["metadata", "annotations"]).insert(marks::HASH.into(), hash.as_str().into());
        if !annotations_fit(&body, marks::FOLLOWS.len() + hash.len() + ROOM_FOR_NONCES) {
            return Err(format!(
                "{} lacks room for Lockstep's annotations: together they would exceed 256 KiB",
                origin.key
            ));
        }
        let needs = knowledge.needs(&origin.key, &body, &terms.requires);
        Ok(Self {
            origin,
            resource: resource.clone(),
            knowledge: knowledge.clone(),
            terms,
            body,
            hash,
            needs,
            metadata,
        })
    }

    pub fn key(&self) -> &ObjectKey {
        &self.origin.key
    }

    /// Whether the copy is there only because something needs it.
    pub fn is_attached(&self) -> bool {
        self.terms.disposal.is_none()
    }

    /// A member's words about this manifest, without the values of a Secret.
    pub fn redact(&self, message: &str) -> String {
        if !self.key().kind.is("", "Secret") {
            return message.into();
        }
        let mut values: Vec<String> = self.body.strings("/stringData").into_values().collect();
        for encoded in self.body.strings("/data").into_values() {
            values.extend(BASE64_STANDARD.decode(&encoded).map(|plain| String::from_utf8_lossy(&plain).into_owned()));
            values.push(encoded);
        }
        crate::api::text::redact(message, &values)
    }
}

fn without<'a>(body: &'a Value, fields: &[Pointer]) -> std::borrow::Cow<'a, Value> {
    let mut rest = std::borrow::Cow::Borrowed(body);
    fields.iter().for_each(|pointer| pointer.remove(rest.to_mut()));
    rest
}

/// Whether an object has room for `more` bytes of annotations.
pub fn annotations_fit(object: &Value, more: usize) -> bool {
    let entries = object.at("/metadata/annotations").as_object().into_iter().flatten();
    entries.map(|(key, value)| key.len() + value.text("").len()).sum::<usize>() + more <= ANNOTATION_LIMIT
}

/// One number for each label and annotation, sorted. They are compared within one process only.
pub(super) fn metadata_digests(object: &Value) -> Vec<u64> {
    let entries = ["labels", "annotations"].into_iter().flat_map(|map| {
        object["metadata"][map].as_object().into_iter().flatten().map(move |(key, value)| (map, key, value.as_str()))
    });
    let mut digests: Vec<u64> = entries.map(|entry| digest(&entry)).collect();
    digests.sort_unstable();
    digests
}

pub(super) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
