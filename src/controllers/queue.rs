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

use super::bustle::Bustle;
use crate::metrics::{Front, METRICS};

/// While people write, a queue that makes way for them starts one key of a resync in this time.
const POLITE_PACE: Duration = Duration::from_millis(50);

/// Work that never waits gives up its thread this often, so that reviews are answered meanwhile.
const SLICE: Duration = Duration::from_millis(1);

/// Why a key is queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Something happened to this very key.
    Event,
    /// It is one of many, and is taken up when no event is due.
    Resync,
}

const CAUSES: [Cause; 2] = [Cause::Event, Cause::Resync];

/// Work on one key never overlaps. A resync leaves a quarter of the width free for events.
pub struct Queue<K> {
    state: Mutex<State<K>>,
    stirred: Notify,
    bustle: Option<Arc<Bustle>>,
    polite: bool,
    depth: Gauge,
    waits: Histogram,
    front: Arc<Front>,
}

struct State<K> {
    /// By cause.
    waiting: [Timetable<K>; 2],
    /// The keys at work: why, and for each cause the time at which the key is wanted again.
    active: HashMap<K, (Cause, [Option<Instant>; 2])>,
    counted: i64,
}

struct Timetable<K> {
    due: HashMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn new(name: &'static str) -> Self {
        let waiting = CAUSES.map(|_| Timetable { due: HashMap::new(), by_time: BTreeSet::new() });
        Self {
            state: Mutex::new(State { waiting, active: HashMap::new(), counted: 0 }),
            stirred: Notify::new(),
            bustle: None,
            polite: false,
            front: METRICS.front(name),
            depth: METRICS.queue_depth.get_or_create(&[("queue", name)]).clone(),
            waits: METRICS.queue_seconds.get_or_create(&[("queue", name)]).clone(),
        }
    }

    /// While people write, keys that wait anyway come due together.
    pub fn batched_by(mut self, bustle: &Arc<Bustle>) -> Self {
        self.bustle = Some(bustle.clone());
        self
    }

