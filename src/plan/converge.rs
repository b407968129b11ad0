//! The reconciler's decision: what to do next about one object on one member.
//!
//! It is taken twice. First from caches, to learn whether there is work. Then, for a step that changes or removes a
//! copy, from a fresh read of the copy followed by a fresh read of the hub.

use std::time::Duration;

use super::{CopyView, Manifest};
use crate::{
    api::{Disposal, Drift, Existing, ObjectKey},
    kinds,
};

/// Longer than any request lives. After this, a write that the hub has not stored never will be.
pub const SETTLE: Duration = Duration::from_secs(40);
/// An older copy with no hub object may be all that is left after the hub lost data.
const YOUNG: jiff::SignedDuration = jiff::SignedDuration::from_mins(10);

/// What the hub says about the member.
#[derive(Clone, Copy, Debug)]
pub enum Wish<'a> {
    Copy(&'a Manifest),
    /// Whatever is there stays as it is.
    Frozen,
    /// The hub object exists, and a policy or its own annotation keeps it off this member.
    Unplaced {
        uid: &'a str,
    },
    /// The hub object exists, and no policy selects it. `marked` says that one did when it was stored.
    Unselected {
        uid: &'a str,
        marked: bool,
        on_unselect: Option<Disposal>,
    },
    /// The hub object is known to have been deleted.
    Deleted {
        uid: &'a str,
        on_delete: Option<Disposal>,
    },
    /// The hub has no object of this name, and no record of one.
    Unknown,
}

/// What the member has under the object's name.
#[derive(Clone, Copy, Debug)]
pub enum Seen<'a> {
    Absent,
    Foreign,
    Copy(&'a CopyView),
}

/// The copy that was last seen to match its manifest.
#[derive(Clone, Copy, Debug)]
pub struct Confirmed<'a> {
    pub hash: &'a str,
    pub version: &'a str,
    /// It was a Job or a Pod, and has ended.
    pub finished: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub wish: Wish<'a>,
    pub seen: Seen<'a>,
    pub confirmed: Option<Confirmed<'a>>,
    /// Since this write of the copy was first seen.
    pub waited: Duration,
    pub epoch: &'a str,
    pub now: jiff::Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// There is no copy of ours, and none is wanted.
    Nothing,
    Confirm,
    /// The copy has the right hash, but someone has touched it since. Its content decides.
    Inspect,
    Create,
    Overwrite,
    Adopt,
    Conflict,
    /// The member has a Namespace of its own with this name.
    UseExisting,
    /// The copy may belong to a request that the hub is still serving.
    Wait(Duration),
    /// The copy is being deleted.
    AwaitGone,
    /// The copy was removed on the member, and drift is only reported.
    ReportMissing,
    /// A Job or Pod that has ended is not run again.
    Finished,
    Unmanaged,
    /// The copy stays, frozen.
    Keep,
    /// Remove the copy once nothing on the member needs it.
    Withdraw,
    Remove,
    /// Mark the copy as an orphan.
    Release,
    /// The copy is an orphan, and is left for `prune`.
    Orphan,
}

pub fn decide(facts: &Facts) -> Step {
    let owner = if let Wish::Copy(manifest) = facts.wish { manifest.origin.owner.as_ref() } else { None };
    decide_for(owner, facts)
}

/// The decision of whoever answers for the copies with this owner. It leaves all others alone.
pub fn decide_for(owner: Option<&ObjectKey>, facts: &Facts) -> Step {
    match (facts.wish, facts.seen) {
        (Wish::Copy(manifest), Seen::Absent) => match facts.confirmed {
            Some(confirmed) if confirmed.finished => Step::Finished,
            Some(confirmed) if confirmed.hash == manifest.hash && manifest.terms.drift == Drift::Report => {
                Step::ReportMissing
            }
            _ => Step::Create,
        },
        (Wish::Copy(manifest), Seen::Foreign) if manifest.terms.existing == Existing::Adopt => Step::Adopt,
        (Wish::Copy(manifest), Seen::Foreign) if manifest.key().kind.is("", "Namespace") => Step::UseExisting,
        (Wish::Copy(_), Seen::Foreign) => Step::Conflict,
        (Wish::Copy(_), Seen::Copy(copy)) if copy.origin.owner.as_ref() != owner && !copy.orphaned => Step::Conflict,
        (Wish::Copy(manifest), Seen::Copy(copy)) => facts.converge(manifest, copy),
        (_, Seen::Copy(copy)) if copy.origin.owner.as_ref() == owner => facts.dispose(copy),
        _ => Step::Nothing,
    }
}

