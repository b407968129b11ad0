//! The content of Lockstep's two webhook configurations.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Hub, Trust, keys::Paths};
use crate::{
    api::{FIELD_MANAGER, GROUP, SYSTEM_NAMESPACE},
    plan::{Reach, ReachedKind},
};

/// The name of both configurations.
pub const CONFIGURATION: &str = "lockstep";
/// The impersonation extra that marks a rehearsal.
pub const REHEARSAL: &str = "lockstep.dev/rehearsal";
/// The label that sends a dry run to the probe webhooks.
pub(super) const PROBE_LABEL: &str = "lockstep.dev/probe";
/// With the validating webhook's, this stays under the 34 s that a request lives, even if the server hangs.
const MUTATE_SECONDS: u64 = 4;
/// How long the hub waits for the verdict on one of Lockstep's own kinds.
pub const OWN_TIMEOUT: Duration = Duration::from_secs(25);
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// One way in for reviews. Each has its own secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Webhook {
    Mutate,
    Validate,
    /// For Lockstep's own kinds. It fails closed.
    Own,
    /// Records the author of an app. It fails closed.
    Author,
    /// Answers with the revision in its path, which shows what registration the hub has in force.
    Probe,
}

impl Webhook {
    pub const ALL: [Self; 5] = [Self::Mutate, Self::Validate, Self::Own, Self::Author, Self::Probe];

    pub fn fails_closed(self) -> bool {
        matches!(self, Self::Own | Self::Author)
    }

    /// The first step of its path.
    pub fn route(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
            Self::Own => "validate-own",
            Self::Author => "mutate-own",
            Self::Probe => "probe",
        }
    }
}

pub(super) struct Hooks<'a> {
    pub hub: &'a Hub,
    pub paths: &'a Paths,
    pub trust: &'a Trust,
    /// How long the hub waits for the verdict on a user's object.
    pub timeout: Duration,
    pub reach: &'a Reach,
    pub revision: u64,
}

