//! The server: TLS, routes, probes and metrics, and the order of starting and stopping.

mod agents;
pub mod authority;
mod body;
mod certificates;
mod components;
mod connection;
mod credential;
mod credential_source;
#[cfg(test)]
mod fuzz;
mod identity;
mod listen;
mod memory;
mod options;
mod peer;
mod probes;
mod reload;
mod review_clients;
mod reviews;
mod shutdown;

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
};

use anyhow::Context;
use tokio::net::TcpListener;

pub use options::Options;

use crate::{
    client::{Client, Task, supervised},
    hub::Lease,
};
use {
    agents::Agents,
    components::Components,
    probes::Probes,
    shutdown::{Phases, StopSignal},
};

/// Serves until SIGTERM or SIGINT. It starts the probes, then the caches, then the webhooks, and
/// last the controllers, which need the Lease.
pub async fn run(client: Client, options: Options) -> anyhow::Result<()> {
    let stop = StopSignal::listen()?;
    let probes = Arc::new(Probes::default());
    let _probing = Task::spawn(probes.clone().serve(bind(options.metrics_listen)?));

    let components = tokio::select! {
        started = Components::start(client, &options) => started?,
        () = stop.received() => return Ok(()),
    };
    let Components {
        hub,
        members,
        replica_lease,
        certificates,
        ..
    } = &components;
    // The port is bound only now. Until the server can answer, the hub's calls are refused at once
    // and it goes on without them.
    let listener = bind(options.listen)?;
    probes.observe(hub.clone(), members.clone());
    let agents = Agents::open(
        hub,
        members,
        replica_lease,
        certificates,
        options.agent_listen,
    )
    .await?;
    let (phase, phases) = Phases::new();
    let tls = Some(certificates.acceptor()?);
    let serving = listen::serve(listener, tls, components.router(&options), phases);
    let serving = tokio::spawn(supervised(serving));

    // A 429 to other requests must not hold up the Lease's.
    let lease = Lease::new(
        hub.client.with_pauses(Arc::default()),
        replica_lease.identity.clone(),
    );
    let work = async {
        let revision = components.register().await;
        if let Err(error) = certificates.publish().await {
            let error = format!("{error:#}");
            tracing::warn!(error, "cannot bring the fleet API's APIService up to date");
        }
        agents.wait_for_arrival().await;
        probes.ready.store(true, Ordering::Release);
        tracing::info!(address = %options.listen, hub = hub.identity.hub, "ready");
        let confirm = async {
            components.confirm_webhooks(revision).await;
            probes.called.store(true, Ordering::Release);
            std::future::pending().await
        };
        tokio::select! {
            error = components.lead(&lease, &options.helm) => error,
            never = confirm => never,
        }
    };
    let work_then_drain = async {
        let result = tokio::select! {
            error = work => Err(error),
            () = stop.received() => Ok(()),
        };
        probes.ready.store(false, Ordering::Release);
        let end_watches = || components.end_watches();
        let drain = shutdown::drain(
            &phase,
            options.shutdown_delay,
            options.shutdown_linger,
            serving,
            end_watches,
        );
        tokio::join!(release(&lease), drain);
        result
    };
    // A replica that is draining still answers, so it follows rotations until it exits.
    let result = tokio::select! {
        result = work_then_drain => result,
        () = components.follow_credentials() => Ok(()),
        // This does not drain, because the replica would recreate what an uninstall deletes.
        error = hub.installation_ended() => {
            release(&lease).await;
            Err(error.into())
        }
    };
    if let Err(error) = replica_lease.withdraw().await {
        tracing::warn!(%error, "cannot tell the other replicas that this one has stopped");
    }
    result
}

fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    listen::bind(address).with_context(|| format!("cannot listen on {address}"))
}

async fn release(lease: &Lease) {
    if let Err(error) = lease.release().await {
        tracing::warn!(%error, "cannot hand the lease over");
    }
}
