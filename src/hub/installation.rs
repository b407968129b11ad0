//! The installation that a server was started for, and noticing that it has ended or changed.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Hub;
use crate::{
    api::{APP_LABEL, HUB_CONFIG, HubConfig, Resource, SERVER, SYSTEM_NAMESPACE, json::Object, marks},
    client::{ApiError, Cache, Call, Client, Source},
};

const RETRY: Duration = Duration::from_secs(1);
/// Watches alone would not do: a rebuilt hub's versions start again from the beginning.
const RECHECK: Duration = Duration::from_secs(5);

/// Why a server may not run.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("Lockstep is not installed on this hub: run `lockstep install`")]
    Absent,
    #[error(
        "an uninstall has stopped this server: finish it, or call it off with \
         `kubectl --namespace {SYSTEM_NAMESPACE} annotate serviceaccount {SERVER} {}-`",
        marks::UNINSTALLING
    )]
    Stopped,
    #[error("Lockstep is partly uninstalled from this hub: run `lockstep uninstall` to finish")]
    Dismantled,
    #[error(
        "Lockstep was installed anew, or the hub's mode or the server's address has changed: start the server again"
    )]
    Changed,
}

fn settings() -> Call {
    Call::object(&Resource::of::<ConfigMap>(), Some(SYSTEM_NAMESPACE), HUB_CONFIG)
}

/// The hub's ConfigMap, read afresh.
async fn stored(client: &Client) -> Result<Result<Value, Obstacle>, ApiError> {
    // An uninstall deletes the account after the ConfigMap, so in this order one of the two always shows it.
    let account = client.find(Call::object(&Resource::of::<ServiceAccount>(), Some(SYSTEM_NAMESPACE), SERVER)).await?;
    let is_marked = |object: &Value| object.annotation(marks::UNINSTALLING).is_some();
    Ok(match client.find(settings()).await? {
        None => Err(Obstacle::Absent),
        Some(stored) if is_marked(&stored) => Err(Obstacle::Dismantled),
        Some(_) if account.as_ref().is_some_and(is_marked) => Err(Obstacle::Stopped),
        Some(stored) => Ok(stored),
    })
}

/// The hub's settings and its epoch. Manifests cannot know the default id, so it is stored here if there is none.
pub(super) async fn load(client: &Client, default_id: &str) -> anyhow::Result<(HubConfig, String)> {
    loop {
        let stored = stored(client).await.context("cannot read the hub")??;
        if !stored.text("/data/id").is_empty() {
            let config = HubConfig::from_data(&stored["data"]);
            let config = config.map_err(|problem| anyhow!("{SYSTEM_NAMESPACE}/{HUB_CONFIG}: {problem}"))?;
            return Ok((config, stored.uid().into()));
        }
        let patch = json!({"metadata": {"resourceVersion": stored.resource_version()}, "data": {"id": default_id}});
        match client.send(settings().merge(&patch)).await {
            Err(error) if !error.is(409) => bail!("cannot store the hub's id: {error}"),
            _ => {}
        }
    }
}

impl Hub {
    /// Asks the hub until it answers.
    async fn obstacle(&self) -> Option<Obstacle> {
        let stored = loop {
            match stored(&self.client).await {
                Ok(Ok(stored)) => break stored,
                Ok(Err(obstacle)) => return Some(obstacle),
                Err(_) => sleep(RETRY).await,
            }
        };
        // Replicas that disagree on these would undo each other's writes. Settings that cannot be read change nothing.
        let differs = |new: HubConfig| {
            (&new.id, new.mode, &new.external) != (&self.config.id, self.config.mode, &self.config.external)
        };
        let changed = stored.uid() != self.stamp.epoch || HubConfig::from_data(&stored["data"]).is_ok_and(differs);
        changed.then_some(Obstacle::Changed)
    }

    /// Returns once a fresh read shows that this server may go on, which a watch that lags cannot.
    pub async fn confirm_installation(&self) {
        while self.obstacle().await.is_some() {
            sleep(RETRY).await;
        }
    }

    /// Returns when this server must stop.
    pub async fn installation_ended(&self) -> Obstacle {
        let changed = Arc::new(Notify::new());
        let _watches = [Resource::of::<ConfigMap>(), Resource::of::<ServiceAccount>()].map(|resource| {
            let source = Source::all(resource).within(Some(SYSTEM_NAMESPACE)).labelled(format!("{APP_LABEL}={SERVER}"));
            let (version, changed) = (|object: Value| Some(object.resource_version().to_owned()), changed.clone());
            Cache::simple(self.client.clone(), source.metadata_only(), version, move || changed.notify_one())
        });
        loop {
            let _ = timeout(RECHECK, changed.notified()).await;
            if let Some(obstacle) = self.obstacle().await {
                return obstacle;
            }
        }
    }
}
