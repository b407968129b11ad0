//! The content of Lockstep's two webhook configurations.

use std::time::Duration;

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MatchCondition, MutatingWebhook, RuleWithOperations, ServiceReference, ValidatingWebhook,
        WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use serde_json::json;

use super::{CONFIG_TIMEOUT, CaBundle, HUB_DRY_RUN, MUTATE_TIMEOUT, Webhook, keys::PathSecrets};
use crate::{
    api::{Cascade, FIELD_MANAGER, GROUP, Requirement, SYSTEM_NAMESPACE, marks},
    plan::{ScopedKind, WebhookScope},
};

/// The label that sends a dry run to the probe webhooks.
pub(super) const PROBE_LABEL: &str = "lockstep.dev/probe";
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
const WRITES: &[&str] = &["CREATE", "UPDATE"];
const WRITES_AND_DELETES: &[&str] = &["CREATE", "UPDATE", "DELETE"];

/// Everything that the webhooks are built from.
#[derive(Clone, Copy)]
pub(super) struct WebhookBuilder<'a> {
    /// The server's address, if it runs outside the hub.
    pub external: Option<&'a str>,
    /// The name under which the hub knows the server.
    pub username: &'a str,
    pub paths: &'a PathSecrets,
    pub trust: &'a CaBundle,
    /// How long the hub waits for the review of a user's object.
    pub timeout: Duration,
    pub scope: &'a WebhookScope,
    pub revision: u64,
}

/// The part of users' objects that one webhook covers.
struct Partition {
    name: &'static str,
    is_namespaced: bool,
    covers: fn(&ScopedKind) -> bool,
    namespace_selector: Option<LabelSelector>,
}

