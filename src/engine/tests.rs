//! The engine's state machine, driven with plain values and a paused clock.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    desired::{Deletion, DesiredCopy},
    evaluate::{OwnerFacts, evaluate},
    finalizer::members_to_tombstone,
    observe::Observation,
    report::{CopyReport, SyncResult},
    requeue::Requeue,
    tracker::{SyncRequest, Tracker, Work},
    waves::{Barrier, Wave},
};
use crate::{
    api::{
        ApiResource, CopyState, CopyStatus, Disposal, FIELD_MANAGER, GroupKind, Health, ObjectKey,
        Reason, marks,
    },
    deliver::DeliveryError,
    hub::{ManagedKind, TombstoneSpec},
    kinds::KindRegistry,
    plan::{
        Action, ClusterRef, CopyRef, Desired, HubIdentity, Manifest, ObservedCopy, Ownership,
        SyncOptions, Visibility,
    },
};

const UID: &str = "uid";
const SECOND: Duration = Duration::from_secs(1);

fn kind() -> ManagedKind {
    let kind = GroupKind::new("apps", "Deployment");
    ManagedKind {
        kind_config: KindRegistry::default().get(&kind).clone(),
        resource: Arc::new(ApiResource {
            kind,
            version: "v1".into(),
            plural: "deployments".into(),
            namespaced: true,
        }),
    }
}

/// `member/name`.
fn at(place: &str) -> CopyRef {
    let (member, name) = place.split_once('/').unwrap();
    let key = ObjectKey::new(kind().resource.kind.clone(), Some("shop"), name);
    CopyRef {
        cluster: ClusterRef::Member(member.into()),
        key,
    }
}

fn manifest(place: &str, image: &str) -> Arc<Manifest> {
    let identity = HubIdentity {
        hub: "hub".into(),
        epoch: "epoch".into(),
        cluster: "hub-cluster".into(),
        key: ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"key"),
    };
    let key = at(place).key;
    let body = json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": key.name, "namespace": "shop"},
        "spec": {"replicas": 1, "template": {"spec": {"containers": [{"image": image}]}}},
    });
    let options = SyncOptions {
        disposal: Some((Disposal::Remove, Disposal::Remove)),
        ..SyncOptions::default()
    };
    let ManagedKind {
        resource,
        kind_config,
    } = kind();
    Arc::new(
        Manifest::build(
            &identity,
            identity.origin(&key, UID),
            &resource,
            &kind_config,
            options,
            body,
        )
        .unwrap(),
    )
}

