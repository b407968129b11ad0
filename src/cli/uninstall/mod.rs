//! `lockstep uninstall`: takes Lockstep off a hub, and touches no member.
//!
//! It needs no server, and each step can be taken twice.

mod dismantle;
mod finalizers;
mod stop;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    account::Account,
    ask,
    hub::{self, HubArgs},
    kubeconfig::Connection,
};
use crate::{
    api::{MemberCluster, Resource, SYSTEM_NAMESPACE, json::Object, marks, text},
    client::{ApiError, Call, Client, Source},
};

#[derive(clap::Args)]
pub struct Uninstall {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Stop after the finalizers. The chart's hook does, and leaves the rest to Helm
    #[arg(long, hide = true)]
    keep_data: bool,
}

/// What is read before anything is changed.
struct Survey {
    /// `None` if there is no installation, or only the rest of one.
    id: Option<String>,
    members: Vec<String>,
    shares_namespace: bool,
}

impl Uninstall {
    pub async fn run(self, hub: &HubArgs) -> Result<()> {
        let hub = hub.connect().await?;
        let survey = Survey::take(&hub).await?;
        self.announce(&hub, &survey);
        ensure!(self.yes || ask::agrees("Uninstall?")?, "nothing was changed: answer y, or pass --yes");
        let outcome = self.carry_out(&hub.client, &survey).await;
        outcome.context("the uninstall is not finished, and can be run again")?;
        if !self.keep_data {
            survey.say_what_remains();
        }
        Ok(())
    }

    fn announce(&self, hub: &Connection, survey: &Survey) {
        let url = &hub.config.cluster_url;
        match &survey.id {
            Some(id) => say!("This takes Lockstep off {url}, the hub with the id {id}. It will:"),
            None => say!("There is no hub id on {url}. For whatever is there of Lockstep, this will:"),
        }
        say!("  - stop the server, and remove its APIService and webhooks");
        say!("  - take its finalizer off every object, so that those being deleted go and their copies stay");
        if !self.keep_data {
            say!("  - delete its CRDs, and with them every policy, override, Mirror, app, member and record");
            say!("  - delete its Deployment, roles, keys, credentials for members and apps' revisions");
            match survey.shares_namespace {
                true => say!("  - keep the namespace {SYSTEM_NAMESPACE}, since a hub has this cluster as its member"),
                false => say!("  - delete the namespace {SYSTEM_NAMESPACE}, with all that is in it"),
            }
        }
        match survey.members.is_empty() {
            true => say!("Every copy keeps running."),
            false => say!("Every copy keeps running: on the hub, and on {}.", text::some_of(&survey.members)),
        }
    }

    async fn carry_out(&self, client: &Client, survey: &Survey) -> Result<()> {
        stop::stop_servers(client).await?;
        say!("The APIService and the webhooks are gone, and no server runs.");
        say!("Objects released: {}.", finalizers::release_all(client).await?);
        if !self.keep_data {
            dismantle::dismantle(client, survey.shares_namespace).await?;
        }
        // A replica that was just starting, or cut off, may have registered since.
        stop::deregister(client).await
    }
}

impl Survey {
    async fn take(hub: &Connection) -> Result<Self> {
        let id = hub::stored_config(hub).await?.and_then(|stored| stored.at("/data/id").as_str().map(String::from));
        let members = match hub.client.list(&Source::all(Resource::of::<MemberCluster>())).await {
            Ok(members) => members.iter().map(|member| member.name().into()).collect(),
            Err(error) if error.is(404) => Vec::new(),
            Err(error) => bail!("cannot list the members: {error}"),
        };
        let shares_namespace = dismantle::namespace_is_shared(&hub.client, id.as_deref()).await?;
        Ok(Self { id, members, shares_namespace })
    }

    fn say_what_remains(&self) {
        say!("Lockstep is uninstalled.");
        let Some(id) = &self.id else { return };
        let members =
            if self.members.is_empty() { "each cluster that was a member".into() } else { self.members.join(", ") };
        say!(
            "\nThe copies remain, with the label {}={id}. To list them on a cluster, and delete those you choose:",
            marks::HUB
        );
        say!(
            "  kubectl get \"$(kubectl api-resources --verbs list -o name | paste -sd, -)\" -A -l {}={id}",
            marks::HUB
        );
        say!("This hub's account remains on {members}. To revoke it, and stop its agent if it has one, run there:");
        say!("  kubectl delete clusterrole {}", Account::of(id).name);
        say!("\nA later installation takes the copies over if it has the same id:\n  lockstep install --hub-id {id}");
    }
}

/// Returns the object, if there is one.
async fn mark(client: &Client, object: Call) -> Result<Option<Value>, ApiError> {
    client.find(object.merge(&json!({"metadata": {"annotations": {marks::UNINSTALLING: "true"}}}))).await
}

async fn delete(client: &Client, object: Call) -> Result<(), ApiError> {
    client.find(object.delete(json!({}))).await.map(drop)
}