impl WebhookBuilder<'_> {
    pub fn validating(&self) -> Vec<ValidatingWebhook> {
        let mut config = self.webhook("own", Webhook::ValidateConfig, CONFIG_TIMEOUT);
        config.rules = Some(vec![rule(GROUP, "*", &["*"], WRITES_AND_DELETES, "*")]);
        // Only the server's own writes of records and decisions, and their deletion, skip the review.
        // They are many, and must not wait for one.
        let is_record = "request.resource.resource in ['propagations', 'clusterpropagations', \
            'placementdecisions', 'clusterplacementdecisions']";
        let is_own_write = self.is_own_write();
        let skipped = format!("{is_record} && (request.operation == 'DELETE' || {is_own_write})");
        config.match_conditions = Some(vec![condition(
            "not-a-record-by-lockstep",
            format!("!({skipped})"),
        )]);

        // Its name is in released configurations, and in the hub's metrics.
        let mut policy_dry_run = self.webhook("trial", Webhook::Validate, CONFIG_TIMEOUT);
        let policies = [
            "propagationpolicies",
            "clusterpropagationpolicies",
            "overridepolicies",
            "clusteroverridepolicies",
            "multiclusterapps",
        ];
        policy_dry_run.rules = Some(vec![rule(GROUP, "*", &policies, WRITES, "*")]);

        let mut webhooks = vec![config, policy_dry_run, self.probe()];
        webhooks.extend(self.for_objects(Webhook::Validate, WRITES_AND_DELETES, self.timeout));
        webhooks.extend(self.for_crds());
        webhooks
    }

    pub fn mutating(&self) -> Vec<MutatingWebhook> {
        let mut author = into_mutating(self.webhook("author", Webhook::MutateApp, MUTATE_TIMEOUT));
        // The author's signature covers the spec, which another webhook may change.
        author.reinvocation_policy = Some("IfNeeded".into());
        author.rules = Some(vec![rule(GROUP, "*", &["multiclusterapps"], WRITES, "*")]);

        let mut others = vec![self.probe()];
        others.extend(self.for_objects(Webhook::Mutate, WRITES, MUTATE_TIMEOUT));
        others.extend(self.for_cascade());
        let mut webhooks = vec![author];
        webhooks.extend(others.into_iter().map(into_mutating));
        webhooks
    }

    /// A webhook that matches nothing yet.
    fn webhook(&self, name: &str, webhook: Webhook, timeout: Duration) -> ValidatingWebhook {
        let failure_policy = if webhook.fails_closed() {
            "Fail"
        } else {
            "Ignore"
        };
        ValidatingWebhook {
            name: format!("{name}.{GROUP}"),
            admission_review_versions: vec!["v1".into()],
            client_config: self.client_config(webhook),
            failure_policy: Some(failure_policy.into()),
            match_policy: Some("Equivalent".into()),
            side_effects: "NoneOnDryRun".into(),
            timeout_seconds: Some(timeout.as_secs() as i32),
            ..ValidatingWebhook::default()
        }
    }

    fn client_config(&self, webhook: Webhook) -> WebhookClientConfig {
        let route = webhook.route();
        let mut path = format!("/{route}/{}", self.paths.secret(route));
        if webhook == Webhook::Probe {
            path += &format!("/{}", self.revision);
        }
        let mut config = WebhookClientConfig {
            ca_bundle: Some(ByteString(self.trust.pem().into())),
            ..WebhookClientConfig::default()
        };
        if let Some(address) = self.external {
            config.url = Some(format!("https://{address}{path}"));
        } else {
            config.service = Some(ServiceReference {
                namespace: SYSTEM_NAMESPACE.into(),
                name: "lockstep".into(),
                port: Some(443),
                path: Some(path),
            });
        }
        config
    }

    fn probe(&self) -> ValidatingWebhook {
        let mut probe = self.webhook("probe", Webhook::Probe, PROBE_TIMEOUT);
        probe.rules = Some(vec![rule(
            "",
            "v1",
            &["configmaps"],
            &["CREATE"],
            "Namespaced",
        )]);
        probe.namespace_selector = Some(LabelSelector {
            match_labels: Some([(NAMESPACE_LABEL.into(), SYSTEM_NAMESPACE.into())].into()),
            match_expressions: None,
        });
        probe.object_selector = Some(selector(vec![LabelSelectorRequirement {
            key: PROBE_LABEL.into(),
            operator: "Exists".into(),
            values: None,
        }]));
        probe
    }

    /// A CEL expression for the server's own writes. It needs both checks: any client can choose a
    /// field manager, and the server may share its user name with an administrator.
    fn is_own_write(&self) -> String {
        let user = json!(self.username);
        let manager = json!(FIELD_MANAGER);
        format!(
            "(request.userInfo.username == {user} && has(request.options.fieldManager) \
             && request.options.fieldManager == {manager})"
        )
    }

    /// Narrows down which requests for users' objects a webhook gets.
    fn conditions(&self, webhook: Webhook) -> Vec<MatchCondition> {
        let hub_dry_run = format!(
            "request.dryRun && has(request.userInfo.extra) \
             && '{HUB_DRY_RUN}' in request.userInfo.extra"
        );
        let mut unlisted = "request.namespace.startsWith('kube-')".to_owned();
        if !self.scope.system_namespaces.is_empty() {
            unlisted += &format!(
                " && !(request.namespace in {})",
                json!(self.scope.system_namespaces)
            );
        }
        // A person who writes to an unlisted `kube-*` namespace gets a warning that the object
        // stays on the hub. The hub's own components must never wait for Lockstep, so only they are
        // skipped.
        if webhook == Webhook::Validate {
            let user = "request.userInfo.username";
            unlisted += &format!(
                " && {user}.startsWith('system:') && {user} != 'system:admin' \
                 && (!{user}.startsWith('system:serviceaccount:') \
                 || {user}.startsWith('system:serviceaccount:kube-'))"
            );
        }
        let reserved = format!(
            "has(request.namespace) && (request.namespace == '{SYSTEM_NAMESPACE}' || ({unlisted}))"
        );
        vec![
            condition("not-a-rehearsal", format!("!({hub_dry_run})")),
            condition("not-by-lockstep", format!("!{}", self.is_own_write())),
            condition("not-a-reserved-namespace", format!("!({reserved})")),
        ]
    }

    /// Lockstep's own namespace, and kube-system unless a policy lists it.
    fn reserved_namespaces(&self) -> Vec<&str> {
        let unlisted = ["kube-system"]
            .into_iter()
            .filter(|name| !self.scope.system_namespaces.contains(*name));
        unlisted.chain([SYSTEM_NAMESPACE]).collect()
    }

    /// Splits users' objects into up to four parts, of which no two match the same request.
    fn partitions(&self, webhook: Webhook) -> Vec<Partition> {
        let scope = self.scope;
        let mut partitions = Vec::new();
        if !scope.namespaces.is_empty() {
            partitions.push(Partition {
                name: "namespaces",
                is_namespaced: true,
                covers: |kind| kind.everywhere || !kind.by_wildcard,
                namespace_selector: Some(selector(vec![by_name("In", &scope.namespaces)])),
            });
        }
        // One team's wildcard must not put every kind in the other teams' namespaces under review.
        if !scope.wildcard_namespaces.is_empty() {
            partitions.push(Partition {
                name: "any-kind",
                is_namespaced: true,
                covers: |kind| !kind.everywhere && kind.by_wildcard,
                namespace_selector: Some(selector(vec![by_name("In", &scope.wildcard_namespaces)])),
            });
        }
        if let Some(requirements) = &scope.selector {
            let mut excluded: Vec<&str> = scope.namespaces.iter().map(String::as_str).collect();
            if webhook == Webhook::Validate {
                excluded.push(SYSTEM_NAMESPACE);
            } else {
                excluded.extend(self.reserved_namespaces());
            }
            let mut expressions = vec![by_name("NotIn", excluded)];
            expressions.extend(requirements.iter().map(expression));
            partitions.push(Partition {
                name: "all-namespaces",
                is_namespaced: true,
                covers: |kind| kind.everywhere,
                namespace_selector: Some(selector(expressions)),
            });
        }
        partitions.push(Partition {
            name: "cluster-scoped",
            is_namespaced: false,
            covers: |kind| kind.everywhere,
            namespace_selector: None,
        });
        partitions
    }

    fn for_objects(
        &self,
        webhook: Webhook,
        operations: &[&str],
        timeout: Duration,
    ) -> Vec<ValidatingWebhook> {
        let mut webhooks = Vec::new();
        for partition in self.partitions(webhook) {
            let rule_scope = if partition.is_namespaced {
                "Namespaced"
            } else {
                "Cluster"
            };
            let mut rules = Vec::new();
            for kind in self.scope.kinds.values() {
                // A kind that is not served yet may turn out to have either scope.
                let has_scope = kind
                    .namespaced
                    .is_none_or(|is| is == partition.is_namespaced);
                if has_scope && (partition.covers)(kind) {
                    let resources = resources(webhook, kind);
                    rules.push(rule(
                        &kind.kind.group,
                        &kind.version,
                        &resources,
                        operations,
                        rule_scope,
                    ));
                }
            }
            if !rules.is_empty() {
                webhooks.push(ValidatingWebhook {
                    rules: Some(rules),
                    namespace_selector: partition.namespace_selector,
                    match_conditions: Some(self.conditions(webhook)),
                    ..self.webhook(partition.name, webhook, timeout)
                });
            }
        }
        webhooks
    }

    fn kinds_in_use(&self) -> impl Iterator<Item = &ScopedKind> {
        self.scope
            .kinds
            .values()
            .chain(self.scope.left_over.values())
    }

    /// A new CRD can widen a wildcard, and deleting one deletes its resources. So CRDs are reviewed
    /// even where no policy selects them.
    fn for_crds(&self) -> Option<ValidatingWebhook> {
        let has_wildcard = self.scope.has_wildcard;
        let is_needed = has_wildcard || self.kinds_in_use().any(|kind| kind.kind.is_custom());
        let mut kinds = self.scope.kinds.values();
        let is_covered = kinds.any(|kind| kind.kind.is_crd() && kind.everywhere);
        if !is_needed || is_covered {
            return None;
        }
        let operations: &[&str] = if has_wildcard {
            &["CREATE", "DELETE"]
        } else {
            &["DELETE"]
        };
        let crds = ["customresourcedefinitions"];
        Some(ValidatingWebhook {
            rules: Some(vec![rule(
                "apiextensions.k8s.io",
                "v1",
                &crds,
                operations,
                "Cluster",
            )]),
            match_conditions: Some(self.conditions(Webhook::Validate)),
            ..self.webhook("crds", Webhook::Validate, self.timeout)
        })
    }

    /// Matches only one write: the garbage collector removing its finalizer from an object that
    /// still has Lockstep's. That delete waits for Lockstep anyway, so failing closed delays
    /// nothing.
    fn for_cascade(&self) -> Option<ValidatingWebhook> {
        let rules: Vec<_> = self
            .kinds_in_use()
            .filter(|kind| kind.namespaced.is_some())
            .map(|kind| {
                rule(
                    &kind.kind.group,
                    &kind.version,
                    &[&kind.plural],
                    &["UPDATE"],
                    "*",
                )
            })
            .collect();
        if rules.is_empty() {
            return None;
        }
        let expression = format!(
            "has(oldObject.metadata.deletionTimestamp) && has(oldObject.metadata.finalizers) \
             && has(object.metadata.finalizers) && '{}' in object.metadata.finalizers \
             && {}.exists(name, name in oldObject.metadata.finalizers \
             && !(name in object.metadata.finalizers))",
            marks::FINALIZER,
            json!(Cascade::FINALIZERS.map(|(name, _)| name)),
        );
        Some(ValidatingWebhook {
            rules: Some(rules),
            namespace_selector: Some(selector(vec![by_name("NotIn", self.reserved_namespaces())])),
            match_conditions: Some(vec![condition("ends-a-cascade", expression)]),
            ..self.webhook("cascade", Webhook::Cascade, MUTATE_TIMEOUT)
        })
    }
}

