//! The server: TLS, routes, probes and metrics, and the order of starting and stopping.

mod agents;
pub mod authority;
mod body;
mod certificates;
mod connection;
mod credential;
#[cfg(test)]
mod fuzz;
mod listen;
mod peer;
mod probes;
mod review_clients;
mod reviews;
mod shutdown;
mod upkeep;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Context;
use futures::{FutureExt, future::OptionFuture};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::{
    admission::Admission,
    client::{Backoff, Client, Task},
    controllers,
    fleet_api::FleetApi,
    hub::{Hub, Lease, Presence, Registration, until},
    member::Members,
    metrics::{Counted, METRICS},
    render::Helm,
};
use review_clients::ReviewClients;
use shutdown::Phases;

/// The hub waits 30 s at most, and the mutating webhook may have used some of a request's life.
const MAX_REVIEW_TIME: Duration = Duration::from_secs(28);

pub struct Options {
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub agent_listen: SocketAddr,
    pub tls_dir: Option<PathBuf>,
    pub review_client_ca: Option<PathBuf>,
    pub review_client_names: Vec<String>,
    pub shutdown_delay: Duration,
    pub shutdown_linger: Duration,
    pub max_reviews: usize,
    pub member_timeout: Duration,
    pub removal_guard: usize,
    pub fleet_api: bool,
    pub helm: Arc<Helm>,
}

/// Serves until SIGTERM or SIGINT. The order of starting is probes, caches, webhooks, then what needs the lease.
pub async fn run(client: Client, options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = watch::Sender::new(false);
    let stopping = stop.subscribe();
    let _signals = Task::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        stop.send_replace(true);
        stop.closed().await;
    });
    let stopped = || {
        let mut stopping = stopping.clone();
        async move { drop(stopping.wait_for(|stop| *stop).await) }
    };
    let bind = async |address| TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"));
    let probes = Arc::new(probes::Probes::default());
    let _probing = Task::spawn(probes.clone().serve(bind(options.metrics_listen).await?));

    let parts = tokio::select! {
        parts = Parts::start(client, &options) => parts?,
        () = stopped() => return Ok(()),
    };
    // Bound only now, so that until it can answer the hub is refused at once and goes on without it.
    let listener = bind(options.listen).await?;
    let Parts { hub, members, registration, presence, certificates, clients, .. } = &parts;
    probes.observe(hub.clone(), members.clone());
    let agents = agents::Agents::open(&parts, options.agent_listen).await?;
    let admission =
        Admission::new(hub.clone(), members.clone(), registration.clone(), options.removal_guard, options.helm.clone());
    let routes =
        reviews::Reviews::new(hub.clone(), admission, clients.clone(), registration.timeout, options.max_reviews);
    let (routes, fleet, (phase, phases)) = (Arc::new(routes), parts.fleet.clone(), Phases::new());
    let serving = tokio::spawn(listen::serve(
        listener,
        Some(certificates.acceptor()?),
        move |request| {
            let (routes, fleet) = (routes.clone(), fleet.clone().filter(|_| FleetApi::serves(request.uri().path())));
            match fleet {
                Some(fleet) => async move { fleet.answer(request).await }.boxed(),
                None => routes.answer(request).boxed(),
            }
        },
        phases,
    ));

    let lease = Lease::new(hub.client.clone(), presence.identity.clone());
    let work = async {
        let revision = parts.register().await;
        if let Err(error) = certificates.publish().await {
            tracing::warn!(error = format!("{error:#}"), "cannot bring the fleet API's APIService up to date");
        }
        agents.arrived().await;
        probes.ready.store(true, Ordering::Release);
        tracing::info!(address = %options.listen, hub = hub.stamp.hub, "ready");
        let confirm = async {
            parts.confirm(revision).await;
            probes.called.store(true, Ordering::Release);
            std::future::pending().await
        };
        tokio::select! { error = parts.lead(&lease, &options.helm) => error, never = confirm => never }
    };
    let life = async {
        let outcome = tokio::select! { error = work => Err(error), () = stopped() => Ok(()) };
        probes.ready.store(false, Ordering::Release);
        let (times, end_watches) = ([options.shutdown_delay, options.shutdown_linger], || _ = parts.closing.send(true));
        let hand_over = async {
            let _ = lease.release().await.inspect_err(|error| tracing::warn!(%error, "cannot hand the lease over"));
        };
        tokio::join!(hand_over, shutdown::drain(&phase, times, serving, end_watches));
        outcome
    };
    // A replica that drains still answers, so it follows rotations to the last.
    let outcome = tokio::select! {
        outcome = life => outcome,
        () = parts.follow_credentials() => Ok(()),
        // There is no draining then: whatever this replica went on writing, it would put back.
        obstacle = hub.installation_ended() => {
            let _ = lease.release().await.inspect_err(|error| tracing::warn!(%error, "cannot hand the lease over"));
            Err(obstacle.into())
        }
    };
    if let Err(error) = presence.withdraw().await {
        tracing::warn!(%error, "cannot tell the other replicas that this one has stopped");
    }
    outcome
}

