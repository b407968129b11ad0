//! The running replicas. Each keeps a Lease of its own that says which CAs it needs trusted and which review secrets
//! it accepts, so that a rotation waits for the slowest. Agents are told the list, to find them all behind one address.
//!
//! A Lease holds only ids. Whoever can write one can keep a CA trusted for longer, but cannot add one.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::{
    api::{Resource, SYSTEM_NAMESPACE, json::Object, text},
    client::{ApiError, Cache, Call, Client, Source},
};

const LABEL: &str = "lockstep.dev/replica";
const HOLDS: &str = "lockstep.dev/holds";
const PROCESS: &str = "lockstep.dev/process";
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Holds {
    pub authorities: BTreeSet<String>,
    pub review_secrets: BTreeSet<String>,
    /// Its certificate comes from files.
    pub mounted: bool,
    /// For `lockstep doctor`, which cannot dial a Pod.
    pub certificate_ends: Option<jiff::Timestamp>,
}

/// A replica as the others see it.
#[derive(Clone)]
pub struct Replica {
    pub identity: String,
    pub holds: Holds,
    /// Changes with each heartbeat.
    pub version: String,
    /// By its own clock.
    pub renewed: Option<jiff::Timestamp>,
    name: String,
}

impl Replica {
    pub const HEARTBEAT: Duration = Duration::from_secs(10);
    /// One that is silent for this long is taken for dead.
    pub const SILENCE: Duration = Duration::from_secs(60);

    pub async fn all(client: &Client) -> Result<Vec<Self>, ApiError> {
        let read = |lease: &Value| Self {
            identity: lease.text("/spec/holderIdentity").into(),
            holds: lease.annotation(HOLDS).and_then(|holds| serde_json::from_str(holds).ok()).unwrap_or_default(),
            version: lease.resource_version().into(),
            renewed: lease.time("/spec/renewTime"),
            name: lease.name().into(),
        };
        Ok(client.list(&source()).await?.iter().map(read).collect())
    }

    /// Keeps `listed` at every replica's [`Presence::process`], without end.
    pub async fn follow(client: Client, listed: watch::Sender<BTreeSet<String>>) {
        let stirred = Arc::new(Notify::new());
        let (stir, read) = (stirred.clone(), |lease: Value| lease.annotation(PROCESS).map(String::from));
        let leases = Cache::simple(client, source(), read, move || stir.notify_one());
        loop {
            stirred.notified().await;
            listed.send_replace(leases.all().iter().map(|process| process.to_string()).collect());
        }
    }

    /// Fails if it has spoken since it was read.
    pub async fn forget(&self, client: &Client) -> Result<(), ApiError> {
        client.find(address(&self.name).delete(json!({"resourceVersion": self.version}))).await.map(drop)
    }
}

/// This replica's own Lease.
pub struct Presence {
    client: Client,
    pub identity: String,
    /// A restart changes it, so that no agent takes a dead connection for one to the new process.
    pub process: String,
    holds: Mutex<Holds>,
    announced: tokio::sync::Mutex<Option<(Holds, Instant)>>,
}

impl Presence {
    pub fn new(client: Client, identity: String) -> Self {
        let process = format!("{:016x}", fastrand::u64(..));
        Self { client, identity, process, holds: Mutex::default(), announced: Default::default() }
    }

    fn name(&self) -> String {
        format!("lockstep-replica-{}", text::short_digest(&self.identity))
    }

    /// Changes what the next announcement says.
    pub fn change(&self, change: impl FnOnce(&mut Holds)) {
        change(&mut self.holds.lock());
    }

    /// Writes the Lease, if it has news or a heartbeat is due.
    pub async fn announce(&self) -> Result<(), ApiError> {
        let mut announced = self.announced.lock().await;
        let (holds, now) = (self.holds.lock().clone(), Instant::now());
        if announced.as_ref().is_some_and(|(said, time)| *said == holds && time.elapsed() < Replica::HEARTBEAT) {
            return Ok(());
        }
        *announced = None;
        let annotations = json!({HOLDS: json!(holds).to_string(), PROCESS: self.process});
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": self.name(), "labels": {LABEL: "true"}, "annotations": annotations},
            "spec": {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": Replica::SILENCE.as_secs(),
                "renewTime": format!("{:.6}", jiff::Timestamp::now()),
            },
        });
        self.client.send(address(&self.name()).apply(&lease)).await?;
        *announced = Some((holds, now));
        Ok(())
    }

    /// Call it once this replica answers nothing any more.
    pub async fn withdraw(&self) -> Result<(), ApiError> {
        self.client.find(address(&self.name()).delete(json!({}))).await.map(drop)
    }
}

fn source() -> Source {
    Source::all(Resource::of::<Lease>()).within(Some(SYSTEM_NAMESPACE)).labelled(LABEL)
}

fn address(name: &str) -> Call {
    Call::object(&Resource::of::<Lease>(), Some(SYSTEM_NAMESPACE), name).timeout(TIMEOUT)
}
