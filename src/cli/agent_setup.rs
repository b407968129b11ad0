//! What `join --agent` puts on a member: the agent's settings and, given an image, its Deployment.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration, apps::v1::Deployment, core::v1::Secret,
};
use ring::rand::SystemRandom;
use serde_json::{Value, json};

use super::account::{Account, owned_by};
use crate::{
    agent::Settings,
    api::{HubConfig, Resource, SYSTEM_NAMESPACE, json::Object},
    client::{Call, Client},
};

/// Settings with a new credential.
pub async fn settings(hub: &Client, config: &HubConfig, member: &str) -> Result<Settings> {
    let address = config.agent_address.clone().context(
        "this hub takes no agents: run `lockstep install --agent-address HOST:PORT`, and restart the server",
    )?;
    // Wherever the server's certificate comes from, the hub is told there whom to trust.
    let registered = hub.find(Call::object(&Resource::of::<ValidatingWebhookConfiguration>(), None, "lockstep")).await;
    let registered = registered.context("cannot read the server's CA")?.unwrap_or_default();
    let trust = BASE64_STANDARD.decode(registered.text("/webhooks/0/clientConfig/caBundle")).ok();
    let trust = trust.and_then(|pem| String::from_utf8(pem).ok()).filter(|pem| !pem.is_empty());
    let trust = trust.context("the hub does not know the server's CA yet: start `lockstep serve`")?;
    let random = ring::rand::generate::<[u8; 32]>(&SystemRandom::new()).ok().context("no randomness")?;
    Ok(Settings { address, member: member.into(), credential: hex::encode(random.expose()), trust })
}

/// Leaves the member with these settings and an agent of this image, or without. `owner` is the account's ClusterRole.
pub async fn put(
    member: &Client,
    account: &Account,
    owner: &Value,
    settings: Option<&Settings>,
    image: Option<&str>,
) -> Result<()> {
    let secret = settings.map(|settings| {
        let metadata = json!({"name": account.name, "ownerReferences": owned_by(owner)});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": settings.to_data()})
    });
    let name = account.name.replacen("-hub-", "-agent-", 1);
    let deployment = image.map(|image| deployment(&name, account, owner, image));
    for (resource, name, object) in
        [(Resource::of::<Secret>(), &account.name, secret), (Resource::of::<Deployment>(), &name, deployment)]
    {
        let address = Call::object(&resource, Some(SYSTEM_NAMESPACE), name);
        let done = match object {
            Some(object) => member.send(address.apply(&object)).await.map(|reply| reply.warnings),
            None => member.find(address.delete(json!({}))).await.map(|_| Vec::new()),
        };
        let warnings =
            done.with_context(|| format!("cannot write {} {SYSTEM_NAMESPACE}/{name}", resource.kind.kind))?;
        warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    }
    Ok(())
}

/// It meets the restricted Pod Security profile. Of the two Pods either is enough, so a node can be drained.
fn deployment(name: &str, account: &Account, owner: &Value, image: &str) -> Value {
    let labels = json!({"app.kubernetes.io/name": "lockstep-agent", "app.kubernetes.io/instance": name});
    let container = json!({
        "name": "agent", "image": image, "args": ["agent"],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    let pod = json!({
        "serviceAccountName": account.name,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [{
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels},
        }],
        "containers": [container],
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": name, "labels": labels, "ownerReferences": owned_by(owner)},
        "spec": {
            "replicas": 2, "minReadySeconds": 10, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}
