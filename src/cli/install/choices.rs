//! The flags that describe an installation, laid over what is installed.

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ServiceAccount};
use serde_json::{Value, json};

use super::objects::Workload;
use crate::{
    api::{HUB_CONFIG, HubConfig, HubMode, Resource, SERVER, SYSTEM_NAMESPACE, json::Object, marks},
    cli::{args, hub, kubeconfig::Connection, serve},
    client::Call,
    hub::Obstacle,
};

#[derive(clap::Args)]
pub struct Choices {
    /// Run the server in the hub, from this image. None is published: build the Dockerfile [default: as installed]
    #[arg(long, value_name = "IMAGE", value_parser = image, conflicts_with = "external")]
    image: Option<String>,
    /// How many Pods run the server [default: as installed, or 2]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100))]
    replicas: Option<u32>,
    /// A flag for those Pods' `lockstep serve`, as in --server-flag=--member-timeout=5s. May be given more than once;
    /// an empty one stands for none [default: as installed]
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    server_flag: Option<Vec<String>>,
    /// Run the server outside the hub, whose API server reaches it at this address [default: as installed]
    #[arg(long, value_name = "HOST:PORT", value_parser = args::host_and_port)]
    external: Option<String>,
    /// Where the agents of private members reach the server. Empty: nowhere [default: as installed, or no agents]
    #[arg(long, value_name = "HOST:PORT", value_parser = address_or_none)]
    agent_address: Option<String>,
    /// Whether the hub runs workloads itself [default: as installed, or shared]
    #[arg(long, value_name = "MODE")]
    hub_mode: Option<HubMode>,
    /// What marks this hub's copies on members. It never changes [default: the uid of kube-system]
    #[arg(long, value_name = "ID", value_parser = args::hub_id)]
    hub_id: Option<String>,
}

/// What a hub holds of an earlier installation. What it lacks is null.
#[derive(Default)]
pub struct Installed {
    pub settings: Value,
    deployment: Value,
    /// The uid of kube-system.
    cluster: String,
}

impl Installed {
    pub async fn read(hub: &Connection) -> Result<Self> {
        let settings = hub::stored_config(hub).await?.unwrap_or_default();
        // What is left of it could tell a server that every app has been deleted.
        ensure!(settings.annotation(marks::UNINSTALLING).is_none(), Obstacle::Dismantled);
        let find = async |resource: Resource| {
            let found = hub.client.find(Call::object(&resource, Some(SYSTEM_NAMESPACE), SERVER)).await;
            anyhow::Ok(found.with_context(|| format!("cannot read {}", resource.plural))?.unwrap_or_default())
        };
        if let Some(release) = find(Resource::of::<ServiceAccount>()).await?.annotation("meta.helm.sh/release-name") {
            bail!("the Helm release {release} manages this installation: change it with `helm upgrade`");
        }
        Ok(Self { settings, deployment: find(Resource::of::<Deployment>()).await?, cluster: hub.cluster_id().await? })
    }
}

impl Choices {
    /// The hub's settings, and the server's Pods unless it runs elsewhere. Without a hub to ask, the id may be empty.
    pub fn over(&self, installed: &Installed) -> Result<(HubConfig, Option<Workload>)> {
        let config = self.config(installed)?;
        if config.external.is_some() {
            ensure!(
                self.replicas.is_none() && self.server_flag.is_none(),
                "--replicas and --server-flag are for a server that runs in the hub, and this one is external"
            );
            return Ok((config, None));
        }
        ensure!(
            config.mode == HubMode::Shared,
            "a dedicated hub cannot run Pods, so the server must run elsewhere: pass --external HOST:PORT, \
             or install the Helm chart on a host cluster. If this hub does run Pods, pass --hub-mode shared"
        );
        let stored = Workload::read(&installed.deployment)?;
        let image = self.image.clone().or(stored.image).context(
            "say where the server is to run. In the hub: --image IMAGE, which you build from Lockstep's Dockerfile, \
             since none is published. Outside it: --external HOST:PORT",
        )?;
        let given = self.server_flag.as_ref().map(|flags| flags.iter().filter(|it| !it.is_empty()).cloned().collect());
        let flags: Vec<String> = given.unwrap_or(stored.flags);
        serve::check_flags(&flags).context("the server would not start with these flags (--server-flag sets them)")?;
        Ok((config, Some(Workload { image: Some(image), replicas: self.replicas.or(stored.replicas), flags })))
    }

    fn config(&self, installed: &Installed) -> Result<HubConfig> {
        let stored = &installed.settings;
        let id = match (stored.text("/data/id"), &self.hub_id) {
            ("", given) => given.as_ref().unwrap_or(&installed.cluster).clone(),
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
        let external = if self.image.is_some() { "" } else { stored.text("/data/external") };
        let config = HubConfig::from_data(&json!({
            "id": if id.is_empty() { "unknown" } else { &id },
            "mode": mode,
            "external": self.external.as_deref().unwrap_or(external),
            "agentAddress": self.agent_address.as_deref().unwrap_or(stored.text("/data/agentAddress")),
        }));
        let config = config.map_err(|problem| anyhow!("{SYSTEM_NAMESPACE}/{HUB_CONFIG}: {problem}"))?;
        Ok(HubConfig { id, mode: self.hub_mode.unwrap_or(config.mode), ..config })
    }
}

fn image(value: &str) -> Result<String, String> {
    let fits = value.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c))
        && !value.contains("://");
    fits.then(|| value.into()).ok_or_else(|| "expected an image such as registry.example.com/lockstep:0.1.0".into())
}

fn address_or_none(value: &str) -> Result<String, String> {
    if value.is_empty() { Ok(String::new()) } else { args::host_and_port(value) }
}
