//! `lockstep join`: give the hub an account on a member, and wait until the server uses it.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::{
    account::{Account, owned_by},
    agent_setup, args,
    hub::{self, HubArgs},
    kubeconfig::{Connection, Credential, kube_system},
};
use crate::{
    agent::wire,
    api::{
        self, AGENT_DIGEST_KEY, AGENT_STATE_KEY, KUBECONFIG_KEY, Labels, MemberCluster, Resource, SYSTEM_NAMESPACE,
        json::Object, text,
    },
    client::{Call, Client, Source, inline_config},
    demo::write_private,
};

const TOKEN_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a member's authorizer may take to see a new binding.
const RIGHTS_WITHIN: Duration = Duration::from_secs(15);
/// The cluster that a MemberCluster was joined to. It stands in for `status.id` until the server has written that.
const JOINED_ID: &str = "lockstep.dev/joined-id";
/// What `--token-lifetime` last said.
const JOINED_LIFETIME: &str = "lockstep.dev/token-lifetime";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("agent_runs").requires("agent"))]
pub struct Join {
    /// The member's name on the hub
    #[arg(value_parser = args::member_name)]
    name: String,
    /// An administrator's kubeconfig for the member. It is used once, and not stored
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: PathBuf,
    /// That kubeconfig's context for the member [default: the current one]
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,
    /// A label for policies to select the member by. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = args::label)]
    labels: Vec<(String, String)>,
    /// Grant rights in this namespace alone. May be repeated [default: as joined before, or everywhere]
    #[arg(long = "only-namespace", value_name = "NAMESPACE", value_parser = args::namespace)]
    only_namespaces: Vec<String>,
    /// How long each of the account's tokens lasts. It is renewed after a third of that [default: as joined before, or 168h]
    #[arg(long, value_name = "DURATION", value_parser = args::token_lifetime, conflicts_with = "image")]
    token_lifetime: Option<Duration>,
    /// The member accepts no connections: an agent there dials the server, and the hub gets no token
    #[arg(long, requires = "agent_runs")]
    agent: bool,
    /// Run the agent on the member, as a Deployment of this Lockstep image
    #[arg(long, group = "agent_runs", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Write a kubeconfig for an agent that you run yourself, and do not wait for the member to be Ready
    #[arg(long, group = "agent_runs", value_name = "FILE")]
    agent_kubeconfig: Option<PathBuf>,
    /// Give the hub a token for a member that joined with --agent, and retire the agent
    #[arg(long, conflicts_with = "agent")]
    direct: bool,
    /// How long to wait for the member to be Ready
    #[arg(long, default_value = "60s", value_parser = args::duration)]
    timeout: Duration,
}

