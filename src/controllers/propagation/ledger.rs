//! What the leader remembers between passes. All of it may be lost: that costs time, never a copy.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    api::{MemberName, ObjectKey},
    client::Backoff,
    deliver::Failure,
    metrics::{Counted, METRICS},
    plan::{CopyView, Step},
};

const RETRY_CEILING: Duration = Duration::from_secs(30);
/// For the watch to report a write, before the member is asked again.
const ECHO: Duration = Duration::from_secs(2);
/// A copy that needs no repair for this long is not being fought over.
const PEACE: Duration = Duration::from_secs(60);

/// How a job ended.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    Wrote,
    /// It wrote over a change made on the member.
    Repaired,
    InStep {
        hash: String,
        version: String,
    },
    Drifted,
    UsesExisting,
    /// The member has no copy that concerns the object.
    Gone,
    /// It stays while this needs it.
    NeededBy(ObjectKey),
    /// Fresh reads showed nothing to do for now.
    Overtaken,
    Failed(Failure),
}

/// One object on one member.
#[derive(Default)]
pub(super) struct Track {
    /// The step for which a job is under way.
    pub busy: Option<Step>,
    /// Stands for the facts that led to the last job.
    basis: u64,
    outcome: Option<Outcome>,
    retry: Option<Instant>,
    backoff: Backoff,
    /// The last repair, and the time before which there is no other.
    repaired: Option<(Instant, Instant)>,
    repairs: Backoff,
    /// A write of the copy, and when it was first seen.
    sighted: Option<(u64, Instant)>,
    /// For a manifest's hash: the classes that the member lacks, and when it was asked.
    pub lacking: Option<(String, Vec<String>, Instant)>,
    /// The last pass had a use for this.
    used: bool,
}

/// What a pass is to do about a step.
pub(super) struct Turn {
    pub dispatch: bool,
    /// Of the last job, if the facts are still the same.
    pub outcome: Option<Outcome>,
    pub again: Option<Duration>,
}

impl Track {
    pub fn waited(&self, copy: &CopyView) -> Duration {
        self.sighted
            .filter(|(write, _)| *write == copy.last_request())
            .map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// Keeps the time of first sight for a copy that is waited on.
    pub fn sight(&mut self, copy: &CopyView) {
        self.used = true;
        self.sighted = self
            .sighted
            .filter(|(write, _)| *write == copy.last_request())
            .or(Some((copy.last_request(), Instant::now())));
    }

    pub fn turn(&mut self, step: Step, basis: u64) -> Turn {
        self.used = true;
        let now = Instant::now();
        let same = self.basis == basis;
        let outcome = self.outcome.clone().filter(|_| same);
        let calm =
            self.repaired.filter(|_| matches!(step, Step::Inspect | Step::Create)).map(|(_, not_before)| not_before);
        let due =
            if same && self.outcome.is_some() { self.retry } else { Some(now) }.map(|due| due.max(calm.unwrap_or(due)));
        let dispatch = self.busy.is_none() && due.is_some_and(|due| due <= now);
        if dispatch {
            if !same {
                (self.basis, self.outcome, self.backoff) = (basis, None, Backoff::default());
            }
            self.busy = Some(step);
        }
        Turn { dispatch, outcome, again: due.filter(|_| self.busy.is_none()).map(|due| due - now) }
    }

    pub fn finish(&mut self, outcome: Outcome) {
        let now = Instant::now();
        if outcome == Outcome::Repaired {
            self.repaired = Some((now, now + self.repairs.next(RETRY_CEILING)));
        }
        self.retry = match outcome {
            Outcome::InStep { .. } | Outcome::Drifted | Outcome::Gone => None,
            Outcome::Wrote | Outcome::Repaired => Some(now + ECHO + self.backoff.next(RETRY_CEILING)),
            Outcome::UsesExisting => Some(now + RETRY_CEILING * 10),
            _ => Some(now + self.backoff.next(RETRY_CEILING)),
        };
        (self.busy, self.outcome) = (None, Some(outcome));
    }

    /// Ends a pause early, because its cause may have passed.
    pub fn wake(&mut self) {
        if self.retry.is_some() {
            (self.retry, self.backoff) = (Some(Instant::now()), Backoff::default());
        }
    }

    /// Ends a pass. Returns whether there is anything to remember.
    fn rest(&mut self) -> bool {
        if self.repaired.is_some_and(|(last, _)| last.elapsed() > PEACE) {
            (self.repaired, self.repairs) = (None, Backoff::default());
        }
        let used = std::mem::take(&mut self.used);
        if !used && self.busy.is_none() {
            (self.outcome, self.sighted) = (None, None);
        }
        used || self.busy.is_some() || self.repaired.is_some() || self.lacking.is_some()
    }
}

/// One object.
#[derive(Default)]
pub(super) struct Page {
    pub tracks: BTreeMap<MemberName, Track>,
    /// A digest of what it needs where, and all that it needs.
    pub needs: Option<(u64, BTreeSet<ObjectKey>)>,
    orphaned: Option<Counted>,
}

impl Page {
    /// Returns whether it has only now become one.
    pub fn set_orphaned(&mut self, orphaned: bool) -> bool {
        let before = self.orphaned.take();
        let new = orphaned && before.is_none();
        self.orphaned = orphaned.then(|| before.unwrap_or_else(|| Counted::new(&METRICS.orphans)));
        new
    }
}

#[derive(Default)]
pub(super) struct Ledger(Mutex<HashMap<ObjectKey, Page>>);

impl Ledger {
    /// Lends an object's page to a pass, and then forgets what the pass had no use for.
    pub fn pass<T>(&self, key: &ObjectKey, pass: impl FnOnce(&mut Page) -> T) -> T {
        let mut pages = self.0.lock();
        let mut page = pages.remove(key).unwrap_or_default();
        let result = pass(&mut page);
        page.tracks.retain(|_, track| track.rest());
        if !page.tracks.is_empty() || page.needs.is_some() || page.orphaned.is_some() {
            pages.insert(key.clone(), page);
        }
        result
    }

    pub fn track<T>(&self, key: &ObjectKey, member: &MemberName, with: impl FnOnce(&mut Track) -> T) -> Option<T> {
        self.0.lock().get_mut(key)?.tracks.get_mut(member).map(with)
    }

    /// Wakes an object's tracks.
    pub fn wake(&self, key: &ObjectKey) {
        self.0.lock().get_mut(key).into_iter().flat_map(|page| page.tracks.values_mut()).for_each(Track::wake);
    }

    /// Wakes a member's tracks, or forgets them if it has left. Returns their objects.
    pub fn stir(&self, member: &MemberName, has_left: bool) -> Vec<ObjectKey> {
        let mut pages = self.0.lock();
        let stir = |(key, page): (&ObjectKey, &mut Page)| {
            page.tracks.get_mut(member)?.wake();
            page.tracks.retain(|name, _| !has_left || name != member);
            Some(key.clone())
        };
        pages.iter_mut().filter_map(stir).collect()
    }
}
