//! Whether the hub calls the server: for the webhooks, for what the policies select, and for the fleet API.

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use serde_json::{Value, json};

use super::{
    Findings, Patient,
    report::{Finding, State},
};
use crate::{
    api::{self, FederatedType, LabelSelector, Labels, Resource, fleet::Family, json::Object, text},
    cli::hub::webhook_failure,
    client::{ApiError, Call, Catalog, Source},
    hub::{CONFIGURATION, Registration},
    plan::{Rule, RuleKind},
};

/// A probe has 2 s, which a busy hub may miss once.
const PROBES: usize = 3;

impl Patient<'_> {
    /// Those of the two configurations that exist.
    pub(super) async fn webhooks(&self) -> Result<Vec<Value>, ApiError> {
        let validating = self.find::<ValidatingWebhookConfiguration>(CONFIGURATION).await?;
        Ok(validating.into_iter().chain(self.find::<MutatingWebhookConfiguration>(CONFIGURATION).await?).collect())
    }

    /// What still has the hub call a server that cannot run.
    pub(super) async fn leftovers(&self) -> Findings {
        let left = self.webhooks().await?.into_iter().chain(self.api_service().await?);
        let finding = |object: Value| {
            let (kind, name) = (object.text("/kind"), object.name());
            State::Warning
                .because(format!("{kind} {name} is still there, and the hub goes on calling the server"))
                .fix("Delete it, unless the server is to run again.")
                .run(format!("kubectl delete {} {name}", kind.to_lowercase()))
        };
        Ok(left.map(finding).collect())
    }

    pub(super) async fn calls(&self, webhooks: &[Value]) -> Findings {
        if webhooks.len() < 2 {
            let absent = "a webhook configuration is missing, so writes pass with no member asked; the leader makes it";
            return Ok(vec![self.revive(State::Failed.because(absent))]);
        }
        for _ in 0..PROBES {
            if Registration::probe(self.client, 0, std::time::Duration::from_secs(10)).await? {
                return Ok(vec![State::Ok.because("the hub calls the mutating and the validating webhooks")]);
            }
        }
        // The hub says why only of a webhook that fails closed.
        let own = json!({
            "apiVersion": Resource::of::<FederatedType>().api_version(), "kind": "FederatedType",
            "metadata": {"generateName": "doctor-"}, "spec": {"group": "example.com", "kind": "Probe"},
        });
        let asked =
            self.client.send(Call::collection(&Resource::of::<FederatedType>(), None).create(&own).dry_run(true)).await;
        let cause = asked.as_ref().err().and_then(webhook_failure);
        let failed = State::Failed.because(format!(
            "the hub gets no answer from the webhooks, so writes pass with no member asked{}",
            cause.map(|cause| format!(": {cause}")).unwrap_or_default()
        ));
        let says = |words: &[&str]| cause.is_some_and(|cause| words.iter().any(|word| cause.contains(word)));
        Ok(vec![if says(&["x509", "tls:", "root certificates"]) {
            failed.fix(
                "The hub does not accept the certificate at that address. See the certificates below, and check that \
                 nothing in between ends TLS. A running server registers its CA again by itself.",
            )
        } else if says(&["deadline", "timeout", "no such host", "no route"]) {
            failed.fix(
                "Check the address, and that firewalls and network policies let the hub's API server through to it.",
            )
        } else if says(&["credentials", "certificate"]) {
            failed.fix("The server wants a client certificate. Check the hub's admission configuration against --review-client-ca.")
        } else {
            self.revive(failed)
        }])
    }

    pub(super) async fn coverage(&self, webhooks: &[Value]) -> Findings {
        let catalog = Catalog::discover(self.client, &Catalog::default()).await?;
        let (mut count, mut uncovered, mut idle) = (0, Vec::new(), Vec::new());
        for kind in [RuleKind::PropagationPolicy, RuleKind::ClusterPropagationPolicy] {
            for stored in self.client.list(&Source::all(kind.resource())).await? {
                let rule = Rule::read(kind, &stored);
                let namespace = rule.id.namespace.as_deref();
                let name = namespace.map_or(rule.id.to_string(), |namespace| format!("{} in {namespace}", rule.id));
                count += 1;
                if let Some(ready) = stored.condition("Ready").filter(|ready| ready["status"] == "False") {
                    idle.push(format!("{name} ({})", ready.text("/message")));
                }
                for kind in rule.selection().iter().flat_map(|selection| selection.kinds()) {
                    let Some(served) = catalog.versions(kind).iter().find(|served| served.stored) else { continue };
                    let applies = served.resource.namespaced || namespace.is_none();
                    if applies && webhooks.iter().filter(|it| covers(it, &served.resource, namespace)).count() < 2 {
                        uncovered.push(format!("{kind} of {name}"));
                    }
                }
            }
        }
        let mut findings = vec![match uncovered.is_empty() {
            true => State::Ok.because(format!("the webhooks cover what the policies select (policies: {count})")),
            false => self.revive(State::Failed.because(format!(
                "the webhooks do not cover {}; the leader widens them, unless another tool writes them too",
                text::some_of(uncovered)
            ))),
        }];
        findings.extend((!idle.is_empty()).then(|| {
            let idle = State::Warning.because(format!("these policies are not Ready: {}", text::some_of(idle)));
            idle.fix("Correct each, or install the kind that it names.")
        }));
        Ok(findings)
    }

    pub(super) async fn fleet_api(&self) -> Findings {
        let Some(service) = self.api_service().await? else {
            return Ok(vec![State::Ok.because("the fleet API is not registered, as with --fleet-api=false")]);
        };
        let answer = match self.client.json(Call::group_version(&Family::Cluster.resource(false))).await {
            Err(error) if error.is(403) => return Err(error),
            Err(error) => return Ok(vec![unavailable(&service, &error)]),
            Ok(answer) => answer,
        };
        let (server, own) = (answer.text("/serverVersion"), env!("CARGO_PKG_VERSION"));
        Ok(vec![match server == own {
            true => State::Ok.because(format!("the fleet API answers, at version {server}")),
            false => State::Warning
                .because(format!("the server is of version {server}, and this program of {own}"))
                .fix("Use the server's version, since CRDs and rights are checked against this program's."),
        }])
    }
}