impl Join {
    pub async fn run(self, hub: &HubArgs) -> Result<()> {
        let name = &self.name;
        let hub = hub.connect().await?;
        let config = hub::installed(&hub).await?;
        let account = Account::of(&config.id);
        let member = Connection::from_file(&self.member_kubeconfig, self.member_context.as_deref()).await?;
        let url = &member.config.cluster_url;
        ensure!(url.scheme_str() == Some("https"), "the member's address {url} is not https://");
        let id = member.cluster_id().await?;
        let earlier = self.earlier(&hub.client, &id).await?;

        // Renewing a credential must never widen it.
        let before = earlier.iter().flat_map(|earlier| earlier.list("/spec/onlyNamespaces"));
        let only_namespaces = Vec::from_iter(match self.only_namespaces.is_empty() {
            true => before.filter_map(|namespace| namespace.as_str().map(String::from)).collect(),
            false => BTreeSet::from_iter(self.only_namespaces.clone()),
        });
        let had_agent = earlier.as_ref().is_some_and(|earlier| earlier.text("/spec/connection") == "Agent");
        ensure!(
            !had_agent || self.agent || self.direct,
            "{name} has joined through an agent: give --agent again, or --direct to hand the hub a token for it"
        );
        let agent = match self.agent {
            true => Some(agent_setup::settings(&hub.client, &config, name).await?),
            false => None,
        };
        let register = self.registration(earlier.as_ref(), &id, &only_namespaces);
        let refused = || format!("cannot register {name} on the hub");
        // Nothing is made on the member for a join that the hub would refuse.
        hub::write_own(&hub.client, register.clone().dry_run(true)).await.with_context(refused)?;

        let prepare = async {
            // Whoever held the account's tokens until now is not to keep them.
            if earlier.is_some() && had_agent != self.agent {
                account.void_tokens(&member.client).await?;
            }
            let owner = account.grant(&member.client, &only_namespaces, self.connection()).await?;
            if had_agent || self.agent {
                agent_setup::put(&member.client, &account, &owner, agent.as_ref(), self.image.as_deref()).await?;
            }
            anyhow::Ok(())
        };
        prepare.await.with_context(|| format!("on the member {name}"))?;
        let token = async || {
            let before = earlier.as_ref().and_then(|earlier| args::duration(earlier.annotation(JOINED_LIFETIME)?).ok());
            let lifetime = self.token_lifetime.or(before).unwrap_or(TOKEN_LIFETIME);
            let credential = member.credential(&account.name, lifetime).await?;
            try_out(&credential)
                .await
                .with_context(|| format!("the new ServiceAccount's token does not work at {url}"))?;
            anyhow::Ok(credential.kubeconfig)
        };
        if let Some(path) = &self.agent_kubeconfig {
            write_private(path, &token().await?)?;
        }
        let (key, value) = match &agent {
            Some(settings) => (AGENT_DIGEST_KEY, wire::digest(&settings.credential)),
            None => (KUBECONFIG_KEY, token().await?),
        };
        let registered = hub::write_own(&hub.client, register).await.with_context(refused)?;
        self.store(&hub.client, &registered, key, &value).await?;

        if let Some((path, settings)) = self.agent_kubeconfig.as_ref().zip(agent) {
            say!(
                "{name} is registered. It is Ready once its agent runs where it reaches {url} and {}:",
                settings.address
            );
            say!("  lockstep agent --agent-kubeconfig {}", args::shell_word(path));
            return Ok(());
        }
        let ready = self.ready(&hub.client).await?;
        let scope = match only_namespaces.is_empty() {
            true => String::new(),
            false => format!(", with rights only in {}", text::some_of(&only_namespaces)),
        };
        let way = if self.agent { "through its agent".into() } else { format!("at {url}") };
        say!("{name} is Ready: Kubernetes {} {way}{scope}.", ready.text("/status/version"));
        Ok(())
    }

    fn connection(&self) -> api::Connection {
        if self.agent { api::Connection::Agent } else { api::Connection::Direct }
    }

    fn secret_name(&self) -> String {
        format!("member-{}", self.name)
    }

    /// The MemberCluster of an earlier join of this cluster under this name.
    async fn earlier(&self, hub: &Client, id: &str) -> Result<Option<Value>> {
        let members = hub.list(&Source::all(Resource::of::<MemberCluster>())).await.context("cannot list members")?;
        let mut earlier = None;
        for member in members {
            let known = member.at("/status/id").as_str().or(member.annotation(JOINED_ID));
            let name = member.name();
            if name != self.name {
                ensure!(known != Some(id), "this cluster has already joined, as {name}");
                continue;
            }
            ensure!(
                known.is_none_or(|known| known == id),
                "{name} is already the name of another cluster: choose a new name, or run `lockstep leave {name}` first"
            );
            ensure!(!member.is_deleting(), "{name} is still leaving: try again when its MemberCluster is gone");
            earlier = Some(member);
        }
        Ok(earlier)
    }

