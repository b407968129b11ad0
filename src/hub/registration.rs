//! Keeps the webhook configurations. Any replica widens them; only the leader narrows them.
//!
//! The validating configuration is the source of truth, changed by compare-and-swap. The mutating one follows it.
//! CAs and paths are taken from what is read after it, so that a replica with an old view takes back nothing.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::ConfigMap,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Hub, Replica, Trust, Webhook,
    webhooks::{CONFIGURATION, Hooks, PROBE_LABEL},
};
use crate::{
    api::{
        Resource, SYSTEM_NAMESPACE,
        json::{Object, contains},
        text,
    },
    client::{ApiError, Call, Client},
    plan::Reach,
};

const STATE: &str = "lockstep.dev/registration";

/// What the validating configuration says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registered {
    pub reach: Reach,
    /// Asked for by admissions since the leader last looked. Their policies may not be stored yet.
    pub asked: Reach,
    /// Rises with each change to the webhooks.
    revision: u64,
    /// Of the webhooks at revision 0.
    digest: String,
}

impl Registered {
    pub(super) fn read(configuration: &Value) -> Self {
        configuration.annotation(STATE).and_then(|state| serde_json::from_str(state).ok()).unwrap_or_default()
    }

    pub(super) fn revise(&mut self, digest: String) {
        if digest != self.digest {
            // From the clock too, so that it still rises after the configuration was deleted.
            self.revision = self.revision.saturating_add(1).max(jiff::Timestamp::now().as_millisecond().unsigned_abs());
            self.digest = digest;
        }
    }
}

pub struct Registration {
    hub: Arc<Hub>,
    /// How long the hub waits for the verdict on a user's object.
    pub timeout: Duration,
    /// The CAs that this replica needs trusted.
    needed: ArcSwap<Trust>,
    /// One change at a time in this process spares it from racing itself.
    turn: tokio::sync::Mutex<()>,
}

impl Registration {
    pub fn new(hub: Arc<Hub>, timeout: Duration) -> Self {
        Self { hub, timeout, needed: ArcSwap::default(), turn: Default::default() }
    }

    /// Sets the CAs that every update from now on adds. Returns whether they are other ones than before.
    pub fn need(&self, trust: Trust) -> bool {
        *self.needed.swap(Arc::new(trust.clone())) != trust
    }

    /// Updates the webhooks only if their CAs are not those that the replicas claim, and returns these. Any other
    /// difference is the leader's to repair, since replicas of two versions would undo each other's work.
    pub async fn keep_trust(&self) -> Result<Trust, ApiError> {
        let stored = Self::stored_trust(&self.hub).await?;
        let claimed = self.claimed(stored.clone().unwrap_or_default()).await?;
        if stored.is_some_and(|stored| stored != claimed) {
            self.update(|_| ()).await?;
        }
        Ok(claimed)
    }

    /// The CAs of the validating configuration, read afresh.
    pub async fn stored_trust(hub: &Hub) -> Result<Option<Trust>, ApiError> {
        let address = Call::object(&Resource::of::<ValidatingWebhookConfiguration>(), None, CONFIGURATION);
        Ok(hub.client.find(address).await?.as_ref().map(Trust::registered))
    }

    /// This replica's CAs, and those of `stored` that any replica claims.
    async fn claimed(&self, stored: Trust) -> Result<Trust, ApiError> {
        let needed = self.needed.load_full();
        let replicas = if needed.covers(&stored) { Vec::new() } else { Replica::all(&self.hub.client).await? };
        Ok(stored.only(|id| replicas.iter().any(|replica| replica.holds.authorities.contains(id))).with(&needed))
    }

    /// Reads the keys again if the stored paths have another secret than this replica would give them.
    async fn check_keys(&self, validating: Option<&Value>) -> Result<(), ApiError> {
        let secret = self.hub.keys.paths().secret(Webhook::Own.route());
        if validating.is_some_and(|stored| stored.at("/webhooks/0/clientConfig").to_string().contains(&secret)) {
            return Ok(());
        }
        self.hub.keys.refresh().await.map_err(|error| ApiError::Transport(format!("{error:#}")))
    }

