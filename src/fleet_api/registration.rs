//! Keeps the APIService, or takes it away.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{api::core::v1::Service, kube_aggregator::pkg::apis::apiregistration::v1::APIService};
use serde_json::{Value, json};

use crate::{
    api::{
        Resource, SERVER, SYSTEM_NAMESPACE,
        fleet::{GROUP, VERSION},
        json::{Object, contains},
    },
    client::{ApiError, Call},
    hub::{Hub, Registration},
};

const ATTEMPTS: usize = 10;

/// The APIService trusts the CAs that the webhooks do. If the API is not `served`, it must go: one that does not answer
/// keeps every namespace of the hub from being deleted.
pub async fn register(hub: &Hub, served: bool) -> Result<(), ApiError> {
    let mut attempts = 0..ATTEMPTS;
    loop {
        match try_register(hub, served).await {
            Err(error) if error.is(409) && attempts.next().is_some() => {}
            outcome => return outcome,
        }
    }
}

fn name() -> String {
    format!("{VERSION}.{GROUP}")
}

pub fn api_service() -> Call {
    Call::object(&Resource::of::<APIService>(), None, &name())
}

async fn try_register(hub: &Hub, served: bool) -> Result<(), ApiError> {
    // Read before the CAs, so that its version guards against a replica that has seen newer ones.
    let live = hub.client.find(api_service()).await?;
    if !served {
        if live.is_some() {
            hub.client.find(api_service().delete(json!({}))).await?;
        }
        return Ok(());
    }
    let Some(trust) = Registration::stored_trust(hub).await? else { return Ok(()) };
    let mut port = 443_u16;
    // An APIService takes no URL, so a server outside the hub is reached through a Service that only names it.
    if let Some((host, external)) = hub.config.external.as_ref().and_then(|address| address.rsplit_once(':')) {
        port = external.parse().unwrap_or(port);
        let spec = json!({"type": "ExternalName", "externalName": host});
        let resource = Resource::of::<Service>();
        let live = hub.client.find(Call::object(&resource, Some(SYSTEM_NAMESPACE), SERVER)).await?;
        // One of another type is an administrator's, for a hub that routes to endpoints and so cannot follow a name.
        if live.as_ref().is_none_or(|live| live["spec"]["type"] == "ExternalName") {
            ensure(hub, &resource, SERVER, live, spec).await?;
        }
    }
    let spec = json!({
        "group": GROUP, "version": VERSION, "groupPriorityMinimum": 100, "versionPriority": 10,
        "service": {"namespace": SYSTEM_NAMESPACE, "name": SERVER, "port": port},
        "caBundle": BASE64_STANDARD.encode(trust.pem()),
    });
    ensure(hub, &Resource::of::<APIService>(), &name(), live, spec).await
}

async fn ensure(hub: &Hub, resource: &Resource, name: &str, live: Option<Value>, spec: Value) -> Result<(), ApiError> {
    if live.as_ref().is_some_and(|live| contains(&live["spec"], &spec)) {
        return Ok(());
    }
    hub.confirm_installation().await;
    // An apply with a version that cannot match only creates.
    let metadata = json!({"name": name, "resourceVersion": live.as_ref().map_or("1", Object::resource_version)});
    let (api_version, kind) = (resource.api_version(), &resource.kind.kind);
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
    hub.client.send(Call::object(resource, Some(SYSTEM_NAMESPACE), name).apply(&object)).await.map(drop)
}
