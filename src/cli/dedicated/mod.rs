//! `lockstep hub`: a dedicated hub that runs in a namespace of the current cluster, its host.

mod backup;
mod choices;
mod create;
mod delete;
mod in_pod;
mod kubeconfig;
mod operator;
mod preflight;
mod progress;
mod restore;
mod transfer;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{args, doctor, fleet::output::Output, hub::HubArgs};
use crate::{
    api::json::ValueExt,
    host::{HubNamespace, HubState, Settings},
};

const NEEDS_HOST: &str =
    "`lockstep hub` commands need the host's kubeconfig, and not the hub's own";

#[derive(clap::Subcommand)]
pub enum HubCommand {
    /// Run a hub in a namespace of the current cluster, or change or upgrade one
    Create(Box<create::Create>),
    /// Check a hub's parts on its host. This works while the hub is down
    Status {
        #[command(flatten)]
        hub: HubName,
        #[command(flatten)]
        output: Output,
    },
    /// Print a kubeconfig for a hub, with a certificate that soon expires
    Kubeconfig(kubeconfig::IssueKubeconfig),
    /// Save a snapshot of a hub's etcd, with the keys that are needed to read it
    Backup(backup::SaveBackup),
    /// Bring a hub back to a backup, on this host or another
    Restore(Box<restore::Restore>),
    /// Stop a hub, and leave every copy running
    Delete(delete::Delete),
    /// What a hub's own Pods run
    #[command(subcommand, hide = true)]
    InPod(in_pod::InPod),
}

#[derive(clap::Args)]
pub struct HubName {
    /// The hub's name, which is also its namespace on the host
    #[arg(value_parser = args::namespace)]
    name: String,
}

impl HubCommand {
    pub async fn run(self, host: &HubArgs) -> Result<()> {
        match self {
            Self::Create(command) => command.run(host).await,
            Self::Status { hub, output } => {
                let hub = hub.connect(host).await?;
                existing_settings(&hub).await?;
                doctor::print_host_report(&hub.name, hub.status().await?.as_ref(), &output)
            }
            Self::Kubeconfig(command) => command.run(host).await,
            Self::Backup(command) => command.run(host).await,
            Self::Restore(command) => command.run(host).await,
            Self::Delete(command) => command.run(host).await,
            Self::InPod(command) => command.run(host).await,
        }
    }
}

impl HubName {
    async fn connect(&self, host: &HubArgs) -> Result<HubNamespace> {
        Ok(HubNamespace {
            client: host.connect().await?.client,
            name: self.name.clone(),
        })
    }
}

fn no_such_hub(hub: &HubNamespace) -> String {
    format!("this cluster has no hub named {}: {NEEDS_HOST}", hub.name)
}

async fn existing_state(hub: &HubNamespace) -> Result<HubState> {
    hub.state().await?.with_context(|| no_such_hub(hub))
}

async fn existing_settings(hub: &HubNamespace) -> Result<Settings> {
    let stored = hub.settings().await?.with_context(|| no_such_hub(hub))?;
    Settings::parse(settings_json(&stored))
}

/// The settings of the hub, or those that it had when it was stopped.
async fn last_settings(hub: &HubNamespace) -> Result<Option<Settings>> {
    let stored = match hub.settings().await? {
        None => hub.kept_settings().await?,
        stored => stored,
    };
    let parse = |stored| Settings::parse(settings_json(&stored));
    stored.map(parse).transpose()
}

fn settings_json(config_map: &Value) -> &str {
    config_map["data"]["settings.json"].text("")
}

/// The Helm release that these settings belong to.
fn helm_release(config_map: &Value) -> Option<&str> {
    config_map.annotation("meta.helm.sh/release-name")
}
