//! A queue of its own for each member, so that a slow one holds up nothing but its own work.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    bustle::Bustle,
    queue::{Cause, Queue},
};
use crate::client::Task;

type Lane<K> = (Arc<Queue<K>>, Task);

/// A lane's work refers back to its controller, so the controller calls [`Lanes::close_all`] when its term ends.
pub(super) struct Lanes<M, K> {
    name: &'static str,
    width: usize,
    bustle: Arc<Bustle>,
    /// `None` once the term has ended.
    open: Mutex<Option<HashMap<M, Lane<K>>>>,
}

impl<M: Clone + Eq + Hash, K: Clone + Ord + Hash + Send + Sync + 'static> Lanes<M, K> {
    /// Each lane works on up to `width` keys at a time.
    pub fn new(name: &'static str, width: usize, bustle: &Arc<Bustle>) -> Self {
        Self { name, width, bustle: bustle.clone(), open: Mutex::new(Some(HashMap::new())) }
    }

    /// Queues a key. If the member has no lane yet, one opens that does `work`.
    pub fn add<F>(
        &self,
        member: &M,
        cause: Cause,
        key: K,
        delay: Duration,
        work: impl Fn(K) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Option<Duration>> + Send,
    {
        let open = || {
            let (queue, width) = (Arc::new(Queue::new(self.name).making_way_for(&self.bustle)), self.width);
            (queue.clone(), Task::spawn(async move { queue.run(width, work).await }))
        };
        if let Some(lanes) = self.open.lock().as_mut() {
            lanes.entry(member.clone()).or_insert_with(open).0.add_for(cause, [key], delay);
        }
    }

    pub fn close(&self, member: &M) {
        self.open.lock().as_mut().map(|lanes| lanes.remove(member));
    }

    /// For good: work that is still running on another thread must not open a lane that nothing would close.
    pub fn close_all(&self) {
        self.open.lock().take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_lane_opens_after_the_term_has_ended() {
        let (lanes, done) = (Lanes::new("test-lanes", 1, &Arc::default()), Arc::new(Mutex::new(Vec::new())));
        for key in ["during", "after"] {
            let done = done.clone();
            lanes.add(&"member", Cause::Event, key, Duration::ZERO, move |key| {
                done.lock().push(key);
                std::future::ready(None)
            });
            tokio::time::sleep(Duration::from_secs(1)).await;
            lanes.close_all();
        }
        assert_eq!(*done.lock(), ["during"]);
    }
}