/// A copy that someone may have touched since it was written. `patch` is merged into it.
fn touched(manifest: &Manifest, generation: i64, patch: Value) -> Arc<ObservedCopy> {
    let mut object = manifest.body.clone();
    let stored = json!({
        "metadata": {
            "uid": "on-member", "generation": generation,
            "managedFields": [{"manager": FIELD_MANAGER, "operation": "Apply"}],
        },
        "status": {
            "observedGeneration": generation,
            "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        },
    });
    json_patch::merge(&mut object, &stored);
    json_patch::merge(&mut object, &patch);
    Arc::new(ObservedCopy::read(&object, "hub", &manifest.kind_config, false).unwrap())
}

/// A copy as the watch shows it right after Lockstep's write.
fn written(manifest: &Manifest, patch: Value) -> Arc<ObservedCopy> {
    Arc::new(ObservedCopy::clone(&touched(manifest, 1, patch)).after(None, true))
}

fn not_yet_observed() -> Value {
    json!({"status": null})
}

/// One owner, its clusters' caches, and the statuses that its source keeps.
#[derive(Default)]
struct Fleet {
    tracker: Tracker<()>,
    desired: Vec<(CopyRef, Desired, Option<Wave>)>,
    cached: BTreeMap<CopyRef, Arc<ObservedCopy>>,
    visibility: BTreeMap<ClusterRef, Visibility>,
    statuses: BTreeMap<CopyRef, CopyStatus>,
    running: BTreeMap<CopyRef, SyncRequest>,
    reports: Vec<CopyReport>,
    requeue: Requeue,
}

impl Fleet {
    fn desire(&mut self, place: &str, desired: Desired) {
        self.desired.retain(|(other, ..)| *other != at(place));
        self.desired.push((at(place), desired, None));
    }

    fn desire_copy(&mut self, place: &str, image: &str) -> Arc<Manifest> {
        let manifest = manifest(place, image);
        self.desire(place, Desired::Copy(manifest.clone()));
        manifest
    }

    /// Makes the member hold the copy, and reconciles so that it is confirmed.
    fn deliver(&mut self, place: &str, image: &str) -> Arc<Manifest> {
        let manifest = self.desire_copy(place, image);
        self.cached.insert(at(place), written(&manifest, json!({})));
        assert_eq!(self.reconcile(), []);
        manifest
    }

    /// Reconciles, and starts the syncs that are queued. Returns those.
    fn reconcile(&mut self) -> Vec<(CopyRef, Action)> {
        let copies = self.desired.iter().map(|(at, desired, wave)| {
            let copy = DesiredCopy::new(
                at.clone(),
                kind(),
                desired.clone(),
                self.statuses.get(at).cloned(),
            );
            let visibility = self
                .visibility
                .get(&at.cluster)
                .copied()
                .unwrap_or(Visibility::Watched);
            let observation = Observation {
                copy: self.cached.get(at).cloned(),
                ..Observation::nothing(visibility)
            };
            (
                DesiredCopy {
                    wave: *wave,
                    ..copy
                },
                observation,
            )
        });
        let owner = OwnerFacts {
            ownership: &Ownership::default(),
            uid: Some(UID),
            epoch: "epoch",
            now: jiff::Timestamp::UNIX_EPOCH,
        };
        let evaluation = self
            .tracker
            .reconcile(&(), |tracker| evaluate(&owner, copies.collect(), tracker));
        let with_status =
            |report: &CopyReport| Some((report.copy.at.clone(), report.status.clone()?));
        self.statuses = evaluation.reports.iter().filter_map(with_status).collect();
        self.reports = evaluation.reports;
        self.requeue = evaluation.requeue;

        let mut started = Vec::new();
        for cluster in &evaluation.clusters_with_work {
            for (at, work) in self.tracker.start(&(), cluster, usize::MAX) {
                let Work::Sync(request) = work else { continue };
                started.push((at.clone(), request.action));
                self.running.insert(at, request);
            }
        }
        started
    }

    fn note_read(&self, place: &str, desired: u64, copy: &ObservedCopy) {
        let request = &self.running[&at(place)];
        self.tracker
            .with_copy(&(), &at(place), |tracker| {
                tracker.note_read(request, desired, Some(copy.fingerprint()))
            })
            .unwrap();
    }

    fn finish(&mut self, place: &str, result: SyncResult) {
        let request = self.running.remove(&at(place)).expect("no sync is running");
        self.tracker
            .with_copy(&(), &at(place), |tracker| {
                tracker.finish_sync(&request, result)
            })
            .unwrap();
    }

    /// Reconciles whenever that is asked for, until a sync starts. Returns how long that took.
    async fn wait_for_sync(&mut self) -> Duration {
        let start = tokio::time::Instant::now();
        while self.reconcile().is_empty() {
            tokio::time::advance(self.requeue.delay().expect("nothing is due")).await;
        }
        start.elapsed()
    }

    fn state(&self, place: &str) -> Option<CopyState> {
        Some(self.statuses.get(&at(place))?.state)
    }

    fn has_reason(&self, place: &str, reason: Reason) -> bool {
        self.statuses[&at(place)].has_reason(reason)
    }
}

fn rejected() -> SyncResult {
    SyncResult::Failed(DeliveryError::Rejected("over quota".into()))
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_synced_once_and_takes_no_memory_when_it_is_confirmed() {
    let mut fleet = Fleet::default();
    let manifest = fleet.desire_copy("a/web", "app:1");
    assert_eq!(fleet.reconcile(), [(at("a/web"), Action::Create)]);
    assert_eq!(fleet.reconcile(), [], "a sync is running");
    fleet.finish("a/web", SyncResult::Wrote);
    assert_eq!(
        fleet.reconcile(),
        [],
        "the watch has time to show the write"
    );
    assert_eq!(fleet.state("a/web"), Some(CopyState::Pending));

    fleet
        .cached
        .insert(at("a/web"), written(&manifest, json!({})));
    assert_eq!(fleet.reconcile(), []);
    assert_eq!(
        (fleet.state("a/web"), fleet.requeue),
        (Some(CopyState::Synced), Requeue::Never)
    );
    assert!(fleet.tracker.with_copy(&(), &at("a/web"), |_| ()).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_stands_while_it_is_retried_ever_more_slowly_and_a_new_manifest_goes_at_once() {
    let mut fleet = Fleet::default();
    fleet.desire_copy("a/web", "app:1");
    let mut waits = Vec::new();
    for _ in 0..12 {
        waits.push(fleet.wait_for_sync().await);
        fleet.finish("a/web", rejected());
    }
    assert!(
        waits[1] < SECOND && waits[11] > 20 * SECOND && waits[11] <= 30 * SECOND,
        "{waits:?}"
    );
    assert_eq!(fleet.state("a/web"), Some(CopyState::Rejected));

    fleet.tracker.wake(&(), |_| true);
    assert_eq!(fleet.wait_for_sync().await, Duration::ZERO);
    fleet.finish("a/web", rejected());
    fleet.desire_copy("a/web", "app:2");
    assert_eq!(fleet.wait_for_sync().await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn repairs_slow_down_to_one_in_thirty_seconds_and_a_new_manifest_does_not_wait_for_them() {
    let mut fleet = Fleet::default();
    let manifest = fleet.deliver("a/web", "app:1");
    let mut waits = Vec::new();
    for generation in 2..14 {
        fleet
            .cached
            .insert(at("a/web"), touched(&manifest, generation, json!({})));
        waits.push(fleet.wait_for_sync().await);
        fleet.finish("a/web", SyncResult::Repaired);
    }
    assert!(
        waits[0].is_zero() && waits[11] > 20 * SECOND && waits[11] <= 30 * SECOND,
        "{waits:?}"
    );
    assert_eq!(fleet.state("a/web"), Some(CopyState::Drifted));

    fleet.desire_copy("a/web", "app:2");
    assert_eq!(fleet.reconcile(), [(at("a/web"), Action::Update)]);
}

#[tokio::test(start_paused = true)]
async fn a_pending_drift_check_keeps_the_status_only_under_the_same_manifest() {
    let mut fleet = Fleet::default();
    let manifest = fleet.deliver("a/web", "app:1");
    let copy = touched(&manifest, 2, json!({}));
    fleet.cached.insert(at("a/web"), copy.clone());
    assert_eq!(fleet.reconcile(), [(at("a/web"), Action::CheckDrift)]);
    assert!(super::is_healthy(&fleet.statuses[&at("a/web")]));
    fleet.finish("a/web", SyncResult::InSync(copy));
    assert_eq!(fleet.reconcile(), []);

    let manifest = fleet.desire_copy("a/web", "app:2");
    fleet
        .cached
        .insert(at("a/web"), touched(&manifest, 3, not_yet_observed()));
    assert_eq!(fleet.reconcile(), [(at("a/web"), Action::CheckDrift)]);
    let status = &fleet.statuses[&at("a/web")];
    assert_eq!(
        (status.state, status.health),
        (CopyState::Pending, Some(Health::Progressing))
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_the_hub_has_not_stored_is_reported_and_undone_after_forty_seconds() {
    let mut fleet = Fleet::default();
    let stored = fleet.deliver("a/web", "app:1");
    let follows =
        json!({"metadata": {"annotations": {marks::FOLLOWS: format!("{} nonce", stored.hash)}}});
    fleet
        .cached
        .insert(at("a/web"), written(&manifest("a/web", "app:2"), follows));
    assert_eq!(fleet.reconcile(), []);
    assert_eq!(fleet.state("a/web"), Some(CopyState::Synced));

    tokio::time::advance(6 * SECOND).await;
    assert_eq!(fleet.reconcile(), []);
    assert!(fleet.has_reason("a/web", Reason::Unconfirmed));
    assert_eq!(fleet.wait_for_sync().await, 34 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_moved_copy_stays_until_its_replacement_is_in_sync_even_across_a_restart() {
    let mut fleet = Fleet::default();
    fleet.deliver("a/web", "app:1");
    fleet.desire("a/web", Desired::Unplaced { uid: UID.into() });
    let manifest = fleet.desire_copy("b/web", "app:1");
    assert_eq!(fleet.reconcile(), [(at("b/web"), Action::Create)]);
    fleet.finish("b/web", rejected());
    assert_eq!(fleet.reconcile(), []);
    assert!(fleet.has_reason("a/web", Reason::AwaitingReplacement));

    fleet.tracker = Tracker::default();
    assert_eq!(fleet.reconcile(), [(at("b/web"), Action::Create)]);
    fleet.finish("b/web", SyncResult::Wrote);
    fleet
        .cached
        .insert(at("b/web"), written(&manifest, json!({})));
    assert_eq!(fleet.reconcile(), [(at("a/web"), Action::DeleteWhenUnused)]);
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_reads_another_state_than_the_caches_is_repeated_while_they_stay_the_same() {
    let mut fleet = Fleet::default();
    let copy = written(&fleet.desire_copy("a/web", "app:1"), json!({}));
    fleet.reconcile();
    // The copy is there for a moment, and no reconcile sees it come and go.
    let wanted = fleet.running[&at("a/web")].desired;
    fleet.note_read("a/web", wanted, &copy);
    fleet.finish("a/web", SyncResult::InSync(copy.clone()));
    fleet.wait_for_sync().await;
    assert_eq!(fleet.running[&at("a/web")].action, Action::Create);
    fleet.finish("a/web", SyncResult::Wrote);
    fleet.deliver("a/web", "app:1");

    // A restored hub wants the copy again, and gives it up once more before the next reconcile.
    fleet.desire("a/web", Desired::Unplaced { uid: UID.into() });
    assert_eq!(fleet.reconcile(), [(at("a/web"), Action::DeleteWhenUnused)]);
    fleet.note_read("a/web", wanted, &copy);
    fleet.finish("a/web", SyncResult::InSync(copy.clone()));
    fleet.wait_for_sync().await;
    let repeated = fleet.running[&at("a/web")].clone();
    assert_eq!(repeated.action, Action::DeleteWhenUnused);

    fleet.note_read("a/web", repeated.desired, &copy);
    fleet.finish("a/web", SyncResult::Gone);
    assert_eq!((fleet.reconcile(), fleet.requeue), (vec![], Requeue::Never));
}

#[tokio::test(start_paused = true)]
async fn a_wave_begins_when_the_earlier_ones_are_written_or_healthy() {
    let mut fleet = Fleet::default();
    let places = ["a/first", "a/second", "a/third"];
    let manifests = places.map(|place| fleet.desire_copy(place, "app:1"));
    for (number, after) in [Barrier::Written, Barrier::Written, Barrier::Healthy]
        .into_iter()
        .enumerate()
    {
        fleet.desired[number].2 = Some(Wave { number, after });
    }
    assert_eq!(fleet.reconcile(), [(at("a/first"), Action::Create)]);
    fleet.finish(
        "a/first",
        SyncResult::Failed(DeliveryError::Transient("busy".into())),
    );
    assert_eq!(fleet.reconcile(), []);
    fleet.wait_for_sync().await;
    fleet.finish("a/first", SyncResult::Wrote);
    assert_eq!(fleet.reconcile(), [(at("a/second"), Action::Create)]);
    fleet.finish("a/second", SyncResult::Wrote);

    fleet
        .cached
        .insert(at("a/first"), written(&manifests[0], not_yet_observed()));
    fleet
        .cached
        .insert(at("a/second"), written(&manifests[1], json!({})));
    assert_eq!(fleet.reconcile(), []);
    fleet
        .cached
        .insert(at("a/first"), written(&manifests[0], json!({})));
    assert_eq!(fleet.reconcile(), [(at("a/third"), Action::Create)]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_kind_that_cannot_be_watched_is_polled() {
    let mut fleet = Fleet::default();
    fleet
        .visibility
        .insert(at("a/web").cluster, Visibility::Unwatched);
    let manifest = fleet.desire_copy("a/web", "app:1");
    fleet.reconcile();
    fleet.finish(
        "a/web",
        SyncResult::InSync(touched(&manifest, 1, json!({}))),
    );
    assert_eq!(fleet.wait_for_sync().await, 30 * SECOND);
    let status = &fleet.statuses[&at("a/web")];
    assert_eq!(
        (status.state, status.health),
        (CopyState::Synced, Some(Health::Healthy))
    );
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_for_the_members_that_answer_and_leaves_the_others_a_tombstone() {
    let mut fleet = Fleet::default();
    let places = ["a/web", "b/web", "c/web"];
    for place in places {
        fleet.deliver(place, "app:1");
    }
    for place in places {
        fleet.desire(place, Desired::deleted(UID));
    }
    fleet
        .visibility
        .insert(at("c/web").cluster, Visibility::Down);
    let tombstone = TombstoneSpec {
        key: at("a/web").key,
        resource: kind().resource,
        uid: UID.into(),
        on_delete: None,
        cascade: Default::default(),
        let_finish: false,
    };
    let deletion = Deletion {
        tombstone,
        unlisted: Vec::new(),
        postponed: Vec::new(),
    };
    let away = |fleet: &Fleet| members_to_tombstone(&deletion, &fleet.reports, |_| false);

    assert_eq!(
        fleet.reconcile(),
        [(at("a/web"), Action::Delete), (at("b/web"), Action::Delete)]
    );
    fleet.finish("a/web", SyncResult::Wrote);
    fleet.finish(
        "b/web",
        SyncResult::Failed(DeliveryError::Unreachable("timed out".into())),
    );
    fleet.cached.remove(&at("a/web"));
    assert_eq!(
        fleet.reconcile(),
        [(at("a/web"), Action::Delete)],
        "an empty cache is no proof"
    );
    assert_eq!(away(&fleet), None);

    fleet.finish("a/web", SyncResult::Gone);
    fleet.reconcile();
    assert_eq!(away(&fleet), Some(vec!["b".into(), "c".into()]));
}
