//! The AdmissionReview on the wire.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    api::{GroupKind, ObjectKey, field_sets, text},
    client::User,
    hub::Webhook,
    metrics::METRICS,
};

/// The API server passes on 4,096 characters of warnings in all, and other webhooks need room too.
const WARNING_BUDGET: usize = 3_500;
const WARNING_LENGTH: usize = 600;
const DENIALS_SHOWN: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
}

#[derive(Debug, Deserialize)]
pub struct KindName {
    #[serde(default)]
    pub group: String,
    pub kind: String,
}

#[derive(Debug, Deserialize)]
pub struct ResourceName {
    #[serde(default)]
    pub group: String,
    pub version: String,
    pub resource: String,
}

/// The request of an AdmissionReview.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub uid: String,
    pub(super) kind: KindName,
    pub(super) resource: ResourceName,
    pub(super) sub_resource: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) operation: Operation,
    pub(super) user_info: User,
    #[serde(default, deserialize_with = "field_sets::folded")]
    pub(super) object: Value,
    #[serde(default, deserialize_with = "field_sets::folded")]
    pub(super) old_object: Value,
    #[serde(default)]
    pub(super) dry_run: bool,
    #[serde(default)]
    pub(super) options: Value,
    #[serde(skip, default = "Instant::now")]
    pub(super) arrived: Instant,
    /// The hub is asked once, however many parts of admission want its answer.
    #[serde(skip)]
    pub(super) rehearsal: OnceCell<Result<(), String>>,
}

/// It never quotes the body, which may hold a Secret.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("not an AdmissionReview with a request: see line {0}, column {1}")]
    Malformed(usize, usize),
    /// serde_json follows 127 levels, and the review takes two.
    #[error("it is nested more than 125 levels deep")]
    TooDeep,
    #[error("the request lacks an object that its operation needs")]
    Incomplete,
}

impl Review {
    pub fn parse(body: &[u8]) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Envelope {
            request: Review,
        }
        let envelope: Envelope =
            serde_json::from_slice(body).map_err(|error| match error.to_string().starts_with("recursion limit") {
                true => Unreadable::TooDeep,
                false => Unreadable::Malformed(error.line(), error.column()),
            })?;
        let review = envelope.request;
        let whole = |object: &Value| object["metadata"].is_object();
        let complete = match review.operation {
            Operation::Create => whole(&review.object),
            Operation::Update => whole(&review.object) && whole(&review.old_object),
            Operation::Delete => whole(&review.old_object),
        };
        // The one that the operation does not need is read too.
        let sound = [&review.object, &review.old_object].into_iter().all(|object| object.is_null() || whole(object));
        if complete && sound { Ok(review) } else { Err(Unreadable::Incomplete) }
    }

    pub fn is_of_own_kind(&self) -> bool {
        self.resource.group == crate::api::GROUP
    }

    pub(super) fn is_of_app(&self) -> bool {
        self.group_kind().is(crate::api::GROUP, "MultiClusterApp")
    }

    pub(super) fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.kind.group, &self.kind.kind)
    }
}

impl std::fmt::Display for Review {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let object = if self.operation == Operation::Delete { &self.old_object } else { &self.object };
        write!(f, "{:?} {}", self.operation, ObjectKey::of(object))
    }
}

/// Allows, unless it holds a reason to deny.
#[derive(Debug, Default)]
pub struct Verdict {
    pub(super) denials: Vec<String>,
    pub(super) warnings: Vec<String>,
    pub(super) patch: Option<json_patch::Patch>,
}

impl Verdict {
    pub(super) fn deny(reasons: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { denials: reasons.into_iter().map(|reason| reason.to_string()).collect(), ..Self::default() }
    }

    pub fn warn(warning: String) -> Self {
        Self { warnings: vec![warning], ..Self::default() }
    }

    /// For a review that could not be worked out. A user's object goes on; Lockstep's own kinds do not.
    pub fn undecided(webhook: Webhook, cause: &str) -> Self {
        METRICS.undecided.get_or_create(&[("webhook", webhook.route())]).inc();
        match webhook {
            Webhook::Own | Webhook::Author => {
                Self::deny([format!("Lockstep cannot check this now, so try again: {cause}")])
            }
            Webhook::Validate => {
                Self::warn(format!("Lockstep leaves this to the background, and no member has been asked: {cause}"))
            }
            Webhook::Mutate | Webhook::Probe => Self::default(),
        }
    }

    pub(super) fn is_denied(&self) -> bool {
        !self.denials.is_empty()
    }

    /// For metrics and logs.
    pub fn name(&self) -> &'static str {
        match (self.is_denied(), self.warnings.is_empty()) {
            (true, _) => "denied",
            (false, false) => "warned",
            (false, true) => "allowed",
        }
    }

    /// The AdmissionReview that answers the request with this uid.
    pub fn respond(&self, uid: &str) -> Value {
        let mut response = json!({"uid": uid, "allowed": !self.is_denied()});
        if self.is_denied() {
            let mut reasons: Vec<String> =
                self.denials.iter().take(DENIALS_SHOWN).map(|reason| text::clip(reason, 1500)).collect();
            reasons.extend(
                (self.denials.len() > DENIALS_SHOWN)
                    .then(|| format!("and {} more", self.denials.len() - DENIALS_SHOWN)),
            );
            response["status"] = json!({"code": 403, "message": reasons.join("; ")});
        } else if let Some(patch) = &self.patch {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
        }
        if !self.warnings.is_empty() {
            response["warnings"] = fitting(&self.warnings).into();
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

/// Distinct single lines within the budget, and a count of the rest.
fn fitting(warnings: &[String]) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let mut distinct = warnings
        .iter()
        .filter(|warning| seen.insert(*warning))
        .map(|warning| text::clip(warning, WARNING_LENGTH))
        .peekable();
    let (mut shown, mut room) = (Vec::new(), WARNING_BUDGET);
    while let Some(warning) = distinct.next_if(|warning| warning.len() <= room) {
        room -= warning.len();
        shown.push(warning);
    }
    shown.extend(
        Some(distinct.count()).filter(|more| *more > 0).map(|more| format!("and {more} more warnings from Lockstep")),
    );
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_fit_what_the_api_server_passes_on_and_the_rest_are_counted() {
        let warnings: Vec<String> = (0..1000).map(|i| format!("member m{i:03}\n{}", "x".repeat(88))).collect();
        let shown = fitting(&[warnings.clone(), warnings].concat());
        assert_eq!(shown.last().unwrap(), "and 965 more warnings from Lockstep");
        assert!(shown.concat().len() < 4096 && !shown.concat().contains('\n'));
    }
}
