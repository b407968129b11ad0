//! What `install` waits for.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Pod},
};
use serde_json::Value;

use super::address;
use crate::{
    api::{APP_LABEL, Resource, SERVER, SYSTEM_NAMESPACE, json::Object},
    cli::hub::POLL,
    client::{Call, Client, Source},
};

const PATIENCE: Duration = Duration::from_secs(60);

/// An uninstall returns before its namespace is gone.
pub async fn earlier_namespace(client: &Client) -> Result<()> {
    let (deadline, namespace) =
        (Instant::now() + PATIENCE, Call::object(&Resource::of::<Namespace>(), None, SYSTEM_NAMESPACE));
    while client.find(namespace.clone()).await.context("cannot read the namespace")?.is_some_and(|it| it.is_deleting())
    {
        ensure!(
            Instant::now() < deadline,
            "the namespace {SYSTEM_NAMESPACE} is still being deleted: `kubectl describe namespace {SYSTEM_NAMESPACE}` says why"
        );
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

pub async fn established(client: &Client, crd: &Value) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let live = client.json(address(crd)?).await.with_context(|| format!("cannot read the CRD {}", crd.name()))?;
        if live.is_true("Established") {
            return Ok(());
        }
        let why = live.condition("NamesAccepted").map_or("", |condition| condition.text("/message"));
        ensure!(Instant::now() < deadline, "the CRD {} was not established in {PATIENCE:?}: {why}", crd.name());
        tokio::time::sleep(POLL).await;
    }
}

/// Waits until every replica is of the latest template, and ready. Returns their number.
pub async fn rollout(client: &Client, timeout: Duration) -> Result<i64> {
    let deadline = Instant::now() + timeout;
    loop {
        let live = client.json(Call::object(&Resource::of::<Deployment>(), Some(SYSTEM_NAMESPACE), SERVER)).await;
        let live = live.context("cannot read the server's Deployment")?;
        let (wanted, status) = (live.int("/spec/replicas"), &live["status"]);
        let counts = ["/replicas", "/updatedReplicas", "/availableReplicas"].map(|count| status.int(count));
        if status.int("/observedGeneration") >= live.int("/metadata/generation") && counts == [wanted; 3] {
            return Ok(wanted);
        }
        if Instant::now() >= deadline {
            bail!(
                "everything is applied, but the server is not ready after {timeout:?}:\n  {}\n\
                 Its log: kubectl --namespace {SYSTEM_NAMESPACE} logs --selector {APP_LABEL}={SERVER}",
                troubles(client, &live).await.join("\n  ")
            );
        }
        tokio::time::sleep(POLL * 5).await;
    }
}

async fn troubles(client: &Client, deployment: &Value) -> Vec<String> {
    let pods = Source::all(Resource::of::<Pod>()).within(Some(SYSTEM_NAMESPACE));
    let pods = client.list(&pods.labelled(format!("{APP_LABEL}={SERVER}"))).await.unwrap_or_default();
    let words = |state: &Value| format!("{} {}", state.text("/reason"), state.text("/message")).trim().to_owned();
    let mut lines = Vec::from_iter(deployment.condition("ReplicaFailure").map(words));
    for pod in pods.iter().filter(|pod| !pod.is_true("Ready")) {
        let waiting = Some(pod.at("/status/containerStatuses/0/state/waiting"));
        let why = [waiting, pod.condition("PodScheduled")].into_iter().flatten().map(words).find(|it| !it.is_empty());
        lines.push(format!("Pod {}: {}", pod.name(), why.as_deref().unwrap_or("not ready")));
    }
    if pods.is_empty() && lines.is_empty() {
        lines.push("the hub has made no Pod. If it runs none, it is a dedicated hub and needs --external".into());
    }
    lines
}