impl Facts<'_> {
    fn is_confirmed(&self, copy: &CopyView) -> bool {
        self.confirmed.is_some_and(|confirmed| confirmed.hash == copy.hash && confirmed.version == copy.version)
    }

    fn after_settling(&self, step: Step) -> Step {
        if self.waited < SETTLE { Step::Wait(SETTLE - self.waited) } else { step }
    }

    fn converge(&self, manifest: &Manifest, copy: &CopyView) -> Step {
        match () {
            () if copy.unmanaged => Step::Unmanaged,
            () if copy.deleting => Step::AwaitGone,
            () if copy.orphaned => Step::Overwrite,
            () if copy.hash == manifest.hash => {
                let untouched = (copy.as_written || self.is_confirmed(copy)) && copy.has_metadata_of(manifest);
                if untouched { Step::Confirm } else { Step::Inspect }
            }
            // A copy that was confirmed is not ahead of the hub: the hub has gone back.
            () if copy.follows.as_ref() == Some(&manifest.hash) && !self.is_confirmed(copy) => {
                self.after_settling(Step::Overwrite)
            }
            () => Step::Overwrite,
        }
    }

    fn dispose(&self, copy: &CopyView) -> Step {
        let kind = &copy.key().kind;
        let attached = copy.on_delete.is_none();
        let of = |uid: &str| copy.origin.uid == uid && copy.origin.epoch == self.epoch;
        let unless_data = |step| if kinds::holds_data(kind) { Step::Release } else { step };
        let stored = !copy.follows_nothing() || self.confirmed.is_some();
        // A request that claimed it may still be in flight.
        let settled = stored && (copy.claim.is_none() || !attached || self.is_confirmed(copy));
        let withdraw =
            || if settled { unless_data(Step::Withdraw) } else { self.after_settling(unless_data(Step::Withdraw)) };
        let step = match self.wish {
            _ if copy.orphaned => Step::Orphan,
            // A Namespace that was only made for other copies.
            _ if attached && kind.is("", "Namespace") => Step::Nothing,
            Wish::Copy(_) | Wish::Frozen => Step::Keep,
            Wish::Deleted { uid, on_delete } if of(uid) => match on_delete.or(copy.on_delete).filter(|_| !attached) {
                Some(Disposal::Keep) => Step::Release,
                _ => unless_data(Step::Remove),
            },
            Wish::Unselected { uid, marked, on_unselect } if of(uid) => match on_unselect.or(copy.on_unselect) {
                Some(Disposal::Keep) if !attached && (stored || marked) => Step::Keep,
                _ => withdraw(),
            },
            Wish::Unplaced { uid } if of(uid) => withdraw(),
            _ => {
                let young = copy.created.is_some_and(|created| self.now.duration_since(created) < YOUNG);
                let to_keep = copy.on_delete == Some(Disposal::Keep) && !copy.follows_nothing();
                if young && copy.origin.epoch == self.epoch && !to_keep {
                    self.after_settling(unless_data(Step::Remove))
                } else {
                    Step::Orphan
                }
            }
        };
        match step {
            Step::Keep | Step::Orphan | Step::Nothing => step,
            _ if copy.unmanaged => Step::Orphan,
            _ if copy.deleting => Step::AwaitGone,
            _ => step,
        }
    }
}
