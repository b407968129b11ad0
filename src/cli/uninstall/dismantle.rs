//! Deletes what `install` and the server made on the hub.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace, Secret, ServiceAccount},
};
use serde_json::Value;

use super::{delete, mark};
use crate::{
    api::{self, FIELD_MANAGER, HUB_CONFIG, Resource, SYSTEM_NAMESPACE, json::Object},
    cli::{
        account::{ACCOUNT_LABEL, Account},
        hub::{self, POLL},
        install::{address, objects},
    },
    client::{Call, Client, Source},
};

const PATIENCE: Duration = Duration::from_secs(120);
const AT_ONCE: usize = 16;

/// Whether this cluster is a member of another hub too, whose account then lives in the same namespace.
pub async fn namespace_is_shared(client: &Client, hub_id: Option<&str>) -> Result<bool> {
    let accounts = Source::all(Resource::of::<ServiceAccount>()).within(Some(SYSTEM_NAMESPACE)).labelled(ACCOUNT_LABEL);
    let (accounts, own) =
        (client.list(&accounts).await.context("cannot list ServiceAccounts")?, hub_id.map(Account::of));
    Ok(accounts.iter().any(|account| own.as_ref().is_none_or(|own| own.name != account.name())))
}

/// The ConfigMap is marked first and deleted late. While it is so, no server starts on what is left, and a second run
/// still knows the hub's id.
pub async fn dismantle(client: &Client, keep_namespace: bool) -> Result<()> {
    mark(client, hub::config_address()).await.context("cannot mark the hub's ConfigMap")?;
    delete_each(client, objects::server()?.iter().rev()).await?;
    delete_definitions(client).await?;
    delete_state(client).await?;
    delete(client, hub::config_address()).await.context("cannot delete the hub's ConfigMap")?;
    if !keep_namespace {
        let namespace = Call::object(&Resource::of::<Namespace>(), None, SYSTEM_NAMESPACE);
        let deleted = async {
            match mark(client, namespace.clone()).await? {
                Some(marked) if !marked.is_deleting() => delete(client, namespace).await,
                _ => Ok(()),
            }
        };
        deleted.await.context("cannot delete the namespace")?;
    }
    delete_each(client, objects::guard()?.iter().rev()).await?;
    delete_each(client, objects::rbac()?.iter().rev()).await
}

async fn delete_each(client: &Client, objects: impl Iterator<Item = &Value>) -> Result<()> {
    for object in objects {
        let deleted = delete(client, address(object)?).await;
        deleted.with_context(|| format!("cannot delete {} {}", object.text("/kind"), object.name()))?;
    }
    Ok(())
}

async fn delete_definitions(client: &Client) -> Result<()> {
    let crds = api::crds();
    for crd in &crds {
        mark(client, address(crd)?).await.with_context(|| format!("cannot mark the CRD {}", crd.name()))?;
    }
    delete_each(client, crds.iter()).await?;
    let deadline = Instant::now() + PATIENCE;
    for crd in &crds {
        while client.find(address(crd)?).await.context("cannot read a CRD")?.is_some() {
            let name = crd.name();
            ensure!(
                Instant::now() < deadline,
                "the CRD {name} is still there after {PATIENCE:?}: `kubectl get {name} -A -o yaml` shows whose finalizers hold its objects"
            );
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(())
}

/// Keys, credentials, ledgers and tombstones. They must not reach a later installation, even if the namespace does.
async fn delete_state(client: &Client) -> Result<()> {
    for resource in [Resource::of::<Secret>(), Resource::of::<ConfigMap>(), Resource::of::<Lease>()] {
        let source = Source::all(resource.clone()).within(Some(SYSTEM_NAMESPACE));
        let deleted = async {
            let mut objects = client.list(&source.metadata_only()).await?;
            objects.retain(|object| {
                let managers = object.list("/metadata/managedFields");
                // An agent's Secret belongs to the ClusterRole of the hub that this cluster is a member of.
                let is_agents =
                    object.list("/metadata/ownerReferences").iter().any(|owner| owner["kind"] == "ClusterRole");
                !is_agents
                    && object.name() != HUB_CONFIG
                    && managers.iter().any(|entry| entry["manager"] == FIELD_MANAGER)
            });
            let each = |object: &Value| delete(client, Call::object(&resource, object.namespace(), object.name()));
            stream::iter(&objects).map(each).buffer_unordered(AT_ONCE).try_collect::<()>().await
        };
        deleted.await.with_context(|| format!("cannot delete the {} of {SYSTEM_NAMESPACE}", resource.plural))?;
    }
    Ok(())
}
