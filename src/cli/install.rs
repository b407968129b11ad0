//! `lockstep install`: what a hub needs before the server can run.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, Namespace, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use super::{
    args,
    hub::{self, HubArgs},
    kubeconfig::Connection,
};
use crate::{
    api::{self, GroupKind, HUB_CONFIG, HubConfig, HubMode, Resource, SYSTEM_NAMESPACE, json::Object},
    client::{Call, Client},
    demo::write_private,
};

const RBAC: &str = include_str!("../../manifests/rbac.yaml");
const ACCOUNT: &str = "lockstep";
const TOKEN_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
const ESTABLISH_WITHIN: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Install {
    /// Where the hub's API server reaches `lockstep serve`, which runs outside the hub. Needed the first time
    #[arg(long, value_name = "HOST:PORT", value_parser = args::host_and_port)]
    external: Option<String>,
    /// Where the agents of private members reach the server [default: as installed, or no agents]
    #[arg(long, value_name = "HOST:PORT", value_parser = args::host_and_port)]
    agent_address: Option<String>,
    /// Whether the hub runs workloads itself [default: as installed, or shared]
    #[arg(long, value_name = "MODE")]
    hub_mode: Option<HubMode>,
    /// What marks this hub's copies on members. It never changes [default: the uid of kube-system]
    #[arg(long, value_name = "ID", value_parser = args::hub_id)]
    hub_id: Option<String>,
    /// Write a kubeconfig for `lockstep serve`, with a token of its ServiceAccount that lasts a year
    #[arg(long, value_name = "FILE")]
    server_kubeconfig: Option<PathBuf>,
}

impl Install {
    pub async fn run(self, hub: &HubArgs) -> Result<()> {
        let hub = hub.connect().await?;
        let config = self.settings(&hub).await?;
        let external = config.external.as_deref().context("--external HOST:PORT is required")?;

        apply(&hub.client, &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE}}))
            .await?;
        let metadata = json!({"name": HUB_CONFIG, "namespace": SYSTEM_NAMESPACE});
        let stored = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": config.to_data()});
        let (crds, rbac) = (api::crds(), serde_saphyr::from_multiple::<Value>(RBAC)?);
        for object in crds.iter().chain(&rbac).chain([&stored]) {
            apply(&hub.client, object).await?;
        }
        for crd in &crds {
            established(&hub.client, crd).await?;
        }
        say!("Installed on {}: a {} hub with the id {}.", hub.config.cluster_url, stored.text("/data/mode"), config.id);

        let port = external.rsplit(':').next().unwrap_or_default();
        let file = match &self.server_kubeconfig {
            Some(path) => {
                let credential = hub.credential(ACCOUNT, TOKEN_LIFETIME).await?;
                write_private(path, &credential.kubeconfig)?;
                say!(
                    "Wrote {}. Its token expires at {}: install again to renew it.",
                    path.display(),
                    credential.expires
                );
                args::shell_word(path)
            }
            None => {
                say!("\nGet a kubeconfig for the server's own ServiceAccount:");
                say!("  lockstep install --server-kubeconfig lockstep.kubeconfig");
                "lockstep.kubeconfig".into()
            }
        };
        say!("\nRun the server where the hub reaches it as {external}:");
        say!("  lockstep serve --kubeconfig {file} --listen 0.0.0.0:{port} --metrics-listen 127.0.0.1:9090");
        say!("\nThen add each member:\n  lockstep join NAME --member-kubeconfig FILE");
        Ok(())
    }

    /// The stored settings, with those that were given laid over them.
    async fn settings(&self, hub: &Connection) -> Result<HubConfig> {
        let stored = hub::stored_config(hub).await?.unwrap_or_default();
        let id = match (stored.text("/data/id"), &self.hub_id) {
            ("", None) => hub.cluster_id().await?,
            ("", Some(given)) => given.clone(),
            (id, given) => {
                ensure!(
                    given.as_ref().is_none_or(|given| given == id),
                    "this hub's id is {id}, and cannot change: its copies on members are marked with it"
                );
                id.into()
            }
        };
        // A setting that is given is not read, so that it can replace a stored one that is broken.
        let mode = if self.hub_mode.is_some() { &Value::Null } else { stored.at("/data/mode") };
        let external = self.external.as_deref().unwrap_or(stored.text("/data/external"));
        let agents = self.agent_address.as_deref().unwrap_or(stored.text("/data/agentAddress"));
        let config =
            HubConfig::from_data(&json!({"id": id, "mode": mode, "external": external, "agentAddress": agents}))
                .map_err(|problem| anyhow!("{SYSTEM_NAMESPACE}/{HUB_CONFIG}: {problem}"))?;
        Ok(HubConfig { mode: self.hub_mode.unwrap_or(config.mode), ..config })
    }
}

fn address(object: &Value) -> Result<Call> {
    let known = [
        Resource::of::<Namespace>(),
        Resource::of::<ConfigMap>(),
        Resource::of::<CustomResourceDefinition>(),
        Resource::of::<ServiceAccount>(),
        Resource::of::<ClusterRole>(),
        Resource::of::<ClusterRoleBinding>(),
        Resource::of::<Role>(),
        Resource::of::<RoleBinding>(),
    ];
    let resource = known.iter().find(|resource| resource.kind == GroupKind::of(object));
    Ok(Call::object(resource.context("not a kind that is installed")?, object.namespace(), object.name()))
}

/// Applies one of the objects that set a hub or a member up.
pub async fn apply(client: &Client, object: &Value) -> Result<Value> {
    let applied = client.json(address(object)?.apply(object)).await;
    applied.with_context(|| format!("cannot apply {} {}", object.text("/kind"), object.name()))
}

async fn established(client: &Client, crd: &Value) -> Result<()> {
    let deadline = Instant::now() + ESTABLISH_WITHIN;
    loop {
        let live = client.json(address(crd)?).await.with_context(|| format!("cannot read the CRD {}", crd.name()))?;
        if live.is_true("Established") {
            return Ok(());
        }
        let why = live.condition("NamesAccepted").map_or("", |condition| condition.text("/message"));
        ensure!(Instant::now() < deadline, "the CRD {} was not established in {ESTABLISH_WITHIN:?}: {why}", crd.name());
        tokio::time::sleep(hub::POLL).await;
    }
}
