//! All that must outlast a restart of an app's rollout: its revisions, its progress, and what each target was given.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{App, Chart, Event, TargetId, rollout::Progress};
use crate::api::{ObjectKey, RevisionStatus, json::Object};

/// A rendering that is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendered {
    /// A digest of all that went into it. While that is the same, it is not rendered again.
    pub key: String,
    pub blob: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: i64,
    /// The user, as the hub described them.
    pub author: Value,
    pub time: String,
    pub rollback_to: Option<i64>,
    /// The blob of its `Input`.
    pub input: String,
    pub chart: Option<Chart>,
    /// Entries are added, and never changed.
    pub renderings: BTreeMap<TargetId, Rendered>,
}

/// How far a target has come with its revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stage {
    /// Definitions, and the hooks that go before.
    Before,
    Main,
    After,
    Done,
    /// It is no target any more.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub revision: i64,
    pub blob: String,
    pub event: Event,
    pub stage: Stage,
    /// Rises with each new rendering, and when a user resumes, so that hooks run again.
    pub attempt: u32,
    /// Earlier renderings, whose objects may still be there.
    pub earlier: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub app: ObjectKey,
    pub uid: String,
    pub epoch: String,
    /// The oldest first. The last is the one that is rolled out.
    pub revisions: Vec<Revision>,
    /// A digest of the spec and values from which a revision was last made.
    pub source: Option<String>,
    /// The requests that have been dealt with.
    pub rollback: String,
    pub resume: String,
    pub progress: Progress,
    pub targets: BTreeMap<TargetId, Assignment>,
}

impl Assignment {
    /// An install that never got past its first hooks is still to be made.
    pub fn is_installed(&self) -> bool {
        self.stage != Stage::Leaving && (self.event, self.stage) != (Event::Install, Stage::Before)
    }

    /// Whether a job would do the same for both.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.blob, self.stage, self.attempt) == (&other.blob, other.stage, other.attempt)
    }
}

impl Ledger {
    /// Requests that an app has from its start were meant for an earlier life.
    pub fn new(app: &App, epoch: &str) -> Self {
        Self {
            app: app.key.clone(),
            uid: app.uid.clone(),
            epoch: epoch.into(),
            revisions: Vec::new(),
            source: None,
            rollback: app.rollback.clone(),
            resume: app.resume.clone(),
            progress: Progress::default(),
            targets: BTreeMap::new(),
        }
    }

    pub fn goal(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub fn revision(&self, number: i64) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.number == number)
    }

    pub fn next_number(&self) -> i64 {
        self.goal().map_or(1, |goal| goal.number.saturating_add(1))
    }

    /// A new revision with an old one's content and renderings.
    pub fn revived(&self, number: i64) -> Option<Revision> {
        let old = self.revision(number)?.clone();
        Some(Revision { number: self.next_number(), time: crate::api::text::now(), rollback_to: Some(number), ..old })
    }

    /// Makes `revision` the goal. It supersedes any rollout in progress.
    pub fn begin(&mut self, revision: Revision) {
        self.revisions.push(revision);
        self.progress = Progress { stable: self.progress.stable, ..Progress::default() };
    }

    /// Gives a target a revision that has been rendered for it.
    pub fn assign(&mut self, id: &TargetId, number: i64) {
        let Some(revision) = self.revision(number) else { return };
        let Some(blob) = revision.renderings.get(id).map(|rendered| rendered.blob.clone()) else { return };
        let change = if revision.rollback_to.is_some() { Event::Rollback } else { Event::Upgrade };
        let assignment = match self.targets.remove(id) {
            Some(same) if same.blob == blob && same.stage != Stage::Leaving => Assignment { revision: number, ..same },
            before => {
                let event = if before.as_ref().is_some_and(Assignment::is_installed) { change } else { Event::Install };
                let attempt = before.as_ref().map_or(0, |before| before.attempt.wrapping_add(1));
                let earlier =
                    before.into_iter().flat_map(|before| before.earlier.into_iter().chain([before.blob])).collect();
                Assignment { revision: number, blob, event, stage: Stage::Before, attempt, earlier }
            }
        };
        self.targets.insert(id.clone(), assignment);
    }

    /// Drops the oldest revisions past `limit`, but none that is in use or that a failure would go back to.
    pub fn prune(&mut self, limit: usize) {
        let mut needed: BTreeSet<i64> = self.targets.values().map(|target| target.revision).collect();
        needed.extend(self.progress.stable.into_iter().chain(self.goal().map(|goal| goal.number)));
        let mut excess = self.revisions.len().saturating_sub(limit);
        self.revisions.retain(|revision| {
            let goes = excess > 0 && !needed.contains(&revision.number);
            excess -= usize::from(goes);
            !goes
        });
    }

    /// Every blob that this refers to.
    pub fn blobs(&self) -> BTreeSet<&str> {
        let of_revisions = self.revisions.iter().flat_map(|revision| {
            let renderings = revision.renderings.values().map(|rendered| &rendered.blob);
            renderings.chain([&revision.input]).chain(revision.chart.iter().map(|chart| &chart.blob))
        });
        let of_targets = self.targets.values().flat_map(|target| target.earlier.iter().chain([&target.blob]));
        of_revisions.chain(of_targets).map(String::as_str).collect()
    }
}

impl Revision {
    pub fn status(&self) -> RevisionStatus {
        RevisionStatus {
            revision: self.number,
            author: self.author.text("/username").into(),
            time: self.time.clone(),
            rollback_to: self.rollback_to,
            chart: self.chart.as_ref().map(|chart| chart.title.clone()),
            digest: self.chart.as_ref().map(|chart| chart.digest.clone()),
        }
    }
}
