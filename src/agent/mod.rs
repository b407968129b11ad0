//! The agent: it runs beside a member that accepts no connections, dials every replica, and carries their requests.

mod dial;
#[cfg(test)]
mod fuzz;
mod home;
mod relay;
mod roster;
pub mod wire;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{sync::watch, task::JoinSet};

pub use home::Settings;

use crate::client::{Backoff, Client};
use {dial::Dialed, home::Home, roster::Roster};

const RETRY_CEILING: Duration = Duration::from_secs(3);
/// For each replica, this many tries at finding it behind the balancer are made without backing off.
const QUICK_TRIES: usize = 8;
/// How long requests under way have to finish when the agent stops.
const DRAIN: Duration = Duration::from_secs(3);

struct Agent {
    home: Home,
    roster: watch::Sender<Roster>,
    stopping: watch::Sender<bool>,
}

/// Carries requests to the API server of `member` until `stop`, or until the member leaves its hub.
pub async fn run(member: Client, stop: impl Future<Output = ()>) -> Result<()> {
    let mut stop = std::pin::pin!(stop);
    let home = tokio::select! { home = Home::find(member) => home?, () = &mut stop => return Ok(()) };
    let agent = Arc::new(Agent { home, roster: watch::Sender::default(), stopping: watch::Sender::default() });
    let (mut tunnels, mut stopping) = (JoinSet::new(), agent.stopping.subscribe());
    tokio::select! {
        () = agent.keep_connected(&mut tunnels) => {}
        () = agent.keep_trust() => {}
        _ = stopping.wait_for(|stopping| *stopping) => {}
        () = stop => {}
    }
    agent.stopping.send_replace(true);
    let _ = tokio::time::timeout(DRAIN, tunnels.join_all()).await;
    Ok(())
}

impl Agent {
    /// All replicas may stand behind one address, so it is dialled until each has answered.
    async fn keep_connected(self: &Arc<Self>, tunnels: &mut JoinSet<()>) {
        let mut roster = self.roster.subscribe();
        let (mut backoff, mut misses, mut reported) = (Backoff::default(), 0, String::new());
        loop {
            while tunnels.try_join_next().is_some() {}
            let Ok(known) = roster.wait_for(Roster::is_incomplete).await.map(|known| known.clone()) else { return };
            let settings = self.home.settings();
            let quick = Duration::from_millis(fastrand::u64(20..100));
            let (pause, problem) = match dial::dial(&settings, known.held()).await {
                Ok(Dialed::Replica(replica, io)) => {
                    tracing::info!(member = %settings.member, replica, "connected");
                    self.roster.send_modify(|roster| roster.connected(&replica));
                    tunnels.spawn(self.clone().serve(replica, io));
                    (backoff, misses, reported) = (Backoff::default(), 0, String::new());
                    (quick, None)
                }
                Ok(Dialed::Held) if misses < QUICK_TRIES * known.replicas().len() => {
                    misses += 1;
                    (quick, None)
                }
                Ok(Dialed::Held) => {
                    let problem = "a replica is listed that this address does not lead to".to_owned();
                    (backoff.next(RETRY_CEILING), Some(problem))
                }
                Err(error) => {
                    // A new `lockstep join` may have left another credential, address or CA.
                    if self.home.reload().await {
                        backoff = Backoff::default();
                    }
                    (backoff.next(RETRY_CEILING), Some(format!("{error:#}")))
                }
            };
            if let Some(problem) = problem.filter(|problem| *problem != reported) {
                tracing::warn!(address = settings.address, problem, "cannot connect; trying again");
                reported = problem;
            }
            tokio::time::sleep(quick).await;
            let news = roster.wait_for(|now| now.replicas() != known.replicas());
            if tokio::time::timeout(pause.saturating_sub(quick), news).await.is_ok() {
                (backoff, misses) = (Backoff::default(), 0);
            }
        }
    }

    /// Keeps the CAs that the replicas name on the member, where the agent finds them after a restart.
    async fn keep_trust(&self) {
        let (mut roster, mut backoff) = (self.roster.subscribe(), Backoff::default());
        loop {
            let trust = roster.borrow_and_update().trust();
            if let Err(error) = self.home.trust(trust).await {
                tracing::warn!(%error, "cannot store the hub's CA on the member");
                tokio::time::sleep(backoff.next(RETRY_CEILING * 10)).await;
            } else if roster.changed().await.is_err() {
                return;
            }
        }
    }
}