    /// A merge keeps the labels, taints and other settings that an earlier join or a person gave.
    fn registration(&self, earlier: Option<&Value>, id: &str, only_namespaces: &[String]) -> Call {
        let members = Resource::of::<MemberCluster>();
        let labels = Labels::from_iter(self.labels.iter().cloned());
        let mut object = json!({
            "apiVersion": members.api_version(), "kind": "MemberCluster",
            "metadata": {"name": self.name, "labels": labels, "annotations": {JOINED_ID: id}},
            "spec": {"connection": self.connection(), "secretRef": {"name": self.secret_name()}},
        });
        if let Some(lifetime) = self.token_lifetime {
            object["metadata"]["annotations"][JOINED_LIFETIME] = format!("{}s", lifetime.as_secs()).into();
        }
        if !only_namespaces.is_empty() {
            object["spec"]["onlyNamespaces"] = json!(only_namespaces);
        }
        match earlier {
            None => Call::collection(&members, None).create(&object),
            Some(_) => Call::object(&members, None, &self.name).merge(&object),
        }
    }

    /// Nothing of an earlier join stays in the Secret.
    async fn store(&self, hub: &Client, owner: &Value, key: &str, value: &str) -> Result<()> {
        let (name, secrets) = (self.secret_name(), Resource::of::<Secret>());
        let mut secret = json!({
            "metadata": {"name": name, "ownerReferences": owned_by(owner)},
            "data": {key: BASE64_STANDARD.encode(value)},
        });
        let stored = match hub.send(Call::collection(&secrets, Some(SYSTEM_NAMESPACE)).create(&secret)).await {
            Err(error) if error.is(409) => {
                for other in
                    [KUBECONFIG_KEY, AGENT_DIGEST_KEY, AGENT_STATE_KEY].into_iter().filter(|other| *other != key)
                {
                    secret["data"][other] = Value::Null;
                }
                hub.send(Call::object(&secrets, Some(SYSTEM_NAMESPACE), &name).merge(&secret)).await
            }
            created => created,
        };
        stored.map(drop).with_context(|| format!("cannot store the Secret {SYSTEM_NAMESPACE}/{name}"))
    }

    async fn ready(&self, hub: &Client) -> Result<Value> {
        let (name, deadline) = (&self.name, Instant::now() + self.timeout);
        loop {
            let member = hub.json(Call::object(&Resource::of::<MemberCluster>(), None, name)).await;
            let problem = match member {
                Err(error) if error.is_absent() => bail!("the MemberCluster {name} was deleted meanwhile"),
                Err(error) => format!("the hub does not answer: {error}"),
                Ok(member) => match member.condition("Ready").filter(|ready| is_current(&member, ready)) {
                    Some(ready) if ready["reason"] == "AgentAway" => {
                        format!(
                            "its agent has not connected: see the Pods in the member's {SYSTEM_NAMESPACE}, and their log"
                        )
                    }
                    Some(ready) if ready["status"] == "True" => return Ok(member),
                    Some(ready) => format!("{}: {}", ready.text("/reason"), ready.text("/message")),
                    None => {
                        "nothing has looked at it, so the Lockstep server is not running: start `lockstep serve`".into()
                    }
                },
            };
            ensure!(
                Instant::now() < deadline,
                "{name} is registered, but not Ready after {:?}: {problem}",
                self.timeout
            );
            tokio::time::sleep(hub::POLL).await;
        }
    }
}

fn is_current(member: &Value, condition: &Value) -> bool {
    condition.int("/observedGeneration").max(member.int("/status/observedGeneration"))
        >= member.int("/metadata/generation")
}

/// Uses the credential as the server will. A proxy in front of the member may not accept its tokens.
async fn try_out(credential: &Credential) -> Result<()> {
    let client = Client::new(&inline_config(credential.kubeconfig.as_bytes()).await?)?;
    let deadline = Instant::now() + RIGHTS_WITHIN;
    loop {
        match client.send(kube_system()).await {
            Err(error) if (error.is(401) || error.is(403)) && Instant::now() < deadline => {
                tokio::time::sleep(hub::POLL).await
            }
            answer => return Ok(answer.map(drop)?),
        }
    }
}
