//! `lockstep leave`: drop a member, with or without its copies.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::{
    account::{Account, is_owned_by},
    args,
    hub::{self, HubArgs},
};
use crate::{
    api::{
        AGENT_STATE_KEY, ClusterPropagation, KUBECONFIG_KEY, LEAVING, LEFT, MemberCluster, Mirror, MultiClusterApp,
        ObjectKey, Propagation, Resource, SYSTEM_NAMESPACE, json::Object, marks,
    },
    client::{Call, Client, Source, inline_config},
};

/// Each look lists every record, so it is taken less often than others.
const RECORDS_POLL: Duration = Duration::from_secs(1);
const REVOKE_WITHIN: Duration = Duration::from_secs(10);
const COPIES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Leave {
    /// The member's name on the hub
    name: String,
    /// Take the copies off the member first. Without this they keep running
    #[arg(long)]
    remove_copies: bool,
    /// The number of copies to be removed, when that is more than the server's removal guard allows unasked
    #[arg(long, value_name = "COUNT", requires = "remove_copies")]
    confirm_removal: Option<u64>,
    /// How long to wait for the copies, and then the member, to go
    #[arg(long, default_value = "2m", value_parser = args::duration)]
    timeout: Duration,
}

impl Leave {
    pub async fn run(self, hub: &HubArgs) -> Result<()> {
        let name = &self.name;
        let connection = hub.connect().await?;
        let account = Account::of(&hub::installed(&connection).await?.id);
        let hub = &connection.client;
        let member = hub.find(self.address()).await.with_context(|| format!("cannot read the member {name:?}"))?;
        let member = member.with_context(|| format!("there is no member named {name}"))?;
        if self.remove_copies {
            self.drain(hub).await?;
        }

        // Read first, because the garbage collector takes it with the MemberCluster.
        let secret = match member.text("/spec/secretRef/name") {
            "" => None,
            secret => hub.find(secret_address(secret)).await.context("cannot read the member's Secret")?,
        };
        let delete = self.address().delete(json!({"uid": member.uid()}));
        let refused = || format!("cannot delete the MemberCluster {name}");
        // An agent can be asked only while its member is one.
        let mut by_agent = None;
        if let Some(secret) = secret.as_ref().filter(|secret| is_owned_by(secret, &member))
            && member.text("/spec/connection") == "Agent"
        {
            hub::write_own(hub, delete.clone().dry_run(true)).await.with_context(refused)?;
            by_agent = Some(revoke_through_agent(hub, secret).await);
        }
        hub::write_own(hub, delete).await.with_context(refused)?;
        self.gone(hub, &member).await?;

        match secret {
            Some(secret) if is_owned_by(&secret, &member) => {
                let revoked = match by_agent {
                    Some(revoked) => revoked,
                    None => revoke(&account, &secret).await,
                };
                if let Err(error) = revoked {
                    eprintln!(
                        "warning: the hub's account on {name} was not revoked ({error}). \
                         On that cluster, run: kubectl delete clusterrole {}",
                        account.name
                    );
                }
                let delete = secret_address(secret.name()).delete(json!({"uid": secret.uid()}));
                hub.find(delete).await.context("cannot delete the member's Secret")?;
            }
            Some(secret) => {
                say!("`lockstep join` did not make the Secret {SYSTEM_NAMESPACE}/{}, so it stays valid.", secret.name())
            }
            None => {}
        }
        say!("{name} has left. Its copies {}.", if self.remove_copies { "are removed" } else { "keep running" });
        Ok(())
    }

    fn address(&self) -> Call {
        Call::object(&Resource::of::<MemberCluster>(), None, &self.name)
    }

