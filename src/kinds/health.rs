//! Whether a copy is healthy.

use serde_json::Value;

use super::Knowledge;
use crate::api::{GroupKind, Health, json::Object, text};

/// A copy's health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assessment {
    pub health: Health,
    /// Whether its controller has seen its current generation.
    pub observed: bool,
    /// Why it is not healthy.
    pub detail: Option<String>,
}

type Trouble = (Health, String);

pub fn job_is_finished(job: &Value) -> bool {
    job.is_true("Complete") || job.is_true("Failed")
}

impl Knowledge {
    pub fn assess(&self, kind: &GroupKind, object: &Value) -> Assessment {
        let reported = object.at("/status/observedGeneration").as_i64();
        let reported = reported.or_else(|| object.condition("Ready")?["observedGeneration"].as_i64());
        let observed = reported.map_or(&*kind.group != "apps", |seen| seen >= object.int("/metadata/generation"));
        let outcome = match &self.health {
            _ if !observed => waiting(true, || "its controller has not seen the latest change".into()),
            Some(expression) => match expression.holds_for(object) {
                Ok(holds) => waiting(!holds, || "its health expression is false".into()),
                Err(problem) => waiting(true, || problem),
            },
            None => built_in(kind, object),
        };
        match outcome {
            Ok(()) => Assessment { health: Health::Healthy, observed, detail: None },
            Err((health, detail)) => Assessment { health, observed, detail: Some(text::clip(&detail, 200)) },
        }
    }
}

fn waiting(still: bool, why: impl FnOnce() -> String) -> Result<(), Trouble> {
    if still { Err((Health::Progressing, why())) } else { Ok(()) }
}

fn failed(condition: Option<&Value>) -> Result<(), Trouble> {
    condition.map_or(Ok(()), |condition| Err((Health::Failed, explain(condition))))
}

fn explain(condition: &Value) -> String {
    ["/message", "/reason", "/type"]
        .iter()
        .map(|field| condition.text(field))
        .find(|text| !text.is_empty())
        .unwrap_or("")
        .into()
}

/// For workloads these are the rules of `kubectl rollout status`.
pub(super) fn built_in(kind: &GroupKind, object: &Value) -> Result<(), Trouble> {
    let status = |field: &str| object["status"][field].as_i64().unwrap_or(0);
    let reach = |field: &str, goal: i64, word: &str| {
        waiting(status(field) < goal, || format!("{} of {goal} {word}", status(field)))
    };
    let holding = |condition: &str| object.condition(condition).filter(|condition| condition["status"] == "True");
    let rolling = object.at("/spec/updateStrategy/type") != "OnDelete";
    let replicas = object.int("/spec/replicas");
    let phase = object.text("/status/phase");
    let address = || waiting(object.list("/status/loadBalancer/ingress").is_empty(), || "it has no address yet".into());
    match kind.parts() {
        ("apps", "Deployment") => {
            failed(
                object.condition("Progressing").filter(|condition| condition["reason"] == "ProgressDeadlineExceeded"),
            )?;
            reach("updatedReplicas", replicas, "replicas are updated")?;
            let old = status("replicas").saturating_sub(status("updatedReplicas"));
            waiting(old > 0, || format!("{old} old replicas are still there"))?;
            reach("availableReplicas", status("updatedReplicas"), "replicas are available")
        }
        ("apps", "ReplicaSet") => reach("availableReplicas", replicas, "replicas are available"),
        ("apps", "StatefulSet") => {
            reach("readyReplicas", replicas, "replicas are ready")?;
            match object.at("/spec/updateStrategy/rollingUpdate/partition").as_i64() {
                Some(partition) => reach("updatedReplicas", replicas.saturating_sub(partition), "replicas are updated"),
                None => {
                    let behind = object.text("/status/updateRevision") != object.text("/status/currentRevision");
                    waiting(rolling && behind, || "its update is under way".into())
                }
            }
        }
        ("apps", "DaemonSet") => {
            let desired = status("desiredNumberScheduled");
            reach("updatedNumberScheduled", if rolling { desired } else { 0 }, "Pods are updated")?;
            reach("numberAvailable", desired, "Pods are available")
        }
        ("batch", "Job") => {
            failed(holding("Failed"))?;
            waiting(holding("Complete").is_none(), || "it has not completed".into())
        }
        ("", "Service") if object["spec"]["type"] == "LoadBalancer" => address(),
        ("networking.k8s.io", "Ingress") => address(),
        ("", "PersistentVolumeClaim") if phase == "Lost" => Err((Health::Failed, "it has lost its volume".into())),
        ("", "PersistentVolumeClaim") => {
            // A claim of a class that binds late is handed to no provisioner until a Pod uses it.
            let awaits_consumer = !object.text("/spec/storageClassName").is_empty()
                && object.annotation("volume.kubernetes.io/storage-provisioner").is_none()
                && object.annotation("volume.kubernetes.io/selected-node").is_none();
            waiting(phase != "Bound" && !awaits_consumer, || "it is not bound".into())
        }
        ("", "Pod") if phase == "Failed" => Err((Health::Failed, "it has failed".into())),
        ("", "Pod") => waiting(phase != "Succeeded" && holding("Ready").is_none(), || "it is not ready".into()),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            waiting(holding("Established").is_none(), || "it is not established".into())
        }
        _ => object.condition("Ready").map_or(Ok(()), |ready| waiting(ready["status"] != "True", || explain(ready))),
    }
}