/// What every replica runs.
struct Parts {
    hub: Arc<Hub>,
    members: Arc<Members>,
    registration: Arc<Registration>,
    presence: Arc<Presence>,
    certificates: certificates::Certificates,
    clients: Option<Arc<ReviewClients>>,
    fleet: Option<Arc<FleetApi>>,
    /// Ends the fleet API's watches.
    closing: watch::Sender<bool>,
    _following: [Task; 2],
}

impl Parts {
    async fn start(client: Client, options: &Options) -> anyhow::Result<Self> {
        let clients = match options.review_client_ca.clone() {
            Some(file) => Some(ReviewClients::load(file, options.review_client_names.clone()).await?.into()),
            None => None,
        };
        let hub = Hub::connect(client).await?;
        let following_hub = hub.follow().await;
        let (members, following_members) = Members::start(hub.clone(), options.member_timeout).await;
        let closing = watch::Sender::new(false);
        let fleet =
            options.fleet_api.then(|| Arc::new(FleetApi::new(hub.clone(), members.clone(), closing.subscribe())));
        until(|| fleet.as_ref().is_none_or(|fleet| fleet.is_ready())).await;
        // Dry runs, perhaps again under newer rules, then writes, and the hub's own answers beside them.
        let timeout = (options.member_timeout * 3 + Duration::from_secs(6)).min(MAX_REVIEW_TIME);
        let registration = Arc::new(Registration::new(hub.clone(), timeout));
        let identity = format!("{}_{}", rustix::system::uname().nodename().to_string_lossy(), options.listen);
        let presence = Arc::new(Presence::new(hub.client.clone(), identity));
        let certificates =
            certificates::Certificates::load(hub.clone(), registration.clone(), presence.clone(), options);
        let certificates = certificates.await.context("cannot load the serving certificate")?;
        // From now on a rotation waits for this replica. One that began earlier may have gone ahead.
        upkeep::refresh_keys(&hub, &presence).await?;
        let _following = [following_hub, following_members];
        Ok(Self { hub, members, registration, presence, certificates, clients, fleet, closing, _following })
    }

    async fn follow_credentials(&self) {
        let secrets = upkeep::SecretWatch::start(&self.hub.client);
        tokio::join!(
            self.certificates.keep_current(secrets.clone()),
            upkeep::follow_keys(&self.hub, &self.presence, secrets),
            OptionFuture::from(self.clients.as_deref().map(ReviewClients::keep_current)),
        );
    }

    /// Returns the revision of the webhooks.
    async fn register(&self) -> u64 {
        let mut backoff = Backoff::default();
        loop {
            let reach = self.hub.reach(&self.hub.rules());
            match self.registration.update(|state| state.reach = state.reach.widened(&reach)).await {
                Ok(revision) => return revision,
                Err(error) => tracing::warn!(%error, "cannot register the webhooks"),
            }
            tokio::time::sleep(backoff.next(Duration::from_secs(10))).await;
        }
    }

    /// Waits until the hub calls a server outside it. Readiness cannot: a load balancer sends nothing before it.
    async fn confirm(&self, revision: u64) {
        let mut backoff = Backoff::default();
        while self.hub.config.external.is_some()
            && let Err(problem) = self.registration.in_force(revision, Duration::from_secs(10)).await
        {
            tracing::warn!(
                problem,
                "the webhooks are not in force: check that the hub can reach the address given to `install --external`, \
                 and that it shows a client certificate if --review-client-ca asks for one"
            );
            tokio::time::sleep(backoff.next(Duration::from_secs(10))).await;
        }
    }

    /// Runs the controllers whenever this replica holds the lease. Returns only if one of them fails.
    async fn lead(&self, lease: &Lease, helm: &Arc<Helm>) -> anyhow::Error {
        loop {
            let since = lease.acquire().await;
            let _leading = Counted::new(&METRICS.leader);
            tracing::info!("leading");
            tokio::select! {
                biased;
                () = lease.hold(since) => tracing::warn!("lost the lease"),
                () = controllers::run(self.hub.clone(), self.members.clone(), self.registration.clone(), helm.clone()) => {
                    return anyhow::anyhow!("a controller has failed");
                }
            }
        }
    }
}
