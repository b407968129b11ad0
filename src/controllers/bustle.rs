//! Whether people are changing objects on the hub just now, so that a resync can make way for them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Longer than the gap between two objects of one `kubectl apply`.
const MEMORY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Bustle(Mutex<Option<Instant>>);

impl Bustle {
    pub fn note(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    pub fn goes_on(&self) -> bool {
        self.0.lock().is_some_and(|last| last.elapsed() < MEMORY)
    }
}