    async fn drain(&self, hub: &Client) -> Result<()> {
        let name = &self.name;
        let mut annotations = json!({marks::REMOVE_COPIES: "true"});
        if let Some(count) = self.confirm_removal {
            annotations[marks::CONFIRM_REMOVAL] = count.to_string().into();
        }
        let ask = self.address().merge(&json!({"metadata": {"annotations": annotations}}));
        if let Err(error) = hub::write_own(hub, ask).await {
            let guarded = error.to_string().contains(marks::CONFIRM_REMOVAL);
            let hint = if guarded { " (--confirm-removal COUNT sets that annotation)" } else { "" };
            bail!("cannot ask for the copies on {name} to be removed: {error}{hint}");
        }

        let deadline = Instant::now() + self.timeout;
        let mut shown = 0;
        loop {
            // The pause comes first: the record of a copy that admission has just written follows it.
            tokio::time::sleep(RECORDS_POLL).await;
            let mut left = self.copies(hub).await?;
            let count = left.len();
            if count == 0 {
                return Ok(());
            }
            if std::mem::replace(&mut shown, count) != count {
                say!("Copies left on {name}: {count}");
            }
            left.truncate(COPIES_SHOWN);
            ensure!(
                Instant::now() < deadline,
                "{name} is still joined, because after {:?} it has copies left ({count}):\n  {}\n\
                 Removal goes on. Run this again to wait, or leave without --remove-copies. To call it off:\n  \
                 kubectl annotate membercluster {name} {}-",
                self.timeout,
                left.join("\n  "),
                marks::REMOVE_COPIES
            );
        }
    }

    /// A line for each record, app or Mirror that still has an entry for the member.
    async fn copies(&self, hub: &Client) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for resource in [Resource::of::<Propagation>(), Resource::of::<ClusterPropagation>()] {
            for record in hub.list(&Source::all(resource)).await.context("cannot list the records")? {
                let entry = record.list("/status/clusters").iter().find(|entry| entry["name"] == *self.name);
                lines.extend(entry.map(|entry| {
                    let place = record.namespace().map(|namespace| format!("{namespace}/")).unwrap_or_default();
                    let (kind, name) = (record.text("/spec/resource/kind"), record.text("/spec/resource/name"));
                    let line = format!("{kind} {place}{name}: {} {}", entry.text("/state"), entry.text("/message"));
                    line.trim_end().into()
                }));
            }
        }
        for app in hub.list(&Source::all(Resource::of::<MultiClusterApp>())).await.context("cannot list the apps")? {
            let target = app.list("/status/targets").iter().find(|target| target["cluster"] == *self.name);
            lines.extend(target.map(|target| format!("{}: {}", ObjectKey::of(&app), target.text("/state"))));
        }
        for mirror in hub.list(&Source::all(Resource::of::<Mirror>())).await.context("cannot list the Mirrors")? {
            let entry = mirror.list("/status/clusters").iter().find(|entry| entry["name"] == *self.name);
            lines.extend(entry.map(|entry| format!("{}: {}", ObjectKey::of(&mirror), entry.text("/state"))));
        }
        Ok(lines)
    }

    async fn gone(&self, hub: &Client, member: &Value) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        while let Some(held) = hub.find(self.address()).await?.filter(|held| held.uid() == member.uid()) {
            let finalizers = held.at("/metadata/finalizers");
            ensure!(Instant::now() < deadline, "the MemberCluster {} is still held by {finalizers}", self.name);
            tokio::time::sleep(hub::POLL).await;
        }
        Ok(())
    }
}

fn secret_address(name: &str) -> Call {
    Call::object(&Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE), name)
}

async fn revoke(account: &Account, secret: &Value) -> Result<()> {
    let kubeconfig = BASE64_STANDARD.decode(secret.text(&format!("/data/{KUBECONFIG_KEY}")))?;
    let member = Client::new(&inline_config(&kubeconfig).await?)?;
    Ok(tokio::time::timeout(REVOKE_WITHIN, account.revoke(&member)).await.context("it does not answer")??)
}

/// The server reads the request in the member's Secret, passes it to the agent, and answers in the same place.
async fn revoke_through_agent(hub: &Client, secret: &Value) -> Result<()> {
    let has_left = |secret: &Value| secret["data"][AGENT_STATE_KEY] == BASE64_STANDARD.encode(LEFT);
    let (address, deadline) = (secret_address(secret.name()), Instant::now() + REVOKE_WITHIN);
    if !has_left(secret) {
        hub.send(address.clone().merge(&json!({"stringData": {AGENT_STATE_KEY: LEAVING}}))).await?;
    }
    while !has_left(&hub.json(address.clone()).await?) {
        ensure!(Instant::now() < deadline, "its agent does not answer");
        tokio::time::sleep(hub::POLL).await;
    }
    Ok(())
}