fn unavailable(service: &Value, error: &ApiError) -> Finding {
    let condition = service.condition("Available").filter(|available| available["status"] != "True");
    let why = condition.map_or(error.to_string(), |condition| condition.text("/message").into());
    State::Failed
        .because(format!("the fleet API does not answer, so no namespace on the hub finishes deleting: {why}"))
        .fix(
            "Let the hub reach the server. Until it does, this frees the namespaces; a running server registers again.",
        )
        .run(format!("kubectl delete apiservice {}", service.name()))
}

/// Whether a configuration has writes of this resource reviewed: in a policy's namespace, or for a cluster policy.
fn covers(configuration: &Value, resource: &Resource, namespace: Option<&str>) -> bool {
    let has = |list: &[Value], word: &str| list.iter().any(|entry| entry == word || entry == "*");
    let fits = |rule: &Value| {
        has(rule.list("/apiGroups"), &resource.kind.group)
            && has(rule.list("/resources"), &resource.plural)
            && ["CREATE", "UPDATE"].iter().all(|operation| has(rule.list("/operations"), operation))
    };
    configuration.list("/webhooks").iter().any(|hook| {
        let within = match (hook.text("/name").split('.').next(), namespace) {
            (Some("namespaces" | "all-namespaces"), Some(name)) => {
                let labels = Labels::from([("kubernetes.io/metadata.name".into(), name.into())]);
                api::parse::<LabelSelector>(&hook["namespaceSelector"]).is_ok_and(|selector| selector.matches(&labels))
            }
            (Some("all-namespaces" | "cluster-scoped"), None) => true,
            _ => false,
        };
        within && hook.list("/rules").iter().any(fits)
    })
}
