//! One member in a pass: from what the caches show to the record's entry, and to a job if one is needed.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use super::{
    Reconciler,
    ledger::{Outcome, Page},
    situation::Situation,
    standing::{BRIEF, Standing},
};
use crate::{
    api::{CopyStatus, MemberName},
    member::{Link, Sight},
    plan::{CopyView, Seen, Step, Wish},
};

const CLASS_RECHECK: Duration = Duration::from_secs(30);

/// How much can be known of a member.
pub(super) enum Access {
    Down(String),
    /// Not yet connected or listed.
    Waiting,
    /// It answers, but the kind cannot be watched there.
    Blind,
    Watched,
}

/// One member, as a pass finds it.
pub(super) struct Look {
    pub member: MemberName,
    pub access: Access,
    pub copy: Option<Arc<CopyView>>,
    pub step: Step,
    pub entry: Option<CopyStatus>,
    pub outcome: Option<Outcome>,
    pub again: Option<Duration>,
}

impl Look {
    pub fn seen(&self) -> Seen<'_> {
        self.copy.as_deref().map_or(Seen::Absent, Seen::Copy)
    }
}

impl Reconciler {
    /// `None` for a member that the object does not concern. `verify` asks for a fresh read of a member that should
    /// have lost its copy, since a cache may not show a copy made an instant ago.
    pub(super) fn look(
        &self,
        situation: &Situation,
        page: &mut Page,
        member: &MemberName,
        verify: bool,
    ) -> Option<Look> {
        let context = &self.context;
        let sight = context.watches.sight(member, situation.key);
        let recorded = situation.record.as_ref().is_some_and(|record| record.status.on(member).is_some());
        let expected =
            recorded || (situation.plan.copies.contains_key(member) && (verify || situation.living().is_some()));
        let marked = situation.living().is_some_and(|object| object.has_finalizer());
        let possible = matches!(sight, Sight::Known(Some(_))) || (marked && matches!(sight, Sight::Unknown));
        if !expected && !possible {
            return None;
        }
        let link = context.members.get(member).map_or(Link::Connecting, |member| member.link());
        let (access, copy) = match (link, sight) {
            (Link::Down { message, .. }, _) => (Access::Down(message), None),
            (Link::Up(_), Sight::Known(copy)) => (Access::Watched, copy),
            (Link::Up(_), Sight::Blind) => (Access::Blind, None),
            (Link::Up(_), Sight::Unknown) if verify => (Access::Blind, None),
            _ => (Access::Waiting, None),
        };
        let mut look =
            Look { member: member.clone(), access, copy, step: Step::Nothing, entry: None, outcome: None, again: None };
        let waited =
            look.copy.as_ref().zip(page.tracks.get(member)).map_or(Duration::ZERO, |(copy, track)| track.waited(copy));
        look.step = match (&look.access, situation.wish(member, look.seen())) {
            (Access::Down(_) | Access::Waiting, _) => Step::Nothing,
            _ if look.copy.as_ref().is_some_and(|copy| context.hub.tombstones.covers(&copy.origin.uid, member)) => {
                Step::AwaitGone
            }
            (_, Wish::Deleted { .. }) if look.copy.is_none() && expected => Step::Remove,
            (Access::Blind, Wish::Unplaced { .. }) if recorded => Step::Withdraw,
            _ => situation.step(member, look.seen(), waited),
        };
        if let Some(copy) =
            look.copy.as_ref().filter(|_| matches!(look.step, Step::Wait(_)) || !waited.is_zero() && is_work(look.step))
        {
            page.tracks.entry(member.clone()).or_default().sight(copy);
        }
        Some(look)
    }

    /// Starts the job that the step calls for, when its time has come, and fills in the entry.
    pub(super) fn act(self: &Arc<Self>, situation: &Situation, page: &mut Page, look: &mut Look, held_back: bool) {
        let member = &look.member;
        let manifest =
            if let Wish::Copy(manifest) = situation.wish(member, Seen::Absent) { Some(manifest) } else { None };
        if is_work(look.step) && !(held_back && look.step == Step::Withdraw) {
            let mut basis = DefaultHasher::new();
            let terms =
                manifest.map(|manifest| (&manifest.hash, manifest.terms.existing as u8, manifest.terms.drift as u8));
            (
                std::mem::discriminant(&look.step),
                terms,
                look.copy.as_ref().map(|copy| copy.state()),
                situation.deleted(),
            )
                .hash(&mut basis);
            let turn = page.tracks.entry(member.clone()).or_default().turn(look.step, basis.finish());
            if turn.dispatch {
                self.dispatch(member, situation.key);
            }
            (look.outcome, look.again) = (turn.outcome, turn.again);
        }
        let waited =
            look.copy.as_ref().zip(page.tracks.get(member)).map_or(Duration::ZERO, |(copy, track)| track.waited(copy));
        if let Step::Wait(left) = look.step {
            look.again = Some(BRIEF.checked_sub(waited).unwrap_or(left));
        }
        look.entry = Standing::of(situation, look).entry(waited, held_back);

        let classed =
            manifest.filter(|manifest| !manifest.knowledge.classes(&situation.key.kind, &manifest.body).is_empty());
        let Some(manifest) = classed else {
            return page.tracks.get_mut(member).into_iter().for_each(|track| track.lacking = None);
        };
        let Some(entry) = look.entry.as_mut().filter(|_| look.step == Step::Confirm) else { return };
        let track = page.tracks.entry(member.clone()).or_default();
        let known = track.lacking.as_ref().filter(|(hash, ..)| *hash == manifest.hash);
        let before = situation.record.as_ref().and_then(|record| record.status.on(member));
        match (known, before.filter(|before| before.reason.as_deref() == Some(CLASS_MISSING))) {
            (Some((_, lacking, _)), _) if !lacking.is_empty() => {
                (entry.reason, entry.message) =
                    (Some(CLASS_MISSING.into()), Some(format!("it lacks {}", lacking.join(", "))));
                look.again = Some(CLASS_RECHECK);
            }
            (None, Some(before)) => (entry.reason, entry.message) = (before.reason.clone(), before.message.clone()),
            _ => {}
        }
        if track.busy.is_none()
            && known.is_none_or(|(_, lacking, asked)| !lacking.is_empty() && asked.elapsed() >= CLASS_RECHECK)
        {
            track.busy = Some(Step::Confirm);
            self.dispatch(member, situation.key);
        }
    }
}

pub(super) const CLASS_MISSING: &str = "ClassMissing";

fn is_work(step: Step) -> bool {
    matches!(
        step,
        Step::Inspect | Step::Create | Step::Overwrite | Step::Conflict | Step::Withdraw | Step::Remove | Step::Release
    )
}
