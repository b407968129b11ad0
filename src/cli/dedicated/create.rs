//! `lockstep hub create`: stores a hub's settings, starts its operator, and waits for the hub.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;

use super::{
    HubName, choices::Choices, helm_release, kubeconfig, last_settings, preflight, progress,
};
use crate::{
    api::json::ValueExt,
    cli::{args, hub::HubArgs},
    host::{
        HubNamespace, HubState, Settings, diagnose,
        objects::{self, DEFAULT_UID, Parts},
    },
};

#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    hub: HubName,
    /// Print the objects of a new hub with these flags, but for its Secrets. This needs no cluster
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    finish: Finish,
    #[command(flatten)]
    choices: Choices,
}

/// How `create` and `restore` end.
#[derive(clap::Args)]
pub struct Finish {
    /// Where to write an administrator's kubeconfig for the hub [default: NAME.kubeconfig]
    #[arg(long, value_name = "FILE")]
    hub_kubeconfig: Option<PathBuf>,
    /// How long to wait for the hub. 0s does not wait, and writes no kubeconfig
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = args::duration_or_zero)]
    timeout: Duration,
}

impl Create {
    pub async fn run(self, host: &HubArgs) -> Result<()> {
        if self.dry_run {
            return self.print();
        }
        let (hub, namespace_exists) = preflight::connect(host, self.hub.name, &self.finish).await?;
        let state = hub.state().await?;
        if let Some(release) = hub.settings().await?.as_ref().and_then(helm_release) {
            bail!("the Helm release {release} manages this hub: change it with `helm upgrade`");
        }
        // `helm uninstall` keeps a hub's data, and none of its settings.
        let before = last_settings(&hub).await?.unwrap_or_else(|| Settings {
            kubernetes_version: state
                .as_ref()
                .and_then(|it| it.kubernetes_version)
                .unwrap_or_default(),
            ha: state.as_ref().is_some_and(HubState::has_several_members),
            ..Settings::default()
        });
        let settings = self.choices.over(before.clone())?;
        settings.check(state.as_ref())?;
        let mut objects = new_hub(&hub.name, &settings)?;
        if is_storage_in_question(state.as_ref(), &before, &settings) {
            preflight::check_storage_class(&hub, &settings).await?;
        } else {
            objects.retain(|object| object["kind"] != "PersistentVolumeClaim");
        }
        if !namespace_exists {
            hub.apply(&preflight::namespace(&hub.name)).await?;
        }
        preflight::check_objects(&hub, &objects).await?;
        start_operator(&hub, &settings).await?;
        let again = "Run this command again to go on from here";
        self.finish.run(&hub, host, again).await
    }

    fn print(&self) -> Result<()> {
        let (name, settings) = (&self.hub.name, self.choices.over(Settings::default())?);
        settings.check(None)?;
        let applied = [
            vec![preflight::namespace(name)],
            objects::operator(name, &settings)?,
        ]
        .concat();
        for (heading, objects) in [
            ("The command applies these.", applied),
            (
                "The operator then makes these, with its own names for the claims, and a Secret for each part.",
                new_hub(name, &settings)?,
            ),
        ] {
            for (index, object) in objects.iter().enumerate() {
                let comment = if index == 0 {
                    format!("# {heading}\n")
                } else {
                    String::new()
                };
                say!(
                    "---\n{comment}{}",
                    serde_saphyr::to_string(object)?.trim_end()
                );
            }
        }
        Ok(())
    }
}

/// Whether a claim will be created, or the settings for claims change. Otherwise a full quota or a
/// StorageClass that is gone must not stop an upgrade.
fn is_storage_in_question(state: Option<&HubState>, before: &Settings, after: &Settings) -> bool {
    let members = state.iter().flat_map(|state| &state.etcd);
    members.filter(|member| member.has_data).count() < after.etcd_members()
        || (before.backup_schedule.is_empty() && !after.backup_schedule.is_empty())
        || before.storage_class != after.storage_class
        || before.storage_size != after.storage_size
}

/// What the operator would make for a new hub with these settings.
pub(super) fn new_hub(namespace: &str, settings: &Settings) -> Result<Vec<serde_json::Value>> {
    Parts {
        namespace,
        settings,
        data_id: "new",
        uid: DEFAULT_UID,
        owner: None,
    }
    .all()
}

pub(super) async fn start_operator(hub: &HubNamespace, settings: &Settings) -> Result<()> {
    for object in objects::operator(&hub.name, settings)? {
        hub.apply(&object).await?;
    }
    hub.delete_kept_settings().await?;
    // The kubelet waits up to five minutes before it tries an image again, and a new Pod tries at once.
    for pod in hub
        .list::<Pod>()
        .await?
        .iter()
        .filter(|pod| diagnose::cannot_pull(pod))
    {
        hub.delete::<Pod>(pod.name()).await?;
    }
    Ok(())
}

impl Finish {
    fn path(&self, hub: &HubNamespace) -> PathBuf {
        self.hub_kubeconfig
            .clone()
            .unwrap_or_else(|| format!("{}.kubeconfig", hub.name).into())
    }

    pub(super) fn check_path(&self, hub: &HubNamespace) -> Result<()> {
        kubeconfig::check_may_overwrite(&self.path(hub), &hub.name)
    }

    /// `again` says how to go on if the hub does not become ready.
    pub(super) async fn run(&self, hub: &HubNamespace, host: &HubArgs, again: &str) -> Result<()> {
        if self.timeout.is_zero() {
            say!(
                "The hub {0} is starting. To see how far it is:\n  lockstep hub status {0}{1}",
                hub.name,
                host.flags()
            );
            return Ok(());
        }
        let status = progress::wait_until_ready(hub, self.timeout, again).await?;
        kubeconfig::write_for_admin(hub, &status, &self.path(hub), host).await
    }
}