    /// For work that loads API servers: besides, a resync slows down while people write.
    pub fn making_way_for(mut self, bustle: &Arc<Bustle>) -> Self {
        self.polite = true;
        self.batched_by(bustle)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State<K>) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let count = state.waiting.iter().map(|table| table.due.len() as i64).sum();
        self.depth.inc_by(count - std::mem::replace(&mut state.counted, count));
        *self.front.lock() = state.waiting[Cause::Event as usize].by_time.first().map(|(time, _)| *time);
        result
    }

    pub fn add(&self, key: K, delay: Duration) {
        self.add_for(Cause::Event, [key], delay);
    }

    pub fn resync(&self, keys: impl IntoIterator<Item = K>) {
        self.add_for(Cause::Resync, Vec::from_iter(keys), Duration::ZERO);
    }

    /// Of several times for one key, the earliest stands.
    pub fn add_for(&self, cause: Cause, keys: impl IntoIterator<Item = K>, delay: Duration) {
        let bustle = self.bustle.as_ref().filter(|_| !delay.is_zero());
        let time = bustle.map_or_else(|| Instant::now() + delay, |bustle| bustle.beat_after(delay));
        let sooner = self.change(|state| {
            let first = state.waiting[cause as usize].by_time.first().map(|(time, _)| *time);
            keys.into_iter().for_each(|key| state.schedule(cause, key, time));
            first.is_none_or(|first| time < first)
        });
        if sooner {
            self.stirred.notify_one();
        }
    }

    /// Why a key is at work, so that the work which follows from it can be queued alike.
    pub fn cause(&self, key: &K) -> Cause {
        self.state.lock().active.get(key).map_or(Cause::Event, |(cause, _)| *cause)
    }

    /// Works on up to `width` keys at a time, without end. `work` says when it wants its key again, if ever.
    pub async fn run<F: Future<Output = Option<Duration>>>(&self, width: usize, work: impl Fn(K) -> F) {
        let mut running = FuturesUnordered::new();
        let (mut resync_from, mut yielded) = (Instant::now(), std::time::Instant::now());
        loop {
            let now = Instant::now();
            let next = self.state.lock().next(width, resync_from, now);
            if let Some((_, cause)) = next.filter(|(time, _)| *time <= now) {
                let Some((key, due)) = self.change(|state| state.take(cause)) else { continue };
                if cause == Cause::Resync && self.polite && self.bustle.as_ref().is_some_and(|bustle| bustle.goes_on())
                {
                    resync_from = now + POLITE_PACE;
                }
                self.waits.observe((now - due).as_secs_f64());
                let job = work(key.clone());
                running.push(async move { (key, job.await) });
                continue;
            }
            tokio::select! {
                Some((key, again)) = running.next() => {
                    self.change(|state| state.finish(key, again));
                    if yielded.elapsed() > SLICE {
                        tokio::task::yield_now().await;
                        yielded = std::time::Instant::now();
                    }
                }
                () = tokio::time::sleep_until(next.map_or(now, |(time, _)| time)), if next.is_some() => {}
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
    fn schedule(&mut self, cause: Cause, key: K, time: Instant) {
        let table = &mut self.waiting[cause as usize];
        if let Some((_, again)) = self.active.get_mut(&key) {
            let again = &mut again[cause as usize];
            *again = Some(again.map_or(time, |again| again.min(time)));
        } else if table.due.get(&key).is_none_or(|due| time < *due) {
            table.remove(&key);
            table.due.insert(key.clone(), time);
            table.by_time.insert((time, key));
        }
    }

    /// When the next key can start, and for which cause.
    fn next(&self, width: usize, resync_from: Instant, now: Instant) -> Option<(Instant, Cause)> {
        let startable = |cause| {
            let (room, from) = if cause == Cause::Event { (width, now) } else { (width - width / 4, resync_from) };
            let (time, _) = self.waiting[cause as usize].by_time.first().filter(|_| self.active.len() < room)?;
            Some((now.max(from).max(*time), cause))
        };
        CAUSES.into_iter().filter_map(startable).min_by_key(|(time, _)| *time)
    }

    /// The work sees all that has happened so far, so it stands for the key's every entry.
    fn take(&mut self, cause: Cause) -> Option<(K, Instant)> {
        let (due, key) = self.waiting[cause as usize].by_time.first()?.clone();
        let named = self.waiting[Cause::Event as usize].due.contains_key(&key);
        self.waiting.iter_mut().for_each(|table| table.remove(&key));
        self.active.insert(key.clone(), (if named { Cause::Event } else { cause }, [None; 2]));
        Some((key, due))
    }

    fn finish(&mut self, key: K, again: Option<Duration>) {
        let Some((cause, wanted)) = self.active.remove(&key) else { return };
        let asked = CAUSES.into_iter().zip(wanted).filter_map(|(cause, time)| Some((cause, time?)));
        for (cause, time) in asked.chain(again.map(|delay| (cause, Instant::now() + delay))) {
            self.schedule(cause, key.clone(), time);
        }
    }
}

impl<K: Ord + Hash> Timetable<K> {
    fn remove(&mut self, key: &K) {
        if let Some((key, time)) = self.due.remove_entry(key) {
            self.by_time.remove(&(time, key));
        }
        // A resync of many keys leaves no large table behind.
        if self.due.is_empty() {
            self.due.shrink_to(16);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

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
        tokio::time::timeout(MINUTE, queue.run(1, work)).await.unwrap_err();
        assert_eq!(*done.lock(), ["z", "a", "b", "z"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_resync_that_hangs_leaves_room_for_an_event() {
        let (queue, started) = (Queue::new("test"), Mutex::new(Vec::new()));
        queue.resync(0..100);
        queue.add(500, Duration::from_secs(1));
        let work = async |key| {
            started.lock().push((key, queue.cause(&key)));
            std::future::pending().await
        };
        tokio::time::timeout(MINUTE, queue.run(4, work)).await.unwrap_err();
        assert_eq!(*started.lock(), [(0, Cause::Resync), (1, Cause::Resync), (2, Cause::Resync), (500, Cause::Event)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_resync_slows_down_only_while_people_write() {
        let (bustle, began, started) = (Arc::<Bustle>::default(), Instant::now(), Mutex::new(Vec::new()));
        let queue = Queue::new("test").making_way_for(&bustle);
        queue.resync(0..8);
        bustle.note();
        let work = async |_| {
            started.lock().push(began.elapsed().as_millis());
            None
        };
        tokio::time::timeout(MINUTE, queue.run(4, work)).await.unwrap_err();
        assert_eq!(*started.lock(), [0, 50, 100, 150, 200, 250, 250, 250]);
    }

    #[tokio::test(start_paused = true)]
    async fn keys_that_wait_come_due_together_only_while_people_keep_writing() {
        let (bustle, began, started) = (Arc::<Bustle>::default(), Instant::now(), Mutex::new(Vec::new()));
        let queue = Queue::new("test").batched_by(&bustle);
        let add = async {
            for (at, delay) in [(0, 50), (120, 50), (130, 50), (140, 0), (160, 50), (1000, 50)] {
                tokio::time::sleep_until(began + Duration::from_millis(at)).await;
                bustle.note();
                queue.add(at, Duration::from_millis(delay));
            }
        };
        let work = async |key| {
            started.lock().push((key, began.elapsed().as_millis()));
            None
        };
        tokio::join!(add, tokio::time::timeout(MINUTE, queue.run(4, work))).1.unwrap_err();
        assert_eq!(*started.lock(), [(0, 50), (140, 140), (120, 200), (130, 200), (160, 300), (1000, 1050)]);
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
