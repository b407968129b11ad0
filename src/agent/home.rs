//! The agent's own member: its API server, and the Secret there that holds the agent's settings.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::{core::v1::Secret, rbac::v1::ClusterRole};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::RETRY_CEILING;
use crate::{
    api::{MemberName, Resource, SYSTEM_NAMESPACE},
    client::{ApiError, Backoff, Call, Client, own_account},
};

const TRUST_KEY: &str = "ca.crt";
const TIMEOUT: Duration = Duration::from_secs(5);

/// What `join` leaves on a member for its agent, in a Secret that is named like the account.
#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The `HOST:PORT` to dial.
    pub address: String,
    pub member: MemberName,
    /// Lets the agent in, as this member.
    pub credential: String,
    /// The CAs that may vouch for the server, in PEM.
    pub trust: String,
}

impl Settings {
    /// A Secret's `data`.
    pub fn to_data(&self) -> Value {
        let [address, member, credential, trust] = [&self.address, self.member.as_str(), &self.credential, &self.trust]
            .map(|text| BASE64_STANDARD.encode(text));
        json!({"address": address, "member": member, "credential": credential, TRUST_KEY: trust})
    }

    pub(super) fn from_data(data: &Value) -> Result<Self> {
        let entry = |key: &str| {
            let bytes = data[key].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
            bytes.and_then(|bytes| String::from_utf8(bytes).ok()).with_context(|| format!("it has no text under {key}"))
        };
        Ok(Self {
            address: entry("address")?,
            member: entry("member")?.as_str().into(),
            credential: entry("credential")?,
            trust: entry(TRUST_KEY)?,
        })
    }
}

pub(super) struct Home {
    pub client: Client,
    /// The name of the ServiceAccount, of the ClusterRole that owns it, and of the Secret.
    pub account: String,
    known: Mutex<Known>,
}

struct Known {
    /// As the Secret had them when it was last read or written.
    stored: Settings,
    /// These are ahead while a new CA cannot be stored.
    used: Arc<Settings>,
}

impl Home {
    /// Waits for an API server that is away, and fails for one that says no.
    pub async fn find(client: Client) -> Result<Self> {
        let mut backoff = Backoff::default();
        loop {
            let error = match Self::read(&client).await {
                Ok(home) => return Ok(home),
                Err(error) => error,
            };
            // An API server that is starting answers 403 until it has read its roles.
            if error.downcast_ref::<ApiError>().is_none_or(|error| error.is(401) || error.is_absent()) {
                bail!("{error:#}: run `lockstep join --agent` for this member");
            }
            tracing::warn!(error = format!("{error:#}"), "waiting for the member's API server");
            tokio::time::sleep(backoff.next(RETRY_CEILING)).await;
        }
    }

    async fn read(client: &Client) -> Result<Self> {
        let user = client.username().await.context("the member does not say who the agent is")?;
        let account = own_account(&user).with_context(|| format!("{user} is not an account made for an agent"))?;
        let stored = stored(client, account).await?;
        let known = Mutex::new(Known { used: Arc::new(stored.clone()), stored });
        Ok(Self { client: client.clone(), account: account.into(), known })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.known.lock().used.clone()
    }

    /// Returns whether someone has stored other settings. If they cannot be read, the known ones stand.
    pub async fn reload(&self) -> bool {
        let Ok(stored) = stored(&self.client, &self.account).await else { return false };
        let mut known = self.known.lock();
        let changed = known.stored != stored;
        if changed {
            *known = Known { used: Arc::new(stored.clone()), stored };
        }
        changed
    }

    /// Uses these CAs from now on, if any are given, and stores those in use.
    pub async fn trust(&self, bundle: String) -> Result<(), ApiError> {
        let bundle = {
            let mut known = self.known.lock();
            if !bundle.is_empty() {
                Arc::make_mut(&mut known.used).trust = bundle;
            }
            if known.stored.trust == known.used.trust {
                return Ok(());
            }
            known.used.trust.clone()
        };
        let patch = json!({"data": {TRUST_KEY: BASE64_STANDARD.encode(&bundle)}});
        self.client.send(secret(&self.account).merge(&patch)).await?;
        tracing::info!("stored the hub's new CA bundle on the member");
        self.known.lock().stored.trust = bundle;
        Ok(())
    }

    /// The garbage collector then takes the account, the Secret and the agent's Deployment.
    pub async fn revoke(&self) -> Result<(), ApiError> {
        let owner = Call::object(&Resource::of::<ClusterRole>(), None, &self.account);
        self.client.find(owner.delete(json!({})).timeout(TIMEOUT)).await.map(drop)
    }
}

fn secret(account: &str) -> Call {
    Call::object(&Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE), account).timeout(TIMEOUT)
}

async fn stored(client: &Client, account: &str) -> Result<Settings> {
    let read = async { Settings::from_data(&client.json(secret(account)).await?["data"]) };
    read.await.with_context(|| format!("cannot read the Secret {SYSTEM_NAMESPACE}/{account}"))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn settings_are_read_as_stored_and_bytes_that_are_no_text_are_named(text in ".*", bytes in vec(any::<u8>(), 0..20)) {
            let settings = Settings { address: text.clone(), member: "a".into(), credential: text.clone(), trust: text };
            let mut data = settings.to_data();
            prop_assert!(Settings::from_data(&data).unwrap() == settings);
            data["credential"] = BASE64_STANDARD.encode(&bytes).into();
            let problem = Settings::from_data(&data).err().map(|error| error.to_string());
            prop_assert_eq!(problem, String::from_utf8(bytes).err().map(|_| "it has no text under credential".into()));
        }
    }
}
