//! The steps from SIGTERM to the last answer.

use std::{pin::pin, time::Duration};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

/// For answers that are being relayed from a member, before they are cut off with the watches.
const RELAY_GRACE: Duration = Duration::from_secs(2);
/// No review takes longer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Serving,
    /// Not ready and not leading. New connections still come, and each answer over HTTP/1.1 ends its connection.
    Leaving,
    /// No connection is accepted. Those of HTTP/1.1 are left open until the client uses or closes them.
    Draining,
    /// Each connection ends once it has no request under way.
    Closing,
}

#[derive(Clone)]
pub(super) struct Phases(watch::Receiver<Phase>);

impl Phases {
    pub fn new() -> (watch::Sender<Phase>, Self) {
        let (sender, receiver) = watch::channel(Phase::Serving);
        (sender, Self(receiver))
    }

    pub fn now(&self) -> Phase {
        *self.0.borrow()
    }

    /// Never returns if the sender goes first.
    pub async fn reached(&self, phase: Phase) {
        if self.0.clone().wait_for(|now| *now >= phase).await.is_err() {
            std::future::pending().await
        }
    }
}

/// Goes through the phases, and returns when `serving` has ended or the time is up.
pub(super) async fn drain(
    phase: &watch::Sender<Phase>,
    [delay, linger]: [Duration; 2],
    serving: impl Future,
    end_watches: impl FnOnce(),
) {
    let mut serving = pin!(serving);
    phase.send_replace(Phase::Leaving);
    sleep(delay).await;
    phase.send_replace(Phase::Draining);
    if timeout(linger, &mut serving).await.is_ok() {
        return tracing::info!("every connection has ended");
    }
    phase.send_replace(Phase::Closing);
    if timeout(RELAY_GRACE, &mut serving).await.is_err() {
        end_watches();
        let _ = timeout(DRAIN_TIMEOUT, serving).await;
    }
}
