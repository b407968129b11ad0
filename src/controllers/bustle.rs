//! Whether people are changing objects on the hub just now, so that background work can make way for them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Longer than the gap between two objects of one `kubectl apply`.
const MEMORY: Duration = Duration::from_millis(250);
const BEAT: Duration = Duration::from_millis(100);

/// When the writing began, and the last write.
#[derive(Default)]
pub struct Bustle(Mutex<Option<(Instant, Instant)>>);

impl Bustle {
    pub fn note(&self) {
        let now = Instant::now();
        let began = self.began().unwrap_or(now);
        *self.0.lock() = Some((began, now));
    }

    pub fn goes_on(&self) -> bool {
        self.began().is_some()
    }

    /// The time after `delay`. Once the writing has gone on for a beat, it is put off to the next one: a batch of work
    /// wakes the process once, and finds its code in the processor's caches.
    pub fn beat_after(&self, delay: Duration) -> Instant {
        let time = Instant::now() + delay;
        let Some(began) = self.began().filter(|began| began.elapsed() > BEAT) else { return time };
        began + Duration::from_nanos_u128((time - began).as_nanos().next_multiple_of(BEAT.as_nanos()))
    }

    fn began(&self) -> Option<Instant> {
        self.0.lock().filter(|(_, last)| last.elapsed() < MEMORY).map(|(began, _)| began)
    }
}
