//! A work queue. It holds each key once, so it is bounded by the number of objects.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use prometheus_client::metrics::{gauge::Gauge, histogram::Histogram};
use tokio::{sync::Notify, time::Instant};

use crate::metrics::{Front, METRICS};

/// Work on one key never overlaps. Keys that an event named go before those of a resync.
pub struct Queue<K> {
    state: Mutex<State<K>>,
    stirred: Notify,
    depth: Gauge,
    waits: Histogram,
    front: Arc<Front>,
}

struct State<K> {
    due: HashMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
    backlog: BTreeSet<K>,
    /// The keys at work, each with the time at which it is wanted again.
    active: HashMap<K, Option<Instant>>,
    counted: i64,
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn new(name: &'static str) -> Self {
        let state = State {
            due: HashMap::new(),
            by_time: BTreeSet::new(),
            backlog: BTreeSet::new(),
            active: HashMap::new(),
            counted: 0,
        };
        Self {
            state: Mutex::new(state),
            stirred: Notify::new(),
            depth: METRICS.queue_depth.get_or_create(&[("queue", name)]).clone(),
            front: METRICS.front(name),
            waits: METRICS.queue_seconds.get_or_create(&[("queue", name)]).clone(),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State<K>) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let count = (state.due.len() + state.backlog.len()) as i64;
        self.depth.inc_by(count - std::mem::replace(&mut state.counted, count));
        *self.front.lock() = state.by_time.first().map(|(time, _)| *time);
        result
    }

    /// Of several times for one key, the earliest stands.
    pub fn add(&self, key: K, delay: Duration) {
        self.change(|state| state.schedule(key, Instant::now() + delay));
        self.stirred.notify_one();
    }

    /// Adds keys that are taken up when nothing else is due.
    pub fn resync(&self, keys: impl IntoIterator<Item = K>) {
        let keys: Vec<K> = keys.into_iter().collect();
        self.change(|state| state.backlog.extend(keys));
        self.stirred.notify_one();
    }

    /// Works on up to `width` keys at a time, without end. `work` says when it wants its key again, if ever.
    pub async fn run<F: Future<Output = Option<Duration>>>(&self, width: usize, work: impl Fn(K) -> F) {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < width
                && let Some((key, waited)) = self.change(State::take)
            {
                self.waits.observe(waited.as_secs_f64());
                let job = work(key.clone());
                running.push(async move { (key, job.await) });
            }
            let next = self.state.lock().by_time.first().map(|(time, _)| *time).filter(|_| running.len() < width);
            tokio::select! {
                Some((key, again)) = running.next() => {
                    self.change(|state| {
                        let wanted = state.active.remove(&key).flatten().into_iter().chain(again.map(|delay| Instant::now() + delay));
                        wanted.min().inspect(|time| state.schedule(key, *time));
                    });
                    // Work that never waits must not keep this thread from answering reviews.
                    tokio::task::yield_now().await;
                }
                () = tokio::time::sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
                () = self.stirred.notified() => {}
            }
        }
    }
}

impl<K> Drop for Queue<K> {
    fn drop(&mut self) {
        self.depth.dec_by(self.state.get_mut().counted);
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn schedule(&mut self, key: K, time: Instant) {
        if let Some(again) = self.active.get_mut(&key) {
            *again = Some(again.map_or(time, |again| again.min(time)));
        } else if self.due.get(&key).is_none_or(|due| time < *due) {
            self.unschedule(&key);
            self.due.insert(key.clone(), time);
            self.by_time.insert((time, key));
        }
    }

    fn unschedule(&mut self, key: &K) {
        if let Some((key, time)) = self.due.remove_entry(key) {
            self.by_time.remove(&(time, key));
        }
    }

    fn take(&mut self) -> Option<(K, Duration)> {
        let now = Instant::now();
        loop {
            let due = self.by_time.first().filter(|(time, _)| *time <= now).cloned();
            let (time, key) = due.or_else(|| Some((now, self.backlog.pop_first()?)))?;
            if self.active.contains_key(&key) {
                self.schedule(key, now);
                continue;
            }
            self.unschedule(&key);
            self.backlog.remove(&key);
            self.active.insert(key.clone(), None);
            return Some((key, now - time));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn events_go_before_a_resync_and_a_key_added_at_work_runs_once_more() {
        let (queue, done) = (Queue::new("test"), Mutex::new(Vec::new()));
        queue.resync(["a", "b"]);
        queue.add("z", Duration::from_secs(30));
        queue.add("z", Duration::ZERO);
        let work = async |key| {
            if done.lock().is_empty() {
                queue.add(key, Duration::from_secs(5));
                queue.add(key, Duration::from_secs(6));
            }
            done.lock().push(key);
            None
        };
        tokio::time::timeout(Duration::from_secs(60), queue.run(1, work)).await.unwrap_err();
        assert_eq!(*done.lock(), ["z", "a", "b", "z"]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_age_of_a_queue_rises_from_when_its_first_item_is_due() {
        let (queue, age) = (Queue::new("stuck"), |seconds| format!("oldest_seconds{{queue=\"stuck\"}} {seconds}.0\n"));
        queue.add(1, Duration::from_secs(10));
        assert!(METRICS.encode().contains(&age(0)));
        tokio::time::advance(Duration::from_secs(70)).await;
        assert!(METRICS.encode().contains(&age(60)));
        drop(queue);
        assert!(METRICS.encode().contains(&age(0)));
    }
}
