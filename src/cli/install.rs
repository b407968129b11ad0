//! `lockstep install`: sets a hub up, or brings its installation up to date in place.

mod choices;
pub(super) mod objects;
mod wait;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
        apps::v1::Deployment,
        core::v1::{ConfigMap, Namespace, Secret, Service, ServiceAccount},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use self::choices::{Choices, Installed};
use super::{args, hub::HubArgs, kubeconfig::Connection};
use crate::{
    api::{APP_LABEL, GroupKind, HubConfig, Resource, SERVER, json::Object, marks},
    client::{Call, Client},
    demo::write_private,
    fleet_api,
};

const TOKEN_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
pub struct Install {
    #[command(flatten)]
    choices: Choices,
    /// Write a kubeconfig for `lockstep serve`, with a token of its ServiceAccount that lasts a year
    #[arg(long, value_name = "FILE", conflicts_with_all = ["image", "dry_run"])]
    server_kubeconfig: Option<PathBuf>,
    /// Print the objects, and apply nothing
    #[arg(long, value_name = "FROM", num_args = 0..=1, require_equals = true, default_missing_value = "flags")]
    dry_run: Option<DryRun>,
    /// The form of a dry run's output [default: yaml]
    #[arg(short, long, value_name = "FORMAT", requires = "dry_run")]
    output: Option<Format>,
    /// How long to wait for the server's Pods. 0s does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = args::pause)]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DryRun {
    /// From the flags alone, with no hub. This is the default
    Flags,
    /// With the settings that the hub has stored, as an upgrade would apply them
    Hub,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

impl Install {
    pub async fn run(self, hub: &HubArgs) -> Result<()> {
        match self.dry_run {
            Some(DryRun::Flags) => self.print(&Installed::default()),
            Some(DryRun::Hub) => self.print(&Installed::read(&hub.connect().await?).await?),
            None => self.install(&hub.connect().await?).await,
        }
    }

    fn print(&self, installed: &Installed) -> Result<()> {
        let (config, workload) = self.choices.over(installed)?;
        let objects = objects::all(&config, workload.as_ref())?;
        if let Some(Format::Json) = self.output {
            say!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects}));
            return Ok(());
        }
        for object in &objects {
            say!("---\n{}", serde_saphyr::to_string(object)?.trim_end());
        }
        Ok(())
    }

    async fn install(&self, hub: &Connection) -> Result<()> {
        let (client, installed) = (&hub.client, Installed::read(hub).await?);
        let (config, workload) = self.choices.over(&installed)?;
        let objects = objects::all(&config, workload.as_ref())?;
        let before = installed.settings.at("/data/external").as_str();
        let moved = before.filter(|before| *before != config.external.as_deref().unwrap_or(""));

        wait::earlier_namespace(client).await?;
        if moved.is_some() {
            // Until the server answers in its new place, this would keep every namespace from being deleted.
            client.find(fleet_api::api_service().delete(json!({}))).await.context("cannot remove the APIService")?;
        }
        if workload.is_none() {
            remove_workload(client).await?;
        }
        for object in &objects {
            if apply(client, object).await?.annotation(marks::UNINSTALLING).is_some() {
                let resume = address(object)?.merge(&json!({"metadata": {"annotations": {marks::UNINSTALLING: null}}}));
                client.send(resume).await.context("cannot call off an earlier uninstall")?;
            }
        }
        for crd in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            wait::established(client, crd).await?;
        }
        let (url, data) = (&hub.config.cluster_url, config.to_data());
        say!("Installed on {url}: a {} hub with the id {}.", data.text("/mode"), config.id);
        if let Some(before) = moved.filter(|before| !before.is_empty()) {
            say!("A server that ran at {before} has exited. See that nothing starts it there again.");
        }

        let kubeconfig = self.write_kubeconfig(hub).await?;
        match &config.external {
            Some(external) => say_how_to_serve(external, kubeconfig),
            None => self.await_server(client, &config).await?,
        }
        if installed.settings.is_null() {
            say!("\nThen add each member:\n  lockstep join NAME --member-kubeconfig FILE");
        }
        Ok(())
    }

    /// Returns its path, as a word of a command.
    async fn write_kubeconfig(&self, hub: &Connection) -> Result<Option<String>> {
        let Some(path) = &self.server_kubeconfig else { return Ok(None) };
        let credential = hub.credential(SERVER, TOKEN_LIFETIME).await?;
        write_private(path, &credential.kubeconfig)?;
        say!("Wrote {}. Its token lasts until {}, and the server renews it there.", path.display(), credential.expires);
        Ok(Some(args::shell_word(path)))
    }

    async fn await_server(&self, client: &Client, config: &HubConfig) -> Result<()> {
        if !self.timeout.is_zero() {
            say!("Waiting for the server's Pods.");
            say!("Ready replicas: {}.", wait::rollout(client, self.timeout).await?);
        }
        if let Some(address) = &config.agent_address {
            say!(
                "\nAgents dial {address}, which must lead to port 8444 of every Pod: docs/agent.md has a Service for that."
            );
        }
        Ok(())
    }
}

fn say_how_to_serve(external: &str, kubeconfig: Option<String>) {
    let file = kubeconfig.unwrap_or_else(|| {
        say!("\nGet a kubeconfig for the server's own ServiceAccount:");
        say!("  lockstep install --server-kubeconfig lockstep.kubeconfig");
        "lockstep.kubeconfig".into()
    });
    let port = external.rsplit(':').next().unwrap_or_default();
    say!("\nRun the server where the hub reaches it as {external}:");
    say!("  lockstep serve --kubeconfig {file} --listen 0.0.0.0:{port} --metrics-listen 127.0.0.1:9090");
}

/// Takes away what ran the server in the hub. A Service that leads to an external server has no such label, and stays.
async fn remove_workload(client: &Client) -> Result<()> {
    for object in objects::server()?.iter().rev() {
        let removed = async {
            if let Some(live) = client.find(address(object)?).await?.filter(|it| it.labels().contains_key(APP_LABEL)) {
                client.find(address(object)?.delete(json!({"uid": live.uid()}))).await?;
            }
            anyhow::Ok(())
        };
        removed.await.with_context(|| format!("cannot remove {} {}", object.text("/kind"), object.name()))?;
    }
    Ok(())
}

pub(super) fn address(object: &Value) -> Result<Call> {
    let known = [
        Resource::of::<Namespace>(),
        Resource::of::<ConfigMap>(),
        Resource::of::<Secret>(),
        Resource::of::<CustomResourceDefinition>(),
        Resource::of::<ValidatingAdmissionPolicy>(),
        Resource::of::<ValidatingAdmissionPolicyBinding>(),
        Resource::of::<ServiceAccount>(),
        Resource::of::<ClusterRole>(),
        Resource::of::<ClusterRoleBinding>(),
        Resource::of::<Role>(),
        Resource::of::<RoleBinding>(),
        Resource::of::<Service>(),
        Resource::of::<NetworkPolicy>(),
        Resource::of::<PodDisruptionBudget>(),
        Resource::of::<Deployment>(),
    ];
    let resource = known.iter().find(|resource| resource.kind == GroupKind::of(object));
    Ok(Call::object(resource.context("not a kind that is installed")?, object.namespace(), object.name()))
}

/// Applies one of the objects that set a hub or a member up.
pub async fn apply(client: &Client, object: &Value) -> Result<Value> {
    let applied = client.json(address(object)?.apply(object)).await;
    applied.with_context(|| format!("cannot apply {} {}", object.text("/kind"), object.name()))
}
