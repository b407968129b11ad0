//! The reconciler of Mirrors.
//!
//! A *pass* plans one Mirror, finds the places that need a look, and keeps its status. The looks are *jobs* in their
//! site's own lane, so that a slow member holds up nothing but its lane.

mod farewell;
mod job;
mod pass;
mod status;
mod triggers;

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{Context, lanes::Lanes, owned::Tracks, queue::Queue};
use crate::{
    api::ObjectKey,
    plan::{MirrorRule, RuleId, RuleKind, Site},
};
use parking_lot::Mutex;

const PASSES_AT_ONCE: usize = 16;
const JOBS_PER_SITE: usize = 4;
/// One change causes many events, and one pass should see most of them.
const GATHER: Duration = Duration::from_millis(100);

/// What is known of one Mirror, which may be gone.
#[derive(Default)]
struct Book {
    mirror: Option<Arc<MirrorRule>>,
    tracks: Tracks,
    patience: status::Patience,
}

struct Mirrors {
    context: Arc<Context>,
    passes: Queue<ObjectKey>,
    lanes: Lanes<Site, ObjectKey>,
    books: Mutex<HashMap<ObjectKey, Book>>,
}

/// Ends a term: the lanes refer back to the reconciler, so they must be stopped by hand.
struct Term(Arc<Mirrors>);

impl Drop for Term {
    fn drop(&mut self) {
        self.0.lanes.close_all();
    }
}

pub(super) async fn run(context: Arc<Context>) {
    let passes = Queue::new("mirrors");
    let lanes = Lanes::new("mirror_deliveries", JOBS_PER_SITE, &context.bustle);
    let term = Term(Arc::new(Mirrors { context, passes, lanes, books: Mutex::default() }));
    tokio::join!(term.0.follow(), term.0.passes.run(PASSES_AT_ONCE, |owner| term.0.pass(owner)));
}

fn rule_id(owner: &ObjectKey) -> RuleId {
    RuleId { kind: RuleKind::Mirror, namespace: owner.namespace().map(String::from), name: owner.name.to_string() }
}

impl Mirrors {
    fn dispatch(self: &Arc<Self>, site: &Site, owner: &ObjectKey) {
        let (mirrors, at) = (self.clone(), site.clone());
        self.lanes.add(site, self.passes.cause(owner), owner.clone(), Duration::ZERO, move |owner| {
            let (mirrors, at) = (mirrors.clone(), at.clone());
            async move { mirrors.job(&at, owner).await }
        });
    }
}
