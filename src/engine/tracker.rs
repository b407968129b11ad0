//! What the leader remembers about copies between reconciles: queued syncs, their results, and
//! back-off. Losing all of it costs time, but never a copy. A copy at rest takes no memory here.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{lookups::Lookups, report::SyncResult, requeue::Requeue};
use crate::{
    api::{Health, ObjectKey},
    client::Backoff,
    hub::ManagedKind,
    metrics::{Counted, METRICS},
    plan::{Action, ClusterRef, CopyRef, Manifest, ObservedCopy},
};

pub(super) const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// After a write, the watch gets this long to show it before the cluster is asked again.
const WATCH_ECHO_TIMEOUT: Duration = Duration::from_secs(2);
/// Repairs are fast again once a copy has needed none for this long.
const REPAIR_BACKOFF_RESET: Duration = Duration::from_secs(60);
/// After this many repairs in a row, something else is taken to be changing the copy back.
const REPAIRS_OF_A_FIGHT: u32 = 5;
/// An object that is used as it is gets looked at again this often, in case it has been deleted.
const EXISTING_RECHECK: Duration = Duration::from_secs(300);

/// The work that is queued for one copy.
#[derive(Clone)]
pub(super) enum Work {
    Sync(SyncRequest),
    /// Ask the member what no watch shows about a copy that is in sync.
    Lookup(Arc<Manifest>),
}

#[derive(Clone)]
pub(super) struct SyncRequest {
    pub action: Action,
    pub kind: ManagedKind,
    /// The fingerprint of what is desired.
    pub desired: u64,
    /// The fingerprint of the cached copy.
    pub observed: Option<u64>,
    /// No watch event will tell when the answer changes, so it is asked for again from time to time.
    pub polls: bool,
}

impl SyncRequest {
    fn inputs(&self) -> Inputs {
        (self.action, self.desired, self.observed)
    }
}

/// What a sync was queued on. Its result holds for as long as these are the same.
type Inputs = (Action, u64, Option<u64>);

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Queued(Work),
    Running {
        /// The copy was woken meanwhile, so the result may already be out of date.
        woken: bool,
        /// The sync has read something else than it was queued on.
        has_read_other_inputs: bool,
    },
}

/// The back-off for writes that have to be repeated although nothing else is desired.
struct Repairs {
    desired: u64,
    count: u32,
    last: Instant,
    not_before: Instant,
    backoff: Backoff,
}

/// One copy on one cluster.
#[derive(Default)]
pub(super) struct CopyTracker {
    phase: Phase,
    inputs: Option<Inputs>,
    result: Option<SyncResult>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// The fingerprint of what was desired at the last write.
    written: Option<u64>,
    repairs: Option<Repairs>,
    /// The last request that wrote the copy, and when its write was first seen.
    first_seen: Option<(u64, Instant)>,
    /// When the copy's deletion was first put off for a dependent that might be deleted too.
    deletion_delayed_since: Option<Instant>,
    /// The fingerprint of the copy that nothing on its member needs, and when that was first found.
    unused_since: Option<(u64, Instant)>,
    pub lookups: Option<Lookups>,
    /// The current reconcile has a use for this tracker.
    in_use: bool,
}

/// The tracker's answer to a reconcile that has work for a copy.
#[derive(Default)]
pub(super) struct Scheduled {
    /// The work has just been queued, so the cluster's queue has to be told.
    pub newly_queued: bool,
    /// The result of the last sync, if it had the same inputs.
    pub result: Option<SyncResult>,
    /// Repairs of the copy keep being undone.
    pub is_fought_over: bool,
    pub requeue: Requeue,
}

impl CopyTracker {
    /// The time since this write of the copy was first seen.
    pub fn waited(&self, copy: &ObservedCopy) -> Duration {
        match self.first_seen {
            Some((request, since)) if request == copy.last_request() => since.elapsed(),
            _ => Duration::ZERO,
        }
    }

    /// Starts the clock of [`CopyTracker::waited`], unless it already runs for this write.
    pub fn wait_for(&mut self, copy: &ObservedCopy) {
        self.in_use = true;
        if self
            .first_seen
            .is_none_or(|(request, _)| request != copy.last_request())
        {
            self.first_seen = Some((copy.last_request(), Instant::now()));
        }
    }

    /// The time since the copy's deletion was first put off.
    pub fn delay_deletion(&mut self) -> Duration {
        self.deletion_delayed_since
            .get_or_insert_with(Instant::now)
            .elapsed()
    }

    /// When this version of the copy was first found to be unused, with no other result since.
    pub fn unused_since(&mut self, copy: &ObservedCopy) -> Instant {
        let version = copy.fingerprint();
        self.unused_since.take_if(|(known, _)| *known != version);
        self.unused_since.get_or_insert((version, Instant::now())).1
    }

    /// Whether the last sync with the present inputs has failed.
    pub fn has_failed(&self) -> bool {
        matches!(self.result, Some(SyncResult::Failed(_)))
    }

