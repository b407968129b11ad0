//! Finds what would keep a hub from starting, before anything is written.

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Namespace, Pod, Secret, Service},
    storage::v1::StorageClass,
};
use serde_json::{Value, json};

use super::{NEEDS_HOST, create::Finish};
use crate::{
    api::{ApiResource, HubConfig, HubMode, SERVER, json::ValueExt, text},
    cli::{
        hub::{HubArgs, config_address},
        versions,
    },
    client::{Client, ListWatch, ResourceAttributes},
    host::{
        API_SERVER, CONTROLLER_MANAGER, ETCD, HubNamespace, PART_OF, SETTINGS, Settings,
        apply::address, diagnose::NO_DEFAULT_CLASS, objects,
    },
};

/// The label shows that the command has made the namespace, and so may delete it.
pub fn namespace(name: &str) -> Value {
    let labels = json!({PART_OF.0: PART_OF.1, "pod-security.kubernetes.io/enforce": "restricted"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

pub fn is_part_of_hub(object: &Value) -> bool {
    object["metadata"]["labels"][PART_OF.0] == PART_OF.1
}

/// Connects to the host, and makes the checks that need no settings. Also returns whether the namespace exists.
pub async fn connect(
    host: &HubArgs,
    name: String,
    finish: &Finish,
) -> Result<(HubNamespace, bool)> {
    let access = host.connect().await?;
    versions::check(&access).await?;
    check_runs_pods(&access.client).await?;
    let hub = HubNamespace {
        client: access.client,
        name,
    };
    finish.check_path(&hub)?;
    let namespace_exists = check_name_and_rights(&hub).await?;
    Ok((hub, namespace_exists))
}

/// A dedicated hub would store the operator's Deployment and never run it.
async fn check_runs_pods(host: &Client) -> Result<()> {
    let stored = match host.get_opt(config_address()).await {
        // A namespace's administrator may create a hub, and may not read this.
        Err(error) if error.is(403) => None,
        stored => stored.context("cannot read from the host")?,
    };
    let config = stored.and_then(|stored| HubConfig::from_data(&stored["data"]).ok());
    ensure!(
        config.is_none_or(|config| config.mode != HubMode::Dedicated),
        "this cluster is a dedicated hub, which runs no Pods: {NEEDS_HOST}"
    );
    Ok(())
}

/// Returns whether the namespace exists.
async fn check_name_and_rights(hub: &HubNamespace) -> Result<bool> {
    let name = &hub.name;
    ensure!(
        name != "default",
        "a hub needs a namespace of its own: choose another name than {name}"
    );
    let found = match hub.client.get_opt(address(&namespace(name))?).await {
        // Anyone with a role in a namespace may usually read it, so the rights below are missing too.
        Err(error) if error.is(403) => Some(Value::Null),
        found => found.context("cannot read from the host")?,
    };
    check_rights(hub, found.is_none()).await?;
    let Some(found) = found else { return Ok(false) };
    ensure!(
        !found.is_deleting(),
        "the namespace {name} is being deleted: run this again when it is gone"
    );
    if hub.settings().await?.as_ref().is_some_and(is_part_of_hub) {
        return Ok(true);
    }
    let mut present = [
        ("Deployment", hub.list_selected::<Deployment>("").await?),
        ("StatefulSet", hub.list_selected::<StatefulSet>("").await?),
        ("Service", hub.list_selected::<Service>("").await?),
        ("Pod", hub.list_selected::<Pod>("").await?),
        ("ConfigMap", Vec::new()),
        ("Secret", Vec::new()),
    ];
    for name in [SETTINGS, ETCD, API_SERVER, CONTROLLER_MANAGER, SERVER] {
        present[4].1.extend(hub.get::<ConfigMap>(name).await?);
        present[5].1.extend(hub.get::<Secret>(name).await?);
    }
    let others = present.iter().flat_map(|(kind, objects)| {
        objects
            .iter()
            .filter(|it| !is_part_of_hub(it))
            .map(move |it| format!("{kind} {}", it.name()))
    });
    let others = Vec::from_iter(others);
    ensure!(
        others.is_empty(),
        "the name {name} is taken: its namespace holds {}. A hub needs a namespace of its own, so choose another name",
        text::join_limited(&others)
    );
    Ok(true)
}

/// Whoever creates the operator's Role must hold every right that it grants.
async fn check_rights(hub: &HubNamespace, must_create_namespace: bool) -> Result<()> {
    let operator = objects::operator(&hub.name, &Settings::default())?;
    let own = [
        json!({"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["create", "patch"]}),
        json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]}),
        json!({"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles", "rolebindings"], "verbs": ["create", "patch"]}),
    ];
    let mut needed = Vec::new();
    if must_create_namespace {
        needed.push(ResourceAttributes::to(
            "create",
            &ApiResource::of::<Namespace>(),
            None,
            None,
        ));
    }
    for rule in operator
        .iter()
        .flat_map(|object| object.list("/rules"))
        .chain(&own)
    {
        for resource in rule.list("/resources") {
            needed.extend(rule.list("/verbs").iter().map(|verb| ResourceAttributes {
                verb: verb.text("").into(),
                group: rule.text("/apiGroups/0").into(),
                resource: resource.text("").into(),
                subresource: None,
                namespace: Some(hub.name.clone()),
                name: None,
            }));
        }
    }
    let answers = try_join_all(
        needed
            .iter()
            .map(|right| hub.client.self_access_review(right)),
    )
    .await;
    let answers = answers.context("cannot check your rights on the host")?;
    let missing = Vec::from_iter(
        needed
            .iter()
            .zip(answers)
            .filter(|(_, allowed)| !allowed)
            .map(|(right, _)| right),
    );
    ensure!(
        missing.is_empty(),
        "you may not {}. Have the host's administrator run this, or create the namespace {} and give you the role \
         admin in it",
        text::join_limited(&missing),
        hub.name
    );
    Ok(())
}

pub async fn check_storage_class(hub: &HubNamespace, settings: &Settings) -> Result<()> {
    let classes = match hub
        .client
        .list(&ListWatch::all(ApiResource::of::<StorageClass>()))
        .await
    {
        // The operator reports a claim that gets no volume.
        Err(error) if error.is(403) => return Ok(()),
        classes => classes.context("cannot list the host's StorageClasses")?,
    };
    let known = match &*classes {
        [] => "It has no StorageClass at all".into(),
        classes => format!(
            "It has {}",
            text::join_limited(classes.iter().map(Value::name))
        ),
    };
    let is_default = |class: &Value| {
        [
            "storageclass.kubernetes.io/is-default-class",
            "storageclass.beta.kubernetes.io/is-default-class",
        ]
        .iter()
        .any(|key| class.annotation(key) == Some("true"))
    };
    match &*settings.storage_class {
        "" if !classes.iter().any(is_default) => bail!("{NO_DEFAULT_CLASS}. {known}"),
        name if !name.is_empty() && !classes.iter().any(|class| class.name() == name) => {
            bail!(
                "the host has no StorageClass {name:?}: name another with --storage-class. {known}"
            )
        }
        _ => Ok(()),
    }
}

/// Has the host check what the operator will apply, such as the schedule and the node port.
pub async fn check_objects(hub: &HubNamespace, objects: &[Value]) -> Result<()> {
    for object in objects {
        // A claim that exists stays as it is, so a new one is tried, under a name that none has.
        let mut object = object.clone();
        if object["kind"] == "PersistentVolumeClaim" {
            object["metadata"]["name"] = "dry-run".into();
        }
        let tried = hub
            .client
            .send(address(&object)?.apply(&object).dry_run(true))
            .await;
        tried
            .with_context(|| format!("the host would refuse the hub's {}", object.text("/kind")))?;
    }
    Ok(())
}
