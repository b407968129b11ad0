//! What a member's answer means.

use crate::{
    api::{CopyState, json::Object, text},
    client::ApiError,
    plan::CopyView,
};

/// Why a member does not have its copy. Verdicts, records, Events and metrics are all drawn from this.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The member said no, and will again.
    #[error("{0}")]
    Refused(String),
    /// The name belongs to an object that is not this copy.
    #[error("{0}")]
    Conflict(String),
    #[error("it does not serve this kind at this version")]
    KindNotServed,
    #[error("it lacks the namespace")]
    NoNamespace,
    /// A Pod's ServiceAccount is not there.
    #[error("{0}")]
    NoAccount(String),
    /// The object changed between two requests.
    #[error("the object changed there meanwhile")]
    Raced,
    #[error("{0}")]
    Unreachable(String),
    /// The member answers, and cannot take the copy now.
    #[error("{0}")]
    Later(String),
}

impl Failure {
    /// `redact` takes a Secret's values out of the member's words.
    pub(super) fn read(error: &ApiError, redact: impl FnOnce(&str) -> String) -> Self {
        let raw = error.to_string();
        let says = |words: &str| raw.contains(words);
        let message = text::clip(&redact(&raw), 1000);
        let Some(code) = error.code() else { return Self::Unreachable(message) };
        let caused =
            |field: &str, value: &str| error.details().list("/causes").iter().any(|cause| cause[field] == value);
        match code {
            // A webhook may deny with any code.
            _ if raw.starts_with("admission webhook") && says("denied the request") => Self::Refused(message),
            401 => Self::Unreachable("it does not accept Lockstep's credential".into()),
            403 if caused("reason", "NamespaceTerminating") || says("status unknown for quota") => Self::Later(message),
            // An admission plugin of an API server that has only just started.
            403 if says("not yet ready to handle request") => Self::Later(message),
            403 if says("\" cannot ") && says(" resource \"") || says("attempting to grant RBAC permissions") => {
                Self::Later(format!("Lockstep lacks a right there: {message}"))
            }
            403 if says("error looking up service account") => Self::NoAccount(message),
            404 if error.details()["kind"] == "namespaces" => Self::NoNamespace,
            404 if error.is_absent() => Self::Raced,
            404 => Self::KindNotServed,
            409 => Self::Raced,
            422 if caused("field", "metadata.uid") => Self::Raced,
            400 | 403 | 413 | 422 => Self::Refused(message),
            500 if says("failed to create typed patch object") || says("request is too large") => {
                Self::Refused(message)
            }
            _ => Self::Later(message),
        }
    }

    /// A delivery needed the hub, and could not read it.
    pub fn of_hub(error: ApiError) -> Self {
        Self::Later(format!("cannot read the hub: {error}"))
    }

    pub fn foreign() -> Self {
        Self::Conflict(
            "an object of this name already exists there and is not Lockstep's; `existing: Adopt` would take it over"
                .into(),
        )
    }

    /// Why `live` cannot become the copy that is wanted.
    pub fn name_taken(live: Option<&CopyView>) -> Self {
        let claimant = |copy: &CopyView| copy.origin.owner.as_ref().map_or("a policy".into(), ToString::to_string);
        live.map_or_else(Self::foreign, |copy| {
            Self::Conflict(format!("the object of this name there is delivered by {}", claimant(copy)))
        })
    }

    /// The same failure, in other words.
    pub fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        let words = reword(&self.to_string());
        match self.state() {
            CopyState::Rejected => Self::Refused(words),
            CopyState::Conflict => Self::Conflict(words),
            CopyState::Unreachable => Self::Unreachable(words),
            _ => Self::Later(words),
        }
    }

    /// Names the object, for a caller that delivers several.
    pub fn about(self, key: &crate::api::ObjectKey) -> Self {
        self.reworded(|words| format!("{} {}: {words}", key.kind.kind, key.name))
    }

    /// Whether it denies a request.
    pub fn is_refusal(&self) -> bool {
        self.state().is_refusal()
    }

    pub fn state(&self) -> CopyState {
        match self {
            Self::Refused(_) | Self::KindNotServed | Self::NoAccount(_) => CopyState::Rejected,
            Self::Conflict(_) => CopyState::Conflict,
            Self::Unreachable(_) => CopyState::Unreachable,
            Self::NoNamespace | Self::Raced | Self::Later(_) => CopyState::Pending,
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Refused(_) | Self::NoAccount(_) => "Refused",
            Self::Conflict(_) => "NameTaken",
            Self::KindNotServed => "KindNotServed",
            Self::Unreachable(_) => "NoAnswer",
            Self::NoNamespace | Self::Raced | Self::Later(_) => "Retrying",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_answer_that_will_not_change_is_a_refusal() {
        let terminating = json!({"causes": [{"reason": "NamespaceTerminating"}]});
        for (code, message, details, refusal) in [
            (403, "exceeded quota: q", json!({}), true),
            (403, "namespace is being terminated", terminating, false),
            (403, r#"User "x" cannot patch resource "pods""#, json!({}), false),
            (500, r#"admission webhook "w" denied the request: no"#, json!({}), true),
            (500, r#"Internal error occurred: failed calling webhook "w""#, json!({}), false),
            (500, "failed to create typed patch object: duplicate entries for key", json!({}), true),
            (403, r#"deployments.apps "web" is forbidden: not yet ready to handle request"#, json!({}), false),
            (429, "slow down", json!({}), false),
            (401, "Unauthorized", json!({}), false),
        ] {
            let error =
                ApiError::from_answer(code, json!({"message": message, "details": details}).to_string().as_bytes());
            assert_eq!(Failure::read(&error, str::to_owned).is_refusal(), refusal, "{message}");
        }
    }
}
