//! How a member stands with its copy, in the words of the record.

use std::time::Duration;

use super::{
    entry::{Access, Look},
    ledger::Outcome,
    situation::Situation,
};
use crate::{
    api::{CopyState, CopyState::*, CopyStatus, Disposal},
    deliver::Failure,
    plan::{Step, Wish},
};

/// A request that takes longer than this is worth telling of.
pub(super) const BRIEF: Duration = Duration::from_secs(5);

/// Each way to an entry gives `None` if the member no longer belongs in the record.
pub(super) struct Standing<'a> {
    situation: &'a Situation<'a>,
    look: &'a Look,
    wish: Wish<'a>,
    before: Option<&'a CopyStatus>,
    /// The entry before, with the copy's health and replicas of now.
    base: CopyStatus,
}

impl<'a> Standing<'a> {
    pub fn of(situation: &'a Situation<'a>, look: &'a Look) -> Self {
        let member = &look.member;
        let before = situation.record.as_ref().and_then(|record| record.status.on(member));
        let finished = situation.confirmed(member).is_some_and(|confirmed| confirmed.finished);
        let mut base = before.cloned().unwrap_or_else(|| CopyStatus { name: member.clone(), ..CopyStatus::default() });
        if let Some(copy) = look.copy.as_ref().filter(|copy| !copy.deleting) {
            (base.health, base.replicas) = (Some(copy.assessment.health), copy.replicas);
        } else if !finished && !matches!(look.access, Access::Waiting) {
            base.health = None;
        }
        Self { situation, look, wish: situation.wish(member, look.seen()), before, base }
    }

    pub fn entry(&self, waited: Duration, held_back: bool) -> Option<CopyStatus> {
        let Self { look, before, .. } = *self;
        match (&look.access, self.wish) {
            (_, Wish::Frozen) => {
                let planned = self.situation.plan.copies.contains_key(&look.member);
                let held = look.copy.as_ref().is_some_and(|copy| !copy.orphaned);
                self.frozen().filter(|_| held || before.is_some() || planned)
            }
            (Access::Down(why), Wish::Copy(_)) => self.because(Unreachable, "Unreachable", why),
            (Access::Down(_), Wish::Unselected { on_unselect: Some(Disposal::Keep), .. }) => before.and(self.frozen()),
            (Access::Down(why), _) => before.and(self.because(Removing, "Unreachable", why)),
            (Access::Waiting, Wish::Copy(manifest)) => {
                let outdated = |before: &CopyStatus| {
                    before.state == Synced && before.hash.as_ref().is_some_and(|hash| *hash != manifest.hash)
                };
                if before.is_none_or(outdated) { self.plain(Pending) } else { before.cloned() }
            }
            (Access::Waiting, _) => before.cloned(),
            (Access::Blind | Access::Watched, _) => self.by_step(waited, held_back),
        }
    }

    fn by_step(&self, waited: Duration, held_back: bool) -> Option<CopyStatus> {
        let (look, before, placed) = (self.look, self.before, self.is_placed());
        let object = self.situation.object.as_ref();
        let is_ours = look.copy.as_ref().is_some_and(|copy| object.is_none_or(|object| object.uid == copy.origin.uid));
        match look.step {
            Step::Confirm => look.copy.as_ref().and_then(|copy| self.in_step(&copy.hash, &copy.version)),
            Step::Finished => self.because(Synced, "Finished", "it has run, and is not run again"),
            Step::ReportMissing => self.because(Drifted, "Deleted", "the copy was deleted on the member"),
            Step::Unmanaged => self.because(Suspended, "Unmanaged", "the member's operator has taken the copy over"),
            Step::Keep => self.frozen(),
            Step::Nothing | Step::Orphan => None,
            Step::Wait(_) if !placed => before.cloned(),
            Step::Wait(_) if waited < BRIEF => before.cloned().or_else(|| self.plain(Pending)),
            Step::Wait(_) => self.because(
                Pending,
                "Unconfirmed",
                "it holds a write that the hub has not stored, which will be undone",
            ),
            _ if !placed && before.is_none() && !is_ours => None,
            Step::AwaitGone => self.because(self.on_its_way(), "Terminating", "a copy is being deleted there"),
            Step::Withdraw if held_back => self.because(
                Removing,
                "AwaitingReplacement",
                "it stays until the members that take over have the object",
            ),
            _ => self.by_outcome(),
        }
    }

    fn by_outcome(&self) -> Option<CopyStatus> {
        match &self.look.outcome {
            Some(Outcome::InStep { hash, version }) => self.in_step(hash, version),
            Some(Outcome::Drifted) => self.because(Drifted, "Changed", "the copy was changed on the member"),
            Some(Outcome::UsesExisting) => {
                self.because(Synced, "Existing", "the member's own Namespace is used as it is")
            }
            Some(Outcome::Gone) => None,
            Some(Outcome::NeededBy(user)) => {
                self.because(Removing, "StillNeeded", format!("{user} still needs it there"))
            }
            Some(Outcome::Failed(failure)) if *failure != Failure::Raced => {
                self.because(if self.is_placed() { failure.state() } else { Removing }, failure.reason(), failure)
            }
            Some(Outcome::Wrote | Outcome::Repaired) => self.plain(self.on_its_way()),
            _ => self.under_way(),
        }
    }

    /// Until a job reports, a known trouble stands. That also keeps a restart from rewriting records.
    fn under_way(&self) -> Option<CopyStatus> {
        let (step, placed) = (self.look.step, self.is_placed());
        let uses_existing = step == Step::Create && self.base.reason.as_deref() == Some("Existing");
        match self.before.map(|before| (before.state, before.reason.is_some())) {
            Some((Removing | Suspended, true)) if !placed => Some(self.base.clone()),
            Some((Rejected | Conflict | Drifted | Pending, true)) if placed => Some(self.base.clone()),
            Some((Synced, _)) if step == Step::Inspect || uses_existing => self.before.cloned(),
            _ => self.plain(self.on_its_way()),
        }
    }

    fn frozen(&self) -> Option<CopyStatus> {
        let plan = &self.situation.plan;
        match (plan.frozen, plan.copies.get(&self.look.member)) {
            (None, Some(Err(failure))) => self.because(Rejected, "CannotPlan", failure),
            (Some(why), _) => self.because(Suspended, "Suspended", why),
            (None, _) if matches!(self.wish, Wish::Frozen) => self.before.cloned(),
            (None, _) => {
                self.because(Suspended, "Unselected", "no policy selects the object any more, and onUnselect is Keep")
            }
        }
    }

    fn is_placed(&self) -> bool {
        matches!(self.wish, Wish::Copy(_))
    }

    fn on_its_way(&self) -> CopyState {
        if self.is_placed() { Pending } else { Removing }
    }

    fn plain(&self, state: CopyState) -> Option<CopyStatus> {
        Some(CopyStatus { state, reason: None, message: None, ..self.base.clone() })
    }

    fn because(&self, state: CopyState, reason: &str, message: impl ToString) -> Option<CopyStatus> {
        Some(CopyStatus { reason: Some(reason.into()), message: Some(message.to_string()), ..self.plain(state)? })
    }

    fn in_step(&self, hash: &str, version: &str) -> Option<CopyStatus> {
        let message = self.look.copy.as_ref().and_then(|copy| copy.assessment.detail.clone());
        Some(CopyStatus { hash: Some(hash.into()), version: Some(version.into()), message, ..self.plain(Synced)? })
    }
}