    /// Queues a sync if one is due.
    pub fn schedule(&mut self, request: SyncRequest) -> Scheduled {
        self.in_use = true;
        let now = Instant::now();
        let is_repeat = self.inputs == Some(request.inputs());
        let result = if is_repeat { self.result.clone() } else { None };
        let repairs = self
            .repairs
            .as_ref()
            .filter(|repairs| repairs.desired == request.desired);
        let mut due = if result.is_some() {
            self.retry_at
        } else {
            Some(now)
        };
        if let Some(repairs) = repairs {
            due = due.map(|due| due.max(repairs.not_before));
        }
        let mut scheduled = Scheduled {
            is_fought_over: repairs.is_some_and(|repairs| repairs.count >= REPAIRS_OF_A_FIGHT),
            result,
            ..Scheduled::default()
        };
        // A sync that ends asks for a reconcile itself.
        if matches!(self.phase, Phase::Running { .. }) {
            return scheduled;
        }
        let was_queued = matches!(std::mem::take(&mut self.phase), Phase::Queued(_));
        match due {
            None => {}
            Some(due) if due > now => scheduled.requeue = Requeue::After(due - now),
            Some(_) => {
                if !is_repeat {
                    self.inputs = Some(request.inputs());
                    self.result = None;
                    self.backoff = Backoff::default();
                }
                self.phase = Phase::Queued(Work::Sync(request));
                scheduled.newly_queued = !was_queued;
            }
        }
        scheduled
    }

    /// Queues a lookup unless other work is under way. Returns whether it has.
    pub fn schedule_lookup(&mut self, manifest: &Arc<Manifest>) -> bool {
        match self.phase {
            Phase::Running { .. } | Phase::Queued(Work::Lookup(_)) => false,
            Phase::Idle | Phase::Queued(Work::Sync(_)) => {
                self.phase = Phase::Queued(Work::Lookup(manifest.clone()));
                true
            }
        }
    }

    /// Drops a sync that is queued and has not started, because the copy has to wait after all.
    pub fn cancel_sync(&mut self) {
        if matches!(self.phase, Phase::Queued(Work::Sync(_))) {
            self.phase = Phase::Idle;
        }
    }

    pub fn finish_lookup(&mut self) {
        self.phase = Phase::Idle;
    }

    /// Notes the fingerprints of what the running sync has read. If they are not the request's, its
    /// result does not hold for the request. The caches usually follow, but the clusters may also go
    /// back to the request's state before a reconcile has seen the change.
    pub fn note_read(&mut self, request: &SyncRequest, desired: u64, observed: Option<u64>) {
        if let Phase::Running {
            has_read_other_inputs,
            ..
        } = &mut self.phase
        {
            *has_read_other_inputs = (desired, observed) != (request.desired, request.observed);
        }
    }

    pub fn finish_sync(&mut self, request: &SyncRequest, result: SyncResult) {
        let now = Instant::now();
        let wrote = matches!(result, SyncResult::Wrote | SyncResult::Repaired);
        if wrote {
            let is_repeat = self.written.replace(request.desired) == Some(request.desired);
            if is_repeat || result == SyncResult::Repaired {
                self.slow_down_repairs(request.desired, now);
            }
        }
        if result != SyncResult::Stale {
            self.unused_since = None;
        }
        let was_woken = matches!(self.phase, Phase::Running { woken: true, .. });
        let must_repeat = matches!(
            self.phase,
            Phase::Running {
                has_read_other_inputs: true,
                ..
            }
        );
        let delay = self.retry_delay(request, &result).or_else(|| {
            must_repeat.then(|| WATCH_ECHO_TIMEOUT + self.backoff.next(MAX_RETRY_DELAY))
        });
        self.retry_at = delay.map(|delay| now + delay);
        self.phase = Phase::Idle;
        self.result = Some(result);
        if was_woken && !wrote {
            self.wake();
        }
    }

    /// When the same sync is to be made again, if no event changes its inputs first.
    fn retry_delay(&mut self, request: &SyncRequest, result: &SyncResult) -> Option<Duration> {
        match result {
            SyncResult::InSync(copy) if request.polls && copy.health.health != Health::Healthy => {
                Some(self.backoff.next(MAX_RETRY_DELAY))
            }
            SyncResult::InSync(_)
            | SyncResult::Drifted
            | SyncResult::Unmanaged
            | SyncResult::Gone => request.polls.then_some(MAX_RETRY_DELAY),
            SyncResult::UsesExisting => Some(EXISTING_RECHECK),
            SyncResult::Wrote | SyncResult::Repaired if !request.polls => {
                Some(WATCH_ECHO_TIMEOUT + self.backoff.next(MAX_RETRY_DELAY))
            }
            _ => Some(self.backoff.next(MAX_RETRY_DELAY)),
        }
    }

    fn slow_down_repairs(&mut self, desired: u64, now: Instant) {
        self.repairs.take_if(|repairs| {
            repairs.desired != desired || now - repairs.last > REPAIR_BACKOFF_RESET
        });
        let repairs = self.repairs.get_or_insert(Repairs {
            desired,
            count: 0,
            last: now,
            not_before: now,
            backoff: Backoff::default(),
        });
        repairs.count += 1;
        repairs.last = now;
        repairs.not_before = now + repairs.backoff.next(MAX_RETRY_DELAY);
    }