impl Hooks<'_> {
    pub fn validating(&self) -> Vec<Value> {
        let mut own = self.hook("own", Webhook::Own, "", OWN_TIMEOUT.as_secs());
        own["rules"] = json!([rule(GROUP, "*", &["*"], &["CREATE", "UPDATE", "DELETE"], "*")]);
        // Only the server's own writes of records are passed over: they are many, and must not wait for a review.
        let is_record = "request.resource.resource in ['propagations', 'clusterpropagations']";
        let passed_over = format!("{is_record} && (request.operation == 'DELETE' || {})", self.is_own_write());
        own["matchConditions"] =
            json!([{"name": "not-a-record-by-lockstep", "expression": format!("!({passed_over})")}]);
        let objects = self.for_objects(Webhook::Validate, &["CREATE", "UPDATE", "DELETE"], self.timeout.as_secs());
        let mut trial = self.hook("trial", Webhook::Validate, "", OWN_TIMEOUT.as_secs());
        let policies = [
            "propagationpolicies",
            "clusterpropagationpolicies",
            "overridepolicies",
            "clusteroverridepolicies",
            "multiclusterapps",
        ];
        trial["rules"] = json!([rule(GROUP, "*", &policies, &["CREATE", "UPDATE"], "*")]);
        [own, trial, self.probe()].into_iter().chain(objects).collect()
    }

    pub fn mutating(&self) -> Vec<Value> {
        let mut author = self.hook("author", Webhook::Author, "", MUTATE_SECONDS);
        // The signature covers the spec, which another webhook may change.
        author["reinvocationPolicy"] = "IfNeeded".into();
        author["rules"] = json!([rule(GROUP, "*", &["multiclusterapps"], &["CREATE", "UPDATE"], "*")]);
        [author, self.probe()]
            .into_iter()
            .chain(self.for_objects(Webhook::Mutate, &["CREATE", "UPDATE"], MUTATE_SECONDS))
            .collect()
    }

    fn hook(&self, name: &str, webhook: Webhook, suffix: &str, seconds: u64) -> Value {
        let path = format!("/{}/{}{suffix}", webhook.route(), self.paths.secret(webhook.route()));
        let mut client = match &self.hub.config.external {
            Some(address) => json!({"url": format!("https://{address}{path}")}),
            None => json!({"service": {"namespace": SYSTEM_NAMESPACE, "name": "lockstep", "port": 443, "path": path}}),
        };
        client["caBundle"] = BASE64_STANDARD.encode(self.trust.pem()).into();
        json!({
            "name": format!("{name}.{GROUP}"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": client,
            "failurePolicy": if webhook.fails_closed() { "Fail" } else { "Ignore" },
            "matchPolicy": "Equivalent",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": seconds,
        })
    }

    fn probe(&self) -> Value {
        let mut probe = self.hook("probe", Webhook::Probe, &format!("/{}", self.revision), 2);
        probe["rules"] = json!([rule("", "v1", &["configmaps"], &["CREATE"], "Namespaced")]);
        probe["namespaceSelector"] = json!({"matchLabels": {NAMESPACE_LABEL: SYSTEM_NAMESPACE}});
        probe["objectSelector"] = json!({"matchExpressions": [{"key": PROBE_LABEL, "operator": "Exists"}]});
        probe
    }

    /// Any client can choose a field manager, and the server may share its user name with an administrator.
    fn is_own_write(&self) -> String {
        let (user, manager) = (json!(self.hub.username), json!(FIELD_MANAGER));
        format!(
            "(request.userInfo.username == {user} && has(request.options.fieldManager) && request.options.fieldManager == {manager})"
        )
    }

    /// Three webhooks that never match the same request.
    fn for_objects(&self, webhook: Webhook, operations: &[&str], seconds: u64) -> Vec<Value> {
        let by_name =
            |operator, names: Vec<&str>| json!({"key": NAMESPACE_LABEL, "operator": operator, "values": names});
        let own: Vec<&str> = self.reach.namespaces.iter().map(String::as_str).collect();
        let mut others = vec![by_name("NotIn", [&own[..], &["kube-system", SYSTEM_NAMESPACE]].concat())];
        others.extend(self.reach.selector.iter().flatten().map(|requirement| json!(requirement)));
        let rehearsal =
            format!("request.dryRun && has(request.userInfo.extra) && '{REHEARSAL}' in request.userInfo.extra");
        let reserved = format!(
            "has(request.namespace) && (request.namespace.startsWith('kube-') || request.namespace == '{SYSTEM_NAMESPACE}')"
        );
        let conditions = json!([
            {"name": "not-a-rehearsal", "expression": format!("!({rehearsal})")},
            {"name": "not-by-lockstep", "expression": format!("!{}", self.is_own_write())},
            {"name": "not-a-reserved-namespace", "expression": format!("!({reserved})")},
        ]);
        let parts = [
            ("namespaces", "Namespaced", false, (!own.is_empty()).then(|| vec![by_name("In", own.clone())])),
            ("all-namespaces", "Namespaced", true, self.reach.selector.is_some().then_some(others)),
            ("cluster-scoped", "Cluster", true, Some(Vec::new())),
        ];
        let build = |(name, scope, everywhere, selector): (&str, &str, bool, Option<Vec<Value>>)| {
            let fits =
                |kind: &&ReachedKind| (kind.everywhere || !everywhere) && kind.namespaced != Some(scope == "Cluster");
            let describe = |kind: &ReachedKind| {
                let scale = format!("{}/scale", kind.plural);
                let resources = [kind.plural.as_str(), &scale];
                rule(
                    &kind.kind.group,
                    &kind.version,
                    &resources[..if webhook == Webhook::Validate { 2 } else { 1 }],
                    operations,
                    scope,
                )
            };
            let rules: Vec<Value> = self.reach.kinds.values().filter(fits).map(describe).collect();
            let mut hook = self.hook(name, webhook, "", seconds);
            if !selector.as_ref()?.is_empty() {
                hook["namespaceSelector"] = json!({"matchExpressions": selector});
            }
            hook["matchConditions"] = conditions.clone();
            hook["rules"] = Some(rules).filter(|rules| !rules.is_empty())?.into();
            Some(hook)
        };
        parts.into_iter().filter_map(build).collect()
    }
}

fn rule(group: &str, version: &str, resources: &[&str], operations: &[&str], scope: &str) -> Value {
    json!({"apiGroups": [group], "apiVersions": [version], "resources": resources, "operations": operations, "scope": scope})
}
