//! Leader election. Expiry is timed on this process's monotonic clock, never by comparing clocks.

use std::time::Duration;

use k8s_openapi::api::coordination::v1;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    api::{Resource, SYSTEM_NAMESPACE, json::Object},
    client::{ApiError, Call, Client},
};

const NAME: &str = "lockstep";
const DURATION: Duration = Duration::from_secs(15);
/// A leader that has not renewed for this long stops, which leaves its last writes five seconds to land.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub struct Lease {
    client: Client,
    /// No two running servers share one, so a restarted server may take its own lease back at once.
    identity: String,
}

impl Lease {
    pub fn new(client: Client, identity: String) -> Self {
        Self { client, identity }
    }

    fn call(&self) -> Call {
        Call::object(&Resource::of::<v1::Lease>(), Some(SYSTEM_NAMESPACE), NAME).timeout(RENEW_DEADLINE / 2)
    }

    /// Waits for the lease. Returns the time from which it counts.
    pub async fn acquire(&self) -> Instant {
        let mut unchanged = (String::new(), Instant::now());
        loop {
            let began = Instant::now();
            let vacant = |lease: &Value| {
                let (version, held) = (lease.resource_version(), !lease.text("/spec/holderIdentity").is_empty());
                if unchanged.0 != version && !version.is_empty() {
                    unchanged = (version.into(), Instant::now());
                }
                // The holder of a Lease that has been deleted goes on leading, and makes it again.
                let deleted = version.is_empty() && !unchanged.0.is_empty();
                !(held || deleted) || unchanged.1.elapsed() > DURATION
            };
            match self.claim(vacant).await {
                Ok(true) if began.elapsed() < RENEW_DEADLINE / 2 => return began,
                Ok(_) => {}
                Err(error) => tracing::debug!(%error, "cannot claim the lease"),
            }
            sleep(RETRY).await;
        }
    }

    /// Renews the lease, and returns when it is lost.
    pub async fn hold(&self, mut renewed: Instant) {
        loop {
            let attempt = async {
                sleep(RETRY).await;
                (Instant::now(), self.claim(|lease| lease.resource_version().is_empty()).await)
            };
            match timeout_at(renewed + RENEW_DEADLINE, attempt).await {
                Ok((began, Ok(true))) => renewed = began,
                Ok((_, Err(error))) => tracing::warn!(%error, "cannot renew the lease"),
                Ok((_, Ok(false))) | Err(_) => return,
            }
        }
    }

    /// Lets another replica lead at once. Call it after the controllers have stopped.
    pub async fn release(&self) -> Result<(), ApiError> {
        let give_up = async || {
            let stored = self.client.find(self.call()).await?;
            let held = stored.filter(|lease| lease.text("/spec/holderIdentity") == self.identity);
            let Some(mut lease) = held else { return Ok(()) };
            lease["spec"]["holderIdentity"] = Value::Null;
            self.client.send(self.call().replace(&lease)).await.map(drop)
        };
        match give_up().await {
            // A last renewal was still on its way.
            Err(error) if error.is(409) => give_up().await,
            outcome => outcome,
        }
    }

    /// `vacant` says whether a Lease that does not name this replica may be taken. An absent one has no version.
    async fn claim(&self, vacant: impl FnOnce(&Value) -> bool) -> Result<bool, ApiError> {
        let stored = self.client.find(self.call()).await?;
        let mut lease = stored.clone().unwrap_or_else(|| json!({"metadata": {"name": NAME}}));
        let now = format!("{:.6}", jiff::Timestamp::now());
        let holder = lease.text("/spec/holderIdentity");
        if holder != self.identity {
            if !vacant(&lease) {
                return Ok(false);
            }
            let transitions = lease.int("/spec/leaseTransitions") + 1;
            lease["spec"] =
                json!({"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions});
        }
        lease["spec"]["renewTime"] = now.into();
        lease["spec"]["leaseDurationSeconds"] = DURATION.as_secs().into();
        let write = match stored {
            Some(_) => self.call().replace(&lease),
            None => Call::collection(&Resource::of::<v1::Lease>(), Some(SYSTEM_NAMESPACE)).create(&lease),
        };
        self.client.send(write.timeout(RENEW_DEADLINE / 2)).await.map(|_| true)
    }
}
