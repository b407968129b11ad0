//! The fleet's status, for the object on a dedicated hub.

use serde_json::{Value, json};

use super::{Assessment, Knowledge, health, job_is_finished};
use crate::api::{GroupKind, Health, MemberName, json::Object};

/// What one member says of its copy.
pub struct Report<'a> {
    pub member: &'a MemberName,
    /// `{"status": …}`.
    pub object: Value,
    pub assessment: &'a Assessment,
}

impl Knowledge {
    pub fn has_summed_status(&self, kind: &GroupKind) -> bool {
        !self.sum.is_empty()
            || matches!(
                kind.parts(),
                ("", "Service" | "PersistentVolumeClaim" | "Pod") | ("networking.k8s.io", "Ingress")
            )
    }

    /// A merge patch for the status of `hub`. `complete` says that every placed member reports on its current copy.
    pub fn summed_status(&self, kind: &GroupKind, hub: &Value, reports: &[Report], complete: bool) -> Value {
        let mut patch = json!({"status": {}});
        for pointer in &self.sum {
            let counts = reports.iter().filter_map(|report| pointer.find(&report.object).first()?.as_i64());
            pointer.set(&mut patch, counts.fold(0, i64::saturating_add).into());
        }
        let unhealthy = reports.iter().find(|report| report.assessment.health != Health::Healthy);
        let status = &mut patch["status"];
        match kind.parts() {
            ("batch", "Job") => return job(hub, reports, complete, patch),
            ("", "Service") if hub["spec"]["type"] != "LoadBalancer" => return patch,
            ("", "Service") | ("networking.k8s.io", "Ingress") => {
                let mut addresses = Vec::new();
                for address in reports.iter().flat_map(|report| report.object.list("/status/loadBalancer/ingress")) {
                    if !addresses.contains(&address) {
                        addresses.push(address);
                    }
                }
                return json!({"status": {"loadBalancer": {"ingress": addresses}}});
            }
            ("", "PersistentVolumeClaim" | "Pod") => {
                let least = ["Lost", "Failed", "Pending", "Running", "Bound", "Succeeded"];
                let phase =
                    least.iter().find(|phase| reports.iter().any(|report| report.object["status"]["phase"] == **phase));
                return phase.filter(|_| complete).map_or(patch, |phase| json!({"status": {"phase": phase}}));
            }
            ("apps", "StatefulSet") => {
                for field in ["currentRevision", "updateRevision"] {
                    status[field] = unhealthy
                        .or(reports.first())
                        .map_or(Value::Null, |report| report.object["status"][field].clone());
                }
            }
            ("apps", _) => status["conditions"] = conditions(reports),
            _ => {}
        }
        let generation = hub.int("/metadata/generation");
        let mut merged = hub.clone();
        json_patch::merge(&mut merged, &patch);
        // Healthy members can make up the numbers for a failing one. Then only the generation can say "not yet".
        let misleading = &*kind.group == "apps" && unhealthy.is_some() && health::built_in(kind, &merged).is_ok();
        let caught_up = complete && reports.iter().all(|report| report.assessment.observed) && !misleading;
        let seen = if caught_up {
            generation
        } else {
            hub.int("/status/observedGeneration").min(generation.saturating_sub(1))
        };
        patch["status"]["observedGeneration"] = seen.max(0).into();
        patch
    }
}

/// For each type, the condition of the member that does worst.
fn conditions(reports: &[Report]) -> Value {
    let worst = |(kind, bad): (&str, &str)| {
        let all = reports.iter().filter_map(|report| Some((report, report.object.condition(kind)?)));
        let (report, condition) = all.min_by_key(|(report, condition)| {
            (condition["status"] != bad, report.assessment.health == Health::Healthy)
        })?;
        let mut condition = condition.clone();
        condition["message"] = format!("{}: {}", report.member, condition.text("/message")).into();
        Some(condition)
    };
    [("Available", "False"), ("Progressing", "False"), ("ReplicaFailure", "True")]
        .into_iter()
        .filter_map(worst)
        .collect()
}

/// The API server holds a Job's status to rules: counts never fall, and an end is announced and then final.
fn job(hub: &Value, reports: &[Report], complete: bool, mut patch: Value) -> Value {
    if job_is_finished(hub) {
        return json!({"status": {}});
    }
    let times = |field: &'static str| reports.iter().filter_map(move |report| report.object["status"][field].as_str());
    let status = &mut patch["status"];
    for field in ["succeeded", "failed"] {
        status[field] = status[field].as_i64().max(hub["status"][field].as_i64()).into();
    }
    let start = hub["status"]["startTime"].as_str().or_else(|| times("startTime").min());
    status["startTime"] = start.into();
    if complete && !reports.is_empty() && reports.iter().all(|report| job_is_finished(&report.object)) {
        let ending = |kind: &'static str| {
            let all = reports.iter().filter(|report| report.object.is_true(kind));
            all.filter_map(|report| report.object.condition(kind)).max_by_key(|end| end.text("/lastTransitionTime"))
        };
        let (end, herald) =
            ending("Failed").map_or((ending("Complete"), "SuccessCriteriaMet"), |end| (Some(end), "FailureTarget"));
        if let Some(end) = end {
            let mut announced = end.clone();
            announced["type"] = herald.into();
            status["conditions"] = json!([announced, end]);
            if end["type"] == "Complete" {
                status["completionTime"] = times("completionTime").chain(start).max().into();
            }
        }
    }
    patch
}

/// Whether merging `patch` would change `current`. The API server omits zeros and empty lists.
pub fn status_differs(current: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().any(|(key, value)| status_differs(&current[key], value)),
        _ if current.is_null() => !(patch.is_null() || *patch == 0 || patch.as_array().is_some_and(Vec::is_empty)),
        _ => current != patch,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Kinds, *};

    fn observed_generation(ready: &[i64], complete: bool) -> i64 {
        let kind = GroupKind::new("apps", "StatefulSet");
        let known = Kinds::default().get(&kind).clone();
        let hub = json!({"metadata": {"generation": 4}, "spec": {"replicas": 2}, "status": {"observedGeneration": 3}});
        let copy =
            |ready| json!({"spec": {"replicas": 2}, "status": {"observedGeneration": 0, "readyReplicas": ready}});
        let copies: Vec<_> = ready.iter().map(|ready| (copy(ready), known.assess(&kind, &copy(ready)))).collect();
        let member = MemberName::from("m");
        let reports: Vec<_> = copies
            .iter()
            .map(|(object, assessment)| Report { member: &member, object: object.clone(), assessment })
            .collect();
        known.summed_status(&kind, &hub, &reports, complete).int("/status/observedGeneration")
    }

    #[test]
    fn healthy_members_cannot_make_up_for_a_failing_or_silent_one() {
        assert_eq!(observed_generation(&[2, 2, 2], true), 4);
        assert_eq!(observed_generation(&[2, 2, 0], true), 3);
        assert_eq!(observed_generation(&[2, 2], false), 3);
    }
}
