//! Stops every server, wherever it runs, and takes its registration away.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    coordination::v1,
    core::v1::ServiceAccount,
    rbac::v1::ClusterRole,
};
use serde_json::json;

use super::{delete, mark};
use crate::{
    api::{Resource, SERVER, SYSTEM_NAMESPACE, json::Object},
    cli::hub,
    client::{Call, Client},
    fleet_api,
    hub::Lease,
};

/// Well beyond the time in which a dead server's lease runs out.
const PATIENCE: Duration = Duration::from_secs(45);

/// When this returns, no controller runs and none can start.
pub async fn stop_servers(client: &Client) -> Result<()> {
    let account = Call::object(&Resource::of::<ServiceAccount>(), Some(SYSTEM_NAMESPACE), SERVER);
    if mark(client, account).await.context("cannot tell the server to stop")?.is_none() {
        mark(client, hub::config_address()).await.context("cannot tell the server to stop")?;
    }
    // With the webhooks gone, nothing would check the rights of a policy's or a Mirror's author.
    let authors = Call::object(&Resource::of::<ClusterRole>(), None, "lockstep-admin").merge(&json!({"rules": null}));
    client.find(authors).await.context("cannot empty the ClusterRole lockstep-admin")?;
    deregister(client).await?;
    outlast_leader(client).await?;
    // A server may have repaired its registration before it saw the mark.
    deregister(client).await
}

pub async fn deregister(client: &Client) -> Result<()> {
    delete(client, fleet_api::api_service()).await.context("cannot delete the APIService")?;
    for webhooks in [Resource::of::<MutatingWebhookConfiguration>(), Resource::of::<ValidatingWebhookConfiguration>()] {
        delete(client, Call::object(&webhooks, None, SERVER)).await.context("cannot delete the webhooks")?;
    }
    Ok(())
}

/// The lease can be had only once its holder has stopped writing. A later holder looks for the mark before it begins.
async fn outlast_leader(client: &Client) -> Result<()> {
    let holder = async || {
        let stored = client.find(Call::object(&Resource::of::<v1::Lease>(), Some(SYSTEM_NAMESPACE), SERVER)).await;
        anyhow::Ok(stored.context("cannot read the Lease")?.unwrap_or_default().text("/spec/holderIdentity").to_owned())
    };
    if holder().await?.is_empty() {
        return Ok(());
    }
    say!("Waiting for the server to stop, or for its Lease to run out.");
    let lease = Lease::new(client.clone(), "uninstall".into());
    if tokio::time::timeout(PATIENCE, lease.acquire()).await.is_err() {
        bail!("the server {} still holds the Lease after {PATIENCE:?}: stop it", holder().await?);
    }
    lease.release().await.context("cannot release the Lease")
}
