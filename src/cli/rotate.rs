//! `lockstep rotate`: starts a rotation, which the running replicas carry out, and waits for its end.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};

use super::{
    args,
    hub::{self, HubArgs},
};
use crate::{
    api::{Resource, fleet},
    client::{Call, Client},
    hub::{CONFIGURATION, Holds, Replica, Rotation, Trust, tend_secret},
    server::authority,
};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Rotate {
    /// What to replace
    #[arg(value_enum)]
    credential: Credential,
    /// How long to wait until the old one is no longer trusted. With 0s the rotation is only started
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = args::pause)]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Credential {
    /// The server's own CA, and every replica's serving certificate
    Ca,
    /// The secret in the webhooks' paths
    ReviewSecret,
}

impl Rotate {
    pub async fn run(self, hub: &HubArgs) -> Result<()> {
        let hub = hub.connect().await?;
        hub::installed(&hub).await?;
        let client = &hub.client;
        let replicas = Replica::all(client).await.context("cannot list the server's replicas")?;
        let old = match self.credential {
            Credential::Ca => {
                ensure!(
                    !replicas.iter().any(|replica| replica.holds.mounted),
                    "the server takes its certificate from --tls-dir: replace the files there, and it rotates by itself"
                );
                let old = trusted(client).await?.ids();
                let replace = |data: &mut _| authority::replace(data, jiff::Timestamp::now());
                tend_secret(client, authority::SECRET, replace).await.context("cannot store a new CA")?;
                say!("Stored a new CA.");
                old
            }
            Credential::ReviewSecret => {
                Rotation::request(client).await.context("cannot store a new review secret")?;
                say!("Stored a new review secret.");
                replicas.iter().flat_map(|replica| replica.holds.review_secrets.clone()).collect()
            }
        };
        if replicas.is_empty() {
            say!("No replica is running. The old one stays trusted until one starts.");
        }
        if replicas.is_empty() || self.timeout.is_zero() {
            return Ok(());
        }
        say!("Waiting for the replicas to move to it.");
        let holds_old =
            |holds: &Holds| !(holds.authorities.is_disjoint(&old) && holds.review_secrets.is_disjoint(&old));
        let deadline = Instant::now() + self.timeout;
        loop {
            let mut behind = Replica::all(client).await?;
            behind.retain(|replica| holds_old(&replica.holds));
            let dropped = match self.credential {
                Credential::Ca => trusted(client).await?.ids().is_disjoint(&old),
                Credential::ReviewSecret => Rotation::stored(client).await? == Rotation::Resting,
            };
            if dropped && behind.is_empty() {
                say!("Every replica uses it, and the old one is no longer trusted.");
                return Ok(());
            }
            if Instant::now() > deadline {
                let names = Vec::from_iter(behind.iter().map(|replica| replica.identity.as_str()));
                bail!(
                    "the old one is still trusted after {:?}, and the rotation goes on by itself: the server's log says \
                     what it waits for (replicas that hold the old one: {})",
                    self.timeout,
                    if names.is_empty() { "none".into() } else { names.join(", ") }
                );
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// The CAs that either webhook configuration or the APIService trusts.
async fn trusted(client: &Client) -> Result<Trust> {
    let mut all = Trust::default();
    for call in [
        Call::object(&Resource::of::<ValidatingWebhookConfiguration>(), None, CONFIGURATION),
        Call::object(&Resource::of::<MutatingWebhookConfiguration>(), None, CONFIGURATION),
        Call::object(&Resource::of::<APIService>(), None, &format!("{}.{}", fleet::VERSION, fleet::GROUP)),
    ] {
        let found = client.find(call).await.context("cannot read what the hub trusts")?;
        all = all.with(&found.as_ref().map(Trust::registered).unwrap_or_default());
    }
    Ok(all)
}