    /// Ends the wait for a retry, because its cause may have passed. Repairs keep their pace.
    fn wake(&mut self) {
        if let Phase::Running { woken, .. } = &mut self.phase {
            *woken = true;
        } else if self.retry_at.is_some() {
            self.retry_at = Some(Instant::now());
            self.backoff = Backoff::default();
        }
    }

    /// Forgets what the reconcile had no use for. Returns whether anything is left to remember.
    fn end_reconcile(&mut self) -> bool {
        self.repairs
            .take_if(|repairs| repairs.last.elapsed() > REPAIR_BACKOFF_RESET);
        let in_use = std::mem::take(&mut self.in_use);
        if !in_use {
            self.cancel_sync();
        }
        let is_idle = matches!(self.phase, Phase::Idle);
        if !in_use && is_idle {
            self.result = None;
            self.written = None;
            self.first_seen = None;
            self.deletion_delayed_since = None;
            self.unused_since = None;
        }
        in_use || !is_idle || self.repairs.is_some() || self.lookups.is_some()
    }
}

/// The copies of one owner.
#[derive(Default)]
pub(super) struct OwnerTracker {
    pub copies: BTreeMap<CopyRef, CopyTracker>,
    /// The objects that have an orphan on some cluster. Each counts in the metric while it is here.
    orphans: BTreeMap<ObjectKey, Counted>,
}

impl OwnerTracker {
    pub fn copy(&mut self, at: &CopyRef) -> &mut CopyTracker {
        self.copies.entry(at.clone()).or_default()
    }

    /// Replaces the owner's orphans, and logs those that are new.
    pub fn set_orphans(&mut self, orphans: &[&CopyRef]) {
        let keys: BTreeSet<&ObjectKey> = orphans.iter().map(|at| &at.key).collect();
        self.orphans.retain(|key, _| keys.contains(key));
        for at in orphans {
            self.orphans.entry(at.key.clone()).or_insert_with(|| {
                let member = at.cluster.member().map(|name| name.as_str());
                tracing::info!(object = %at.key, member, "a copy is an orphan");
                Counted::new(&METRICS.orphans)
            });
        }
    }
}

/// The owners of one source.
pub(super) struct Tracker<K>(Mutex<HashMap<K, OwnerTracker>>);

impl<K> Default for Tracker<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Tracker<K> {
    /// Lends an owner's tracker to a reconcile, and then forgets what that had no use for.
    pub fn reconcile<T>(&self, key: &K, reconcile: impl FnOnce(&mut OwnerTracker) -> T) -> T {
        let mut owners = self.0.lock();
        let mut owner = owners.remove(key).unwrap_or_default();
        let result = reconcile(&mut owner);
        owner.copies.retain(|_, copy| copy.end_reconcile());
        if !owner.copies.is_empty() || !owner.orphans.is_empty() {
            owners.insert(key.clone(), owner);
        }
        result
    }

    pub fn with_copy<T>(
        &self,
        key: &K,
        at: &CopyRef,
        with: impl FnOnce(&mut CopyTracker) -> T,
    ) -> Option<T> {
        self.0.lock().get_mut(key)?.copies.get_mut(at).map(with)
    }

    /// Starts up to `limit` pieces of the work that is queued for an owner on one cluster.
    pub fn start(&self, key: &K, cluster: &ClusterRef, limit: usize) -> Vec<(CopyRef, Work)> {
        let mut owners = self.0.lock();
        let Some(owner) = owners.get_mut(key) else {
            return Vec::new();
        };
        let mut started = Vec::new();
        for (at, copy) in owner
            .copies
            .iter_mut()
            .filter(|(at, _)| at.cluster == *cluster)
        {
            if started.len() == limit {
                break;
            }
            if let Phase::Queued(work) = &copy.phase {
                started.push((at.clone(), work.clone()));
                copy.phase = Phase::Running {
                    woken: false,
                    has_read_other_inputs: false,
                };
            }
        }
        started
    }

    pub fn wake(&self, key: &K, filter: impl Fn(&CopyRef) -> bool) {
        let mut owners = self.0.lock();
        let Some(owner) = owners.get_mut(key) else {
            return;
        };
        for (at, copy) in &mut owner.copies {
            if filter(at) {
                copy.wake();
            }
        }
    }

    /// Wakes all copies on a cluster. Returns their owners.
    pub fn wake_cluster(&self, cluster: &ClusterRef) -> Vec<K> {
        let mut woken = Vec::new();
        for (key, owner) in self.0.lock().iter_mut() {
            let mut copies = owner
                .copies
                .iter_mut()
                .filter(|(at, _)| at.cluster == *cluster)
                .peekable();
            if copies.peek().is_some() {
                woken.push(key.clone());
            }
            for (_, copy) in copies {
                copy.wake();
            }
        }
        woken
    }

    /// Forgets the copies on a member that has left.
    pub fn forget_cluster(&self, cluster: &ClusterRef) {
        for owner in self.0.lock().values_mut() {
            owner.copies.retain(|at, _| at.cluster != *cluster);
        }
    }
}
