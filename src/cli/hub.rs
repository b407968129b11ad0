//! Finding the hub, and what every command asks of it.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::Kubeconfig;
use serde_json::Value;

use super::{
    args,
    kubeconfig::{self, Connection},
};
use crate::{
    api::{HUB_CONFIG, HubConfig, Resource, SYSTEM_NAMESPACE},
    client::{ApiError, Call, Client},
};

/// How often a command looks at what it waits for.
pub const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "Finding the hub")]
pub struct HubArgs {
    /// The hub's kubeconfig [default: $KUBECONFIG, then ~/.kube/config, then the Pod's own account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context for the hub [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl HubArgs {
    /// The flags as they were given, to go at the end of a command that a person will paste.
    pub fn flags(&self) -> String {
        let given = [("kubeconfig", self.kubeconfig.as_deref()), ("context", self.context.as_deref().map(Path::new))];
        given.iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", args::shell_word((*value)?)))).collect()
    }

    /// The kubeconfig, if exactly one was named.
    pub fn only_file(&self) -> Option<PathBuf> {
        let listed = || env::var_os("KUBECONFIG").filter(|list| env::split_paths(list).count() == 1);
        self.kubeconfig.clone().or_else(|| listed().map(PathBuf::from))
    }

    /// Looks where kubectl does. No request is made yet.
    pub async fn connect(&self) -> Result<Connection> {
        let context = self.context.as_deref();
        if let Some(path) = &self.kubeconfig {
            return Connection::from_file(path, context).await;
        }
        let mut paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        let looked_at = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        paths.retain(|path| path.exists());
        if paths.is_empty() {
            if context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
                bail!("there is no kubeconfig at {looked_at}: name the hub's with --kubeconfig or KUBECONFIG");
            }
            return Connection::in_cluster().context("there is no kubeconfig, and the Pod's account cannot be used");
        }
        let merged = async {
            let merged = paths
                .iter()
                .try_fold(Kubeconfig::default(), |all, path| anyhow::Ok(all.merge(kubeconfig::read(path)?)?));
            Connection::from_kubeconfig(merged?, context).await
        };
        merged.await.with_context(|| format!("cannot use the kubeconfig {looked_at}"))
    }
}

pub fn config_address() -> Call {
    Call::object(&Resource::of::<ConfigMap>(), Some(SYSTEM_NAMESPACE), HUB_CONFIG)
}

/// The ConfigMap that `install` writes, if it has run.
pub async fn stored_config(hub: &Connection) -> Result<Option<Value>> {
    let found = hub.client.find(config_address()).await;
    found.with_context(|| format!("cannot read from the hub at {}", hub.config.cluster_url))
}

pub async fn installed(hub: &Connection) -> Result<HubConfig> {
    let Some(stored) = stored_config(hub).await? else {
        bail!("Lockstep is not installed on {}: run `lockstep install` first", hub.config.cluster_url);
    };
    if stored["data"]["id"].is_null() {
        bail!("the server has not started yet: see `kubectl --namespace {SYSTEM_NAMESPACE} get pods`");
    }
    HubConfig::from_data(&stored["data"]).map_err(|problem| anyhow!("{SYSTEM_NAMESPACE}/{HUB_CONFIG}: {problem}"))
}

/// Writes one of Lockstep's own kinds, whose webhooks fail closed.
pub async fn write_own(hub: &Client, call: Call) -> Result<Value> {
    let reply = hub.send(call).await.map_err(|error| match webhook_failure(&error) {
        Some(cause) => {
            anyhow!("the Lockstep server is not running, or the hub cannot reach it ({cause}): start `lockstep serve`")
        }
        None => error.into(),
    })?;
    reply.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(reply.json()?)
}

/// Why the hub could not call a webhook, if that is the error. Its own words would show the secret in the review's URL.
pub fn webhook_failure(error: &ApiError) -> Option<&str> {
    let ApiError::Status { code: 500, message, .. } = error else { return None };
    let cause = message.rsplit("\": ").next().filter(|cause| !cause.contains("https://"));
    message.contains("failed calling webhook").then(|| cause.unwrap_or("its webhook failed"))
}
