//! The reconciler of propagated objects.
//!
//! A *pass* looks at one object across all members, from caches alone, and keeps its record. Whatever needs a member
//! becomes a *job* in that member's own lane, so that a slow member holds up nothing but its lane.

mod entry;
mod farewell;
mod hub_writes;
mod job;
mod ledger;
mod pass;
mod record;
mod situation;
mod standing;
mod triggers;
mod withdraw;

use std::{sync::Arc, time::Duration};

use super::{Context, lanes::Lanes, queue::Queue};
use crate::api::{MemberName, ObjectKey};

const PASSES_AT_ONCE: usize = 16;
const JOBS_PER_MEMBER: usize = 8;
const MEMBERS_PER_WAIT: f64 = 100.0;

struct Reconciler {
    context: Arc<Context>,
    passes: Queue<ObjectKey>,
    flushes: Queue<ObjectKey>,
    lanes: Lanes<MemberName, ObjectKey>,
    ledger: ledger::Ledger,
}

/// Ends a term: the lanes refer back to the reconciler, so they must be stopped by hand.
struct Term(Arc<Reconciler>);

impl Drop for Term {
    fn drop(&mut self) {
        self.0.lanes.close_all();
        self.0.context.hub.records.forget_drafts();
    }
}

pub(super) async fn run(context: Arc<Context>) {
    let (passes, flushes) =
        (Queue::new("objects").batched_by(&context.bustle), Queue::new("records").making_way_for(&context.bustle));
    let lanes = Lanes::new("deliveries", JOBS_PER_MEMBER, &context.bustle);
    let term = Term(Arc::new(Reconciler { context, passes, flushes, lanes, ledger: Default::default() }));
    let reconciler = &term.0;
    let _subscriptions = reconciler.subscribe();
    tokio::join!(
        reconciler.passes.run(PASSES_AT_ONCE, |key| reconciler.pass(key)),
        reconciler.flushes.run(PASSES_AT_ONCE, |key| reconciler.flush(key)),
        reconciler.follow_evictions(),
    );
}

impl Reconciler {
    /// A pass and a record take work for each member, so with more members they wait longer for changes to gather.
    fn stretched(&self, wait: Duration) -> Duration {
        wait.mul_f64(1.0 + self.context.hub.rules().members.len() as f64 / MEMBERS_PER_WAIT)
    }

    fn dispatch(self: &Arc<Self>, member: &MemberName, key: &ObjectKey) {
        let (reconciler, name) = (self.clone(), member.clone());
        self.lanes.add(member, self.passes.cause(key), key.clone(), Duration::ZERO, move |key| {
            let (reconciler, name) = (reconciler.clone(), name.clone());
            async move { reconciler.job(&name, key).await }
        });
    }
}
