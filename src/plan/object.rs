//! A hub object, trimmed to what planning needs.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{
        Labels, ObjectKey, ObjectRef, Resource,
        json::{Object, map_at},
        marks,
    },
    kinds::{self, Eligibility, Knowledge, Need},
};

#[derive(Clone, Debug)]
pub struct HubObject {
    pub key: ObjectKey,
    pub resource: Arc<Resource>,
    pub knowledge: Arc<Knowledge>,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub labels: Labels,
    pub finalizers: Vec<String>,
    pub deleting: bool,
    pub eligibility: Eligibility,
    /// The policy that its annotation names.
    pub marked_policy: Option<String>,
    /// Its annotation asks that no member be consulted at admission.
    pub background: bool,
    pub requires: String,
    /// Before any override.
    pub needs: Vec<Need>,
    pub replicas: Option<i64>,
    /// It is a Job that has ended.
    pub finished: bool,
    /// It is a Job that is being deleted because its time to live is up.
    pub expired: bool,
    /// The stripped object. As text it takes a tenth of the memory.
    content: Box<str>,
    status: Option<Box<str>>,
}

impl HubObject {
    /// `keep_status` is for a dedicated hub, whose status Lockstep writes.
    pub fn new(mut object: Value, resource: &Arc<Resource>, knowledge: &Arc<Knowledge>, keep_status: bool) -> Self {
        let key =
            ObjectKey::new(resource.kind.clone(), object.namespace().filter(|_| resource.namespaced), object.name());
        let requires = object.annotation(marks::REQUIRES).unwrap_or("").to_owned();
        let finished = key.kind.is("batch", "Job") && kinds::job_is_finished(&object);
        let keep_status = keep_status && knowledge.has_summed_status(&key.kind);
        let mut trimmed = Self {
            resource: resource.clone(),
            knowledge: knowledge.clone(),
            uid: object.uid().into(),
            resource_version: object.resource_version().into(),
            generation: object.at("/metadata/generation").as_i64(),
            labels: object.labels(),
            finalizers: object
                .list("/metadata/finalizers")
                .iter()
                .filter_map(Value::as_str)
                .map(String::from)
                .collect(),
            deleting: object.is_deleting(),
            eligibility: kinds::eligibility(&key, &object),
            marked_policy: object.annotation(marks::POLICY).map(String::from),
            background: object.annotation(marks::MODE).is_some_and(|mode| mode.eq_ignore_ascii_case("Background")),
            needs: knowledge.needs(&key, &object, &requires),
            replicas: knowledge.replicas_of(&object),
            expired: finished && outlived_its_ttl(&object).unwrap_or(false),
            status: keep_status.then(|| object["status"].to_string().into()),
            content: Box::default(),
            finished,
            requires,
            key,
        };
        // Even a Namespace that is never propagated is made where a copy needs it.
        if !matches!(trimmed.eligibility, Eligibility::Never(_)) || trimmed.key.kind.is("", "Namespace") {
            knowledge.strip(&trimmed.key.kind, &mut object);
            trimmed.content = object.to_string().into();
        }
        trimmed
    }

    /// The object as its copies share it.
    pub fn content(&self) -> Value {
        serde_json::from_str(&self.content).unwrap_or_else(|_| json!({}))
    }

    /// The object with its generation and status, if those were kept.
    pub fn with_status(&self) -> Option<Value> {
        let mut object = self.content();
        map_at(&mut object, &[]).insert("status".into(), serde_json::from_str(self.status.as_deref()?).ok()?);
        map_at(&mut object, &["metadata"]).insert("generation".into(), self.generation.into());
        Some(object)
    }

    pub fn reference(&self) -> ObjectRef {
        ObjectRef {
            api_version: self.resource.api_version(),
            kind: self.key.kind.kind.to_string(),
            name: self.key.name.to_string(),
        }
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == marks::FINALIZER)
    }

    /// Whether the two lead to the same plan under the same rules.
    pub fn plans_like(&self, other: &Self) -> bool {
        (&self.uid, &self.content, &self.labels, &self.requires)
            == (&other.uid, &other.content, &other.labels, &other.requires)
            && (self.deleting, self.eligibility, self.finished) == (other.deleting, other.eligibility, other.finished)
    }
}

fn outlived_its_ttl(job: &Value) -> Option<bool> {
    let ttl = job.at("/spec/ttlSecondsAfterFinished").as_i64()?;
    let ended = job.condition("Complete").or(job.condition("Failed"))?.time("/lastTransitionTime")?;
    Some(job.time("/metadata/deletionTimestamp")?.as_second() >= ended.as_second().saturating_add(ttl))
}
