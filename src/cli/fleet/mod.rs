//! The commands that look at the fleet, all through the aggregated API.

mod diff;
mod explain;
mod files;
mod get;
mod kinds;
mod mirrors;
pub(super) mod output;
mod prune;
mod reach;
mod status;
mod sync;
mod version;
mod wait;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{hub::HubArgs, kubeconfig::Connection};
use crate::{
    api::{
        self, MemberCluster, ObjectRef, Resource,
        fleet::{Family, Outlook, PreviewSpec, PreviewStatus},
        text,
    },
    client::{ApiError, Call},
};

/// The hub ends a request after this long.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show objects by members, as a grid
    Status(status::Status),
    /// Say why an object is where it is
    Explain(explain::Explain),
    /// Show what applying files would change on each member. Exits with 0 for nothing, 1 for changes, 2 for an error or a refusal
    Diff(diff::Diff),
    /// Retry an object's copies now
    Sync(sync::Sync),
    /// Wait until an object is in step and healthy on every member
    Wait(wait::Wait),
    /// List orphaned copies, and remove them if you agree
    Prune(prune::Prune),
    /// List a kind across all members
    Get(get::Get),
    /// Print a kubeconfig that reaches a member through the hub
    Kubeconfig(reach::Kubeconfig),
    /// Print the versions of this program and of the server
    Version(version::Version),
    /// Print a script that completes these commands in a shell
    Completion { shell: clap_complete::Shell },
}

impl Command {
    pub fn run(self, hub: &HubArgs) -> Result<()> {
        let run = async {
            match self {
                Self::Status(command) => command.run(hub).await,
                Self::Explain(command) => command.run(hub).await,
                Self::Diff(command) => command.run(hub).await.map_err(|error| match error.is::<Exit>() {
                    true => error,
                    false => Exit(2, Some(error)).into(),
                }),
                Self::Sync(command) => command.run(hub).await,
                Self::Wait(command) => command.run(hub).await,
                Self::Prune(command) => command.run(hub).await,
                Self::Get(command) => command.run(hub).await,
                Self::Kubeconfig(command) => command.run(hub).await,
                Self::Version(command) => command.run(hub).await,
                Self::Completion { shell } => {
                    let (mut command, mut script) = (<super::Cli as clap::CommandFactory>::command(), Vec::new());
                    clap_complete::generate(shell, &mut command, "lockstep", &mut script);
                    say!("{}", String::from_utf8_lossy(&script));
                    Ok(())
                }
            }
        };
        super::block_on(run)
    }
}

/// Ends the program with an exit code of its own, after an error if there is one.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub struct Exit(pub u8, pub Option<anyhow::Error>);

impl Exit {
    pub fn report(&self) -> ExitCode {
        self.1.iter().for_each(|error| eprintln!("error: {}", text::causes(error.as_ref())));
        self.0.into()
    }
}

#[derive(clap::Args)]
struct Within {
    /// The namespace [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

#[derive(clap::Args)]
struct Across {
    #[command(flatten)]
    within: Within,
    /// Every namespace, and what is in none
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

/// One hub object.
#[derive(clap::Args)]
struct Subject {
    /// Such as deploy/web, or deployment web
    #[arg(value_name = "KIND/NAME", num_args = 1..=2, required = true)]
    words: Vec<String>,
    #[command(flatten)]
    within: Within,
}

/// A hub whose aggregated API answers.
struct Fleet {
    hub: Connection,
    server_version: String,
}

impl Fleet {
    async fn connect(hub: &HubArgs) -> Result<Self> {
        let hub = hub.connect().await?;
        let url = &hub.config.cluster_url;
        let asked = hub.client.json(Call::group_version(&Family::Cluster.resource(false)));
        match output::waiting("Reaching the hub", asked).await {
            Ok(served) => Ok(Self { server_version: served["serverVersion"].as_str().unwrap_or("").into(), hub }),
            Err(error) if error.is(404) => {
                if hub.client.send(Call::group_version(&Resource::of::<MemberCluster>())).await.is_err() {
                    bail!(
                        "Lockstep is not installed on {url}: run `lockstep install`, or choose the hub with --context"
                    );
                }
                bail!("the fleet API is not registered on {url}: start `lockstep serve`, without --fleet-api=false")
            }
            Err(error) if matches!(error.code(), Some(500..)) => bail!(
                "the Lockstep server is not running, or the hub cannot reach it ({error}): start `lockstep serve`, \
                 and see `kubectl describe apiservice v1alpha1.fleet.lockstep.dev`"
            ),
            Err(error) => Err(error).with_context(|| format!("cannot read from the hub at {url}")),
        }
    }

    fn namespace<'a>(&'a self, within: &'a Within) -> &'a str {
        within.namespace.as_deref().unwrap_or(&self.hub.config.default_namespace)
    }

    fn scope<'a>(&'a self, across: &'a Across) -> Option<&'a str> {
        (!across.all_namespaces).then(|| self.namespace(&across.within))
    }

    /// The object that `KIND/NAME` or `KIND NAME` means, and its namespace if its kind has one.
    async fn find<'a>(&'a self, words: &[String], within: &'a Within) -> Result<(ObjectRef, Option<&'a str>)> {
        let joined = words.join("/");
        let parts = joined.split_once('/').filter(|(_, name)| text::is_path_segment(name));
        let (kind, name) = parts.with_context(|| format!("expected KIND/NAME, such as deploy/web, not {joined:?}"))?;
        let resource = kinds::resolve(&self.hub.client, Call::path(""), kind).await?;
        let (api_version, kind) = (resource.api_version(), resource.kind.kind.to_string());
        Ok((ObjectRef { api_version, kind, name: name.into() }, resource.namespaced.then(|| self.namespace(within))))
    }

    /// Creates a preview, a sync or a prune, and returns its status.
    async fn ask<T: DeserializeOwned>(
        &self,
        family: Family,
        namespace: Option<&str>,
        spec: &impl Serialize,
    ) -> Result<T, ApiError> {
        let call = Call::collection(&family.resource(namespace.is_some()), namespace).create(&json!({"spec": spec}));
        let answer: Value = self.hub.client.json(call.timeout(PATIENCE)).await?;
        api::parse(&answer["status"]).map_err(|error| ApiError::Transport(format!("the answer's status.{error}")))
    }

    async fn outlook(&self, object: &ObjectRef, namespace: Option<&str>) -> Result<Outlook> {
        let spec = PreviewSpec { resource: Some(object.clone()), ..PreviewSpec::default() };
        let preview: PreviewStatus = self.ask(Family::Preview, namespace, &spec).await?;
        let key = object.key(namespace);
        preview
            .objects
            .into_iter()
            .find(|it| it.key() == key)
            .ok_or_else(|| anyhow!("the server says nothing of {key}"))
    }
}
