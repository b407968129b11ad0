//! Workloads that move and fail over while the faults go on, and the check that no move takes a ready replica.

use std::{collections::BTreeSet, thread::sleep, time::Duration};

use fastrand::Rng;

use super::{
    figures::{Figure, Figures},
    history::{History, Key},
    journal::Journal,
    world::World,
};
use crate::support::*;

pub const SCHEDULED: &str = "scheduled";
/// The replicas of the first are divided, and the second runs on one member.
const WORKLOADS: [&str; 2] = ["divided", "chosen"];
/// Updates change this field, which restarts no Pod.
const EDITED: &str = "/spec/progressDeadlineSeconds";
const MAX_REPLICAS: i64 = 16;

/// The rule of one workload. `turn` makes it favour one member or the other.
fn placement(name: &str, turn: usize) -> Value {
    let favoured = [format!("member-{}", turn % 2 + 1)];
    let own = match name {
        "divided" => {
            json!({"replicas": {"mode": "Divide", "weights": [{"clusters": favoured, "weight": 3}, {"weight": 1}]}})
        }
        _ => json!({"count": 1, "prefer": [{"clusters": favoured}]}),
    };
    json!({"placement": own.with(json!({"failover": {"after": "3s", "back": "2s"}}))})
}

pub fn furnish(fleet: &Fleet) {
    let hub = fleet.hub.within(SCHEDULED);
    hub.ensure_namespace();
    for name in WORKLOADS {
        let resources = [DEPLOYMENT.selector().with(json!({"name": name}))];
        hub.create(
            POLICY,
            &policy(
                &[],
                placement(name, 0).with(json!({"resources": resources})),
            )
            .renamed(name),
        );
        hub.create(
            DEPLOYMENT,
            &deployment(name, "app:1").with(json!({"spec": {"replicas": 4}})),
        );
    }
}

fn try_request(
    cluster: &Cluster,
    method: &str,
    (kind, name): (Kind, &str),
    body: Value,
) -> Option<Value> {
    cluster
        .within(SCHEDULED)
        .try_request(method, kind, name, body)
}

/// Updates the workloads, scales them up, and changes their rules. None is scaled down, so none may lose a replica.
pub fn write(world: &World, journal: &Journal, mut rng: Rng) {
    let hub = &world.fleet.hub;
    while !journal.is_closed() {
        let name = WORKLOADS[rng.usize(..2)];
        let (kind, patch) = match rng.u32(..6) {
            0 | 1 => (POLICY, json!({"spec": placement(name, rng.usize(..2))})),
            2 => match try_request(hub, "GET", (DEPLOYMENT, name), Value::Null) {
                Some(stored) => {
                    let version = json!({"resourceVersion": stored.resource_version()});
                    (
                        DEPLOYMENT,
                        json!({"metadata": version, "spec": {"replicas": MAX_REPLICAS.min(stored.int(REPLICAS) + 1)}}),
                    )
                }
                None => (DEPLOYMENT, json!({})),
            },
            _ => (
                DEPLOYMENT,
                json!({"spec": {"progressDeadlineSeconds": rng.u32(600..1200)}}),
            ),
        };
        try_request(hub, "PATCH", (kind, name), patch);
        sleep(Duration::from_millis(rng.u64(500..3000)));
    }
}

fn ready(copy: &Value) -> i64 {
    copy.int("/status/readyReplicas").min(copy.int(REPLICAS))
}

pub fn has_left(world: &World, member: usize) -> bool {
    let decision = try_request(
        &world.fleet.hub,
        "GET",
        (DECISION, "deployment-divided"),
        Value::Null,
    )
    .unwrap_or_default();
    decision["spec"]["members"] == json!([world.fleet.members[1 - member].name])
        && decision["spec"]["move"].is_null()
}

/// How the members differ from what the hub asks for, once no move is left.
pub fn differences(world: &World) -> Vec<String> {
    let t = world.fleet.scope_named(SCHEDULED);
    let differs = |name: &&str| {
        let copies = Vec::from_iter(
            t.members
                .iter()
                .filter_map(|member| member.find(DEPLOYMENT, name)),
        );
        let (asked, wanted) = (
            Vec::from_iter(copies.iter().map(|it| it.int(REPLICAS))),
            t.hub.get(DEPLOYMENT, name),
        );
        let is_current = |copy: &Value| copy.at(EDITED) == wanted.at(EDITED);
        let is_equal =
            asked.iter().sum::<i64>() == wanted.int(REPLICAS) && copies.iter().all(is_current);
        (!is_equal).then(|| {
            format!(
                "members run {asked:?} of the {} replicas of {name}, whose record says {}",
                wanted.int(REPLICAS),
                t.record(DEPLOYMENT, name).unwrap_or_default()["status"]
            )
        })
    };
    WORKLOADS.iter().filter_map(differs).collect()
}

/// Once all of a workload's replicas have been ready, that many stay ready, at every revision of etcd.
pub fn check(history: &History, figures: &mut Figures) {
    for name in WORKLOADS {
        let key = Key::new(SCHEDULED, DEPLOYMENT, name);
        let versions = history
            .members
            .iter()
            .flat_map(|member| member.versions(&key));
        let mut promised = 0;
        for revision in BTreeSet::from_iter(versions.map(|(revision, _)| *revision)) {
            let copies = Vec::from_iter(
                history
                    .members
                    .iter()
                    .filter_map(|member| member.at(&key, revision)),
            );
            let (asked, ready): (i64, i64) = (
                copies.iter().map(|it| it.int(REPLICAS)).sum(),
                copies.iter().map(|it| ready(it)).sum(),
            );
            if ready < promised {
                figures.breaches.push(format!(
                    "only {ready} of the {promised} replicas of {key} were ready at {revision}"
                ));
                break;
            }
            if asked == ready
                && history
                    .hub
                    .at(&key, revision)
                    .is_some_and(|it| it.int(REPLICAS) == ready)
            {
                promised = ready;
            }
        }
    }
    for (_, versions) in history
        .hub
        .objects
        .iter()
        .filter(|(key, _)| key.is(DECISION))
    {
        for pair in versions.windows(2) {
            if let [(_, Some(before)), (_, Some(after))] = pair
                && !before["spec"]["move"].is_null()
                && after["spec"]["move"].is_null()
            {
                let is_failover = before["spec"]["move"]["reason"] == "Failover";
                figures.count(if is_failover {
                    Figure::Failovers
                } else {
                    Figure::Moves
                });
            }
        }
    }
}
