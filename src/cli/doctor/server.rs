//! The server's Pods, its replicas and its leader.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    Findings, Patient, SERVER,
    report::{Finding, State},
};
use crate::{
    api::{SYSTEM_NAMESPACE, json::Object, text},
    client::ApiError,
    hub::Replica,
};

/// A leader renews its Lease twice in this time, and a replica takes up one that is free.
const RENEWAL: Duration = Duration::from_secs(5);

impl Patient<'_> {
    pub(super) async fn deployment(&self) -> Findings {
        if self.config.as_ref().is_none_or(|config| config.external.is_some()) {
            return Ok(Vec::new());
        }
        let Some(live) = self.find::<Deployment>(SERVER).await? else {
            let absent = State::Failed.because(format!("there is no Deployment {SYSTEM_NAMESPACE}/{SERVER}"));
            return Ok(vec![match self.release {
                Some(_) => self.reinstall(absent),
                None => absent.fix("Install again, with your image.").run("lockstep install --image IMAGE"),
            }]);
        };
        let (wanted, ready) = (live.int("/spec/replicas"), live.int("/status/readyReplicas"));
        let count = format!("{ready} of {wanted} Pods are ready");
        Ok(vec![if wanted == 0 {
            let stopped = State::Failed.because("the Deployment is scaled to zero").fix("Scale it up.");
            stopped.run(format!("kubectl --namespace {SYSTEM_NAMESPACE} scale deployment {SERVER} --replicas 2"))
        } else if ready < wanted {
            let state = if ready == 0 { State::Failed } else { State::Warning };
            state
                .because(count)
                .fix("Mend what keeps the others from starting, which their events and their log say.")
                .run(format!(
                    "kubectl --namespace {SYSTEM_NAMESPACE} describe pods --selector app.kubernetes.io/name={SERVER}"
                ))
        } else {
            State::Ok.because(count)
        }])
    }

    /// Without those that have long been silent, which only a leader clears away.
    pub(super) async fn replicas(&self) -> Result<Vec<Replica>, ApiError> {
        let mut replicas = Replica::all(self.client).await?;
        let is_recent =
            |time: Timestamp| Timestamp::now().duration_since(time).as_secs_f64() < Replica::SILENCE.as_secs_f64();
        replicas.retain(|replica| replica.renewed.is_some_and(is_recent));
        Ok(replicas)
    }

    /// Whoever holds the Lease and renews it. A Lease that looks old is watched, since this machine's clock may be off.
    pub(super) async fn leader(&self) -> Result<Option<String>, ApiError> {
        let read = async || self.find::<Lease>(SERVER).await.map(Option::unwrap_or_default);
        let (first, deadline) = (read().await?, Instant::now() + RENEWAL);
        let is_live = |lease: &Value| {
            let age = lease.time("/spec/renewTime").map(|time| Timestamp::now().duration_since(time).unsigned_abs());
            age.is_some_and(|age| age < RENEWAL * 2) || lease.resource_version() != first.resource_version()
        };
        let mut lease = first.clone();
        loop {
            match lease.text("/spec/holderIdentity") {
                holder if !holder.is_empty() && is_live(&lease) => return Ok(Some(holder.into())),
                _ if Instant::now() > deadline => return Ok(None),
                _ => sleep(RENEWAL / 10).await,
            }
            lease = read().await?;
        }
    }

    pub(super) fn leadership(&self, leader: Option<String>) -> Vec<Finding> {
        vec![match leader {
            Some(leader) => State::Ok.because(format!("{leader} holds the Lease, and runs the controllers")),
            None => {
                self.revive(State::Failed.because("no replica holds the Lease, so retries, repairs and deletes wait"))
            }
        }]
    }
}

pub(super) fn count(replicas: &[Replica]) -> Vec<Finding> {
    let names = text::some_of(replicas.iter().map(|replica| &replica.identity));
    Vec::from_iter(match replicas.len() {
        // That no replica leads says it all.
        0 => None,
        1 => Some(
            State::Warning
                .because(format!("only one replica has reported in the last minute: {names}"))
                .fix("Run two, or each restart lets writes pass with no member asked."),
        ),
        count => Some(State::Ok.because(format!("{count} replicas have reported in the last minute: {names}"))),
    })
}
