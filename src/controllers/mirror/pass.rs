//! One look at one Mirror across all sites. It asks no member.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Book, Mirrors, rule_id, status};
use crate::{
    api::{CopyState, MirrorStatus, ObjectKey},
    controllers::{
        owned::{Outcome, Phase},
        rule_status::write_status,
    },
    plan::{MirrorPlan, Place, Rule, Site, Snapshot, Want},
};

const RETRY: Duration = Duration::from_secs(2);
/// The clock that certificates and evictions go by can jump, so no wait for it is longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The fingerprint of the plan of a Mirror that does not exist.
pub(super) const NO_MIRROR: u64 = 0;

/// The outcome for a place that needs no look.
pub(super) fn without_looking(want: &Want) -> Option<Outcome> {
    let (state, message) = match want {
        Want::Frozen => (CopyState::Suspended, ""),
        Want::Circular => (CopyState::Conflict, "it is this Mirror's source, or feeds that source in a cycle"),
        Want::AwaitNamespace => {
            (CopyState::Pending, "the namespace does not exist, and a Mirror makes none on the hub")
        }
        _ => return None,
    };
    Some(Outcome::Stands(state, message.into()))
}

impl Mirrors {
    pub(super) async fn pass(self: &Arc<Self>, owner: ObjectKey) -> Option<Duration> {
        let hub = &self.context.hub;
        let rule = hub.rule(&rule_id(&owner));
        let mirror = rule.as_ref().and_then(|rule| rule.mirror());
        // From here on, a change to an input brings another pass.
        self.books.lock().entry(owner.clone()).or_default().mirror = mirror.cloned();
        let Some((rule, mirror)) = rule.as_ref().zip(mirror) else { return self.pass_over_leftovers(&owner) };
        if mirror.deleting || !mirror.has_finalizer {
            let done = if mirror.deleting { self.see_off(rule, mirror).await } else { self.mark(mirror, true).await };
            return done
                .inspect_err(|why| tracing::debug!(mirror = %owner, why, "its finalizer waits"))
                .err()
                .map(|_| RETRY);
        }
        let (inputs, rules) = (hub.read_inputs(mirror).await, hub.rules());
        let snapshot = hub.snapshot(&rules, &**hub);
        let plan = snapshot.plan_mirror(mirror, &inputs);
        let places = snapshot.places(mirror, &hub.namespaces());
        let (status, retry) = self.with_book(&owner, |book| survey(book, snapshot, rule, &plan, places));

        let evictions = rules.members.values().filter_map(|member| member.spec.evict_after);
        let next = evictions.filter(|time| *time > snapshot.now).chain(plan.expires).min();
        let timed = next.map(|time| time.duration_since(snapshot.now).unsigned_abs().min(LONGEST_WAIT));
        let unwritten = match status {
            Some(status) => write_status(hub, rule, &status).await.is_err(),
            None => true,
        };
        let again = (unwritten || inputs.values().any(Result::is_err)).then_some(RETRY);
        [retry, timed, again].into_iter().flatten().min()
    }

    /// Lends a Mirror's book, and then starts the jobs that it calls for.
    fn with_book<T>(self: &Arc<Self>, owner: &ObjectKey, change: impl FnOnce(&mut Book) -> T) -> T {
        let mut books = self.books.lock();
        let book = books.entry(owner.clone()).or_default();
        let result = change(book);
        let queued = book.tracks.iter().filter(|(_, track)| track.phase == Phase::Queued);
        let sites: BTreeSet<Site> = queued.map(|(place, _)| place.site.clone()).collect();
        if book.mirror.is_none() && book.tracks.is_empty() {
            books.remove(owner);
        }
        drop(books);
        sites.iter().for_each(|site| self.dispatch(site, owner));
        result
    }

    /// Copies that name a Mirror which the hub does not have.
    fn pass_over_leftovers(self: &Arc<Self>, owner: &ObjectKey) -> Option<Duration> {
        self.with_book(owner, |book| {
            let mut again = None;
            book.tracks.retain(|_, track| {
                if track.has_vanished() && track.phase != Phase::Busy {
                    return false;
                }
                again = again.into_iter().chain(track.schedule(NO_MIRROR)).min();
                track.phase != Phase::Idle || track.outcome(NO_MIRROR) != Some(&Outcome::Gone)
            });
            again
        })
    }
}

/// Queues what needs a look. Returns the status, unless it is about to change again, and the time of the next retry.
fn survey(
    book: &mut Book,
    snapshot: Snapshot,
    rule: &Rule,
    plan: &MirrorPlan,
    places: BTreeSet<Place>,
) -> (Option<MirrorStatus>, Option<Duration>) {
    for place in places.into_iter().filter(|place| plan.want(place) != Want::Nothing) {
        book.tracks.entry(place).or_default();
    }
    let is_known = |site: &Site| {
        site.member()
            .is_none_or(|name| snapshot.rules.members.get(name).is_some_and(|it| snapshot.site_of(it) == *site))
    };
    let (mut again, mut states) = (None, Vec::new());
    book.tracks.retain(|place, track| {
        if !is_known(&place.site) {
            return false;
        }
        let want = plan.want(place);
        let fingerprint = plan.fingerprint(&want);
        match without_looking(&want) {
            Some(outcome) => track.settle(fingerprint, outcome),
            None => again = again.into_iter().chain(track.schedule(fingerprint)).min(),
        }
        match track.outcome(fingerprint) {
            Some(Outcome::Gone) => return track.phase != Phase::Idle,
            outcome => states.push((place.clone(), outcome.cloned())),
        }
        true
    });
    let waiting = book.patience.lasts(states.iter().filter(|(_, outcome)| outcome.is_none()).count());
    ((!waiting).then(|| status::draw_up(rule, plan, &states)), again)
}