    /// Makes the webhooks cover `reach` too. Returns the revision that does.
    pub async fn widen(&self, reach: &Reach) -> Result<u64, ApiError> {
        self.update(|state| {
            state.reach = state.reach.widened(reach);
            state.asked = state.asked.widened(reach);
        })
        .await
    }

    /// Applies `change`, and repairs whatever else differs. Writes nothing if all is as it should be.
    pub async fn update(&self, mut change: impl FnMut(&mut Registered)) -> Result<u64, ApiError> {
        let _turn = self.turn.lock().await;
        let mut attempts = 0..20;
        loop {
            match self.try_update(&mut change).await {
                Err(error) if error.is(409) && attempts.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    async fn try_update(&self, change: &mut impl FnMut(&mut Registered)) -> Result<u64, ApiError> {
        let resources =
            [Resource::of::<ValidatingWebhookConfiguration>(), Resource::of::<MutatingWebhookConfiguration>()];
        // The follower is read first, so that its version guards against a newer leader than the one read next.
        let mutating = self.hub.client.find(Call::object(&resources[1], None, CONFIGURATION)).await?;
        let validating = self.hub.client.find(Call::object(&resources[0], None, CONFIGURATION)).await?;
        let mut state = validating.as_ref().map(Registered::read).unwrap_or_default();
        change(&mut state);
        self.check_keys(validating.as_ref()).await?;
        let trust = self.claimed(validating.as_ref().map(Trust::registered).unwrap_or_default()).await?;
        let (hub, paths, trust, timeout) = (&*self.hub, &self.hub.keys.paths(), &trust, self.timeout);
        let hooks = Hooks { hub, paths, trust, timeout, reach: &state.reach, revision: 0 };
        let digest = text::short_digest(&json!(hooks.validating()).to_string());
        state.revise(digest);
        let hooks = Hooks { hub, paths, trust, timeout, reach: &state.reach, revision: state.revision };
        self.put(&resources[0], validating, hooks.validating(), Some(json!(state).to_string())).await?;
        self.put(&resources[1], mutating, hooks.mutating(), None).await?;
        Ok(state.revision)
    }

    async fn put(
        &self,
        resource: &Resource,
        stored: Option<Value>,
        webhooks: Vec<Value>,
        state: Option<String>,
    ) -> Result<(), ApiError> {
        let mut wanted = json!({"metadata": {"name": CONFIGURATION}, "webhooks": webhooks});
        if let Some(state) = state {
            wanted["metadata"]["annotations"] = json!({STATE: state});
        }
        let write = match stored {
            Some(stored) if contains(&stored, &wanted) => return Ok(()),
            Some(mut stored) => {
                json_patch::merge(&mut stored, &wanted);
                Call::object(resource, None, CONFIGURATION).replace(&stored)
            }
            None => {
                // An uninstall of which this replica has yet to hear may have removed it.
                self.hub.confirm_installation().await;
                Call::collection(resource, None).create(&wanted)
            }
        };
        self.hub.client.send(write).await.map(drop)
    }

    /// Whether one dry run reaches both kinds of webhook, at `revision` or later.
    pub async fn probe(client: &Client, revision: u64, patience: Duration) -> Result<bool, ApiError> {
        let probe = json!({"metadata": {"generateName": "lockstep-probe-", "labels": {PROBE_LABEL: "true"}}});
        let probe = Call::collection(&Resource::of::<ConfigMap>(), Some(SYSTEM_NAMESPACE)).create(&probe).dry_run(true);
        let answer = client.send(probe.timeout(patience)).await?;
        let seen = answer.warnings.iter().filter_map(|warning| warning.split(' ').next()?.parse::<u64>().ok());
        Ok(seen.filter(|seen| *seen >= revision).count() >= 2)
    }

    /// Waits until the hub calls both kinds of webhook at `revision` or later.
    pub async fn in_force(&self, revision: u64, patience: Duration) -> Result<(), String> {
        let (deadline, mut pause) = (tokio::time::Instant::now() + patience, Duration::from_millis(5));
        loop {
            if Self::probe(&self.hub.client, revision, patience).await.map_err(|error| error.to_string())? {
                return Ok(());
            }
            if tokio::time::Instant::now() > deadline {
                return Err("the hub's API server does not call Lockstep's webhooks".into());
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }
}
