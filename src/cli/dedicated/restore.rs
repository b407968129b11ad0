//! `lockstep hub restore`: puts a backup into a new claim, and then has the hub switch to that claim.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use tokio::io;

use super::{
    HubName,
    choices::Choices,
    create::{Finish, new_hub, start_operator},
    helm_release, last_settings, preflight, transfer,
};
use crate::{
    api::json::ValueExt,
    cli::{ask, hub::HubArgs},
    host::{HubNamespace, HubState, Settings, backup::Backup, objects::Parts},
};

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    hub: HubName,
    /// A file from `lockstep hub backup`
    file: PathBuf,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Restore even though the backup is of another hub than the one that has this name
    #[arg(long)]
    replace_other_hub: bool,
    #[command(flatten)]
    finish: Finish,
    #[command(flatten)]
    choices: Choices,
}

impl Restore {
    pub async fn run(self, host: &HubArgs) -> Result<()> {
        let backup = Backup::read(&self.file)?;
        let (hub, namespace_exists) = preflight::connect(host, self.hub.name, &self.finish).await?;
        let stored = hub.settings().await?;
        let release = stored.as_ref().and_then(helm_release);
        if let Some(release) = release {
            ensure!(
                self.choices == Choices::default(),
                "the Helm release {release} manages this hub's settings: change them with `helm upgrade`"
            );
        }
        let before = last_settings(&hub).await?.unwrap_or(backup.settings);
        let settings = self.choices.over(before)?;
        let state = backup.state.restored();
        settings
            .check(Some(&state))
            .context("the backup does not fit the hub's settings")?;
        preflight::check_storage_class(&hub, &settings).await?;

        let replaced = hub.state_unless_damaged().await?;
        if let Some(running) = replaced.as_ref().and_then(|it| it.hub_id.as_ref()) {
            ensure!(
                self.replace_other_hub || state.hub_id.as_ref() == Some(running),
                "the backup is of the hub with the id {}, and {} has the id {running}: check the file and the name, or give \
                 --replace-other-hub",
                state.hub_id.as_deref().unwrap_or_default(),
                hub.name
            );
        }
        say!(
            "The hub {} will be as it was at {}.",
            hub.name,
            backup.taken
        );
        say!(
            "Copies that have changed since go back too, and newer copies keep running. No other hub from this backup may be running."
        );
        if !self.yes && !ask::agrees("Restore it?")? {
            bail!("nothing was changed");
        }

        if !namespace_exists {
            hub.apply(&preflight::namespace(&hub.name)).await?;
        }
        preflight::check_objects(&hub, &new_hub(&hub.name, &settings)?).await?;
        say!(
            "Restoring the snapshot into the claim {}.",
            state.etcd[0].claim
        );
        if let Err(error) = fill_claim(&hub, &settings, &state, backup.snapshot).await {
            hub.delete::<PersistentVolumeClaim>(&state.etcd[0].claim)
                .await?;
            return Err(
                error.context("the hub is unchanged, because the snapshot cannot be restored")
            );
        }
        let earlier_keys = hub.overwrite_state(&state).await?;
        if release.is_none() {
            start_operator(&hub, &settings).await?;
        }
        let mut kept = Vec::new();
        for member in replaced.iter().flat_map(|state| &state.etcd) {
            let claim = hub.get::<PersistentVolumeClaim>(&member.claim).await?;
            kept.extend(claim.map(|_| format!("pvc/{}", member.claim)));
        }
        kept.extend(earlier_keys.map(|name| format!("secret/{name}")));
        if !kept.is_empty() {
            say!(
                "The data and the keys from before the restore are kept. To delete them later:\n  kubectl --namespace {} delete {}{}",
                hub.name,
                kept.join(" "),
                host.flags()
            );
        }
        let again = format!(
            "The data is restored, so do not restore it again: `lockstep hub status {}` shows when the hub is ready",
            hub.name
        );
        self.finish.run(&hub, host, &again).await
    }
}

async fn fill_claim(
    hub: &HubNamespace,
    settings: &Settings,
    state: &HubState,
    snapshot: std::fs::File,
) -> Result<()> {
    let uid = transfer::pod_uid(hub).await;
    let parts = Parts {
        namespace: &hub.name,
        settings,
        data_id: &state.data_id,
        uid,
        owner: None,
    };
    let claim = &state.etcd[0].claim;
    let pod = parts.restore_pod(claim)?;
    hub.apply(&parts.claim(claim)?).await?;
    let filled = async {
        transfer::start_pod(hub, &pod).await?;
        let size = snapshot.metadata()?.len().to_string();
        let (args, snapshot) = (
            ["receive", "/work/snapshot.db", &size],
            tokio::fs::File::from(snapshot),
        );
        transfer::run_in_pod(hub, (pod.name(), "lockstep"), &args, snapshot, io::sink()).await?;
        transfer::wait_for_pod(hub, pod.name(), |pod| pod["status"]["phase"] == "Succeeded").await
    };
    filled
        .await
        .and(transfer::remove_pod(hub, pod.name()).await)
}