/// A kind's resource, and those of its subresources that change what members get.
fn resources(webhook: Webhook, kind: &ScopedKind) -> Vec<String> {
    let subresources: &[&str] = match webhook {
        Webhook::Validate if kind.kind.is("", "Pod") => &["resize", "ephemeralcontainers"],
        Webhook::Validate => &["scale"],
        _ => &[],
    };
    let mut resources = vec![kind.plural.clone()];
    for subresource in subresources {
        resources.push(format!("{}/{subresource}", kind.plural));
    }
    resources
}

/// The two types have the same fields, except that a mutating webhook can be invoked again.
fn into_mutating(webhook: ValidatingWebhook) -> MutatingWebhook {
    MutatingWebhook {
        admission_review_versions: webhook.admission_review_versions,
        client_config: webhook.client_config,
        failure_policy: webhook.failure_policy,
        match_conditions: webhook.match_conditions,
        match_policy: webhook.match_policy,
        name: webhook.name,
        namespace_selector: webhook.namespace_selector,
        object_selector: webhook.object_selector,
        reinvocation_policy: None,
        rules: webhook.rules,
        side_effects: webhook.side_effects,
        timeout_seconds: webhook.timeout_seconds,
    }
}

fn strings(items: impl IntoIterator<Item: ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn condition(name: &str, expression: String) -> MatchCondition {
    MatchCondition {
        name: name.into(),
        expression,
    }
}

fn selector(expressions: Vec<LabelSelectorRequirement>) -> LabelSelector {
    LabelSelector {
        match_expressions: Some(expressions),
        match_labels: None,
    }
}

fn by_name(
    operator: &str,
    namespaces: impl IntoIterator<Item: ToString>,
) -> LabelSelectorRequirement {
    LabelSelectorRequirement {
        key: NAMESPACE_LABEL.into(),
        operator: operator.into(),
        values: Some(strings(namespaces)),
    }
}

fn expression(requirement: &Requirement) -> LabelSelectorRequirement {
    let Requirement {
        key,
        operator,
        values,
    } = requirement;
    LabelSelectorRequirement {
        key: key.clone(),
        operator: json!(operator).as_str().unwrap_or_default().into(),
        // The API server drops an empty list, which would then look like a difference to repair.
        values: if values.is_empty() {
            None
        } else {
            Some(values.clone())
        },
    }
}

fn rule(
    group: &str,
    version: &str,
    resources: &[impl std::fmt::Display],
    operations: &[&str],
    scope: &str,
) -> RuleWithOperations {
    RuleWithOperations {
        api_groups: Some(vec![group.into()]),
        api_versions: Some(vec![version.into()]),
        resources: Some(strings(resources)),
        operations: Some(strings(operations)),
        scope: Some(scope.into()),
    }
}
