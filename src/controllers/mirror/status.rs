//! A Mirror's status. Its size does not grow with the number of namespaces.

use tokio::time::Instant;

use crate::{
    api::{Conditions, CopyState, MirrorProblem, MirrorStatus, MirrorTally, parse, text},
    controllers::owned::{Outcome, RETRY_CEILING},
    plan::{MirrorPlan, Place, Rule},
};

const SHOWN: usize = 20;
const MESSAGE_LENGTH: usize = 400;

/// Holds a status back while looks are under way and getting fewer. One for each step of 500 deliveries would help
/// nobody, and after a restart would be a write at rest.
#[derive(Default)]
pub(super) struct Patience {
    /// The fewest open looks since the last status, and when they were first that few.
    best: Option<(usize, Instant)>,
}

impl Patience {
    pub fn lasts(&mut self, open: usize) -> bool {
        let best = self.best.filter(|(fewest, _)| *fewest <= open).unwrap_or((open, Instant::now()));
        self.best = Some(best).filter(|(_, since)| open > 0 && since.elapsed() < RETRY_CEILING);
        self.best.is_some()
    }
}

/// `outcomes` are sorted by place. One is `None` while its look is under way.
pub(super) fn draw_up(rule: &Rule, plan: &MirrorPlan, outcomes: &[(Place, Option<Outcome>)]) -> MirrorStatus {
    let states: Vec<(&Place, CopyState, &str)> = (outcomes.iter())
        .map(|(place, outcome)| match outcome {
            Some(Outcome::Stands(state, why) | Outcome::Retry(state, why, _)) => (place, *state, why.as_str()),
            Some(Outcome::InStep) => (place, CopyState::Synced, ""),
            _ => (place, CopyState::Pending, "it is being delivered"),
        })
        .collect();
    let is_amiss = |(_, state, _): &&(&Place, CopyState, &str)| *state != CopyState::Synced;
    let count = |some: &[_]| format!("{}/{}", some.len() - some.iter().filter(is_amiss).count(), some.len());
    let tally = |some: &[(_, _, _)]| MirrorTally {
        name: some.first().and_then(|(place, ..): &(&Place, _, _)| place.site.member().cloned()),
        state: some.iter().find(is_amiss).map_or(CopyState::Synced, |(_, state, _)| *state),
        synced: count(some),
    };
    let problem = |(place, state, why): &(&Place, CopyState, &str)| MirrorProblem {
        cluster: place.site.member().cloned(),
        namespace: place.key.namespace().unwrap_or("").into(),
        name: place.key.name.to_string(),
        state: *state,
        message: text::clip(why, MESSAGE_LENGTH),
    };
    let mut conditions = parse::<MirrorStatus>(&rule.status).unwrap_or_default().conditions;
    let first = states.iter().find(is_amiss).map(|(place, state, why)| match *why {
        "" => (state.as_str(), "the destinations are left as they are".into()),
        why => (state.as_str(), format!("{place}: {why}")),
    });
    let cause = plan.content.cause().map(|cause| (cause.reason, cause.message.clone()));
    for (kind, against) in [("Ready", cause.or(first.clone())), ("Synced", first)] {
        let (reason, message) = against.clone().unwrap_or(("InStep", String::new()));
        conditions.set(kind, against.is_none(), reason, &message).observed_generation = Some(rule.generation);
    }
    MirrorStatus {
        conditions,
        observed_generation: Some(rule.generation),
        synced: count(&states),
        clusters: states.chunk_by(|a, b| a.0.site == b.0.site).map(tally).collect(),
        problems: states.iter().filter(|(.., why)| !why.is_empty()).take(SHOWN).map(problem).collect(),
        skipped: plan.skipped.iter().take(SHOWN).map(|why| text::clip(why, MESSAGE_LENGTH)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_status_waits_for_slow_looks_but_not_for_stalled_ones() {
        let (mut patience, mut waits) = (Patience::default(), Vec::new());
        for open in [500, 400, 300, 310, 300, 300, 0] {
            waits.push(patience.lasts(open));
            tokio::time::advance(RETRY_CEILING * 2 / 3).await;
        }
        assert_eq!(waits, [true, true, true, true, false, true, false]);
    }
}
