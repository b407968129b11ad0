//! The server: TLS, routes, probes and metrics, and the order of starting and stopping.

mod certificates;
mod listen;
mod peer;
mod probes;
mod reviews;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::{
    admission::Admission,
    client::{Backoff, Client, Task},
    controllers,
    fleet_api::{self, FleetApi},
    hub::{Endpoint, Hub, Lease, Registration},
    member::Members,
    metrics::{Counted, METRICS},
    render::Helm,
};

/// The hub waits 30 s at most, and the mutating webhook may have used some of a request's life.
const MAX_REVIEW_TIME: Duration = Duration::from_secs(28);

pub struct Options {
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub tls_dir: Option<PathBuf>,
    pub review_client_ca: Option<PathBuf>,
    pub review_client_names: Vec<String>,
    pub shutdown_delay: Duration,
    pub max_reviews: usize,
    pub member_timeout: Duration,
    pub removal_guard: usize,
    pub fleet_api: bool,
    pub helm: Arc<Helm>,
}

/// Serves until SIGTERM or SIGINT. The order of starting is probes, caches, webhooks, then what needs the lease.
pub async fn run(client: Client, options: Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        options.tls_dir.is_none() && options.review_client_ca.is_none() && options.review_client_names.is_empty(),
        "--tls-dir and --review-client-ca are not supported yet"
    );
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
    let identity = format!("{}_{}", rustix::system::uname().nodename().to_string_lossy(), listener.local_addr()?);
    let Parts { hub, members, registration, certificates, .. } = &parts;
    probes.observe(hub.clone(), members.clone());
    let admission =
        Admission::new(hub.clone(), members.clone(), registration.clone(), options.removal_guard, options.helm.clone());
    let routes = Arc::new(reviews::Reviews::new(
        hub.clone(),
        admission,
        registration.endpoint.load().timeout,
        options.max_reviews,
    ));
    let fleet = options.fleet_api.then(|| Arc::new(FleetApi::new(hub.clone(), members.clone(), stopping.clone())));
    let fleet_authority = options.fleet_api.then(|| certificates.bundle().borrow().clone());
    let serving = tokio::spawn(listen::serve(
        listener,
        Some(certificates.acceptor()?),
        move |request| {
            let (routes, fleet) = (routes.clone(), fleet.clone().filter(|_| FleetApi::serves(request.uri().path())));
            async move { if let Some(fleet) = fleet { fleet.answer(request).await } else { routes.answer(request).await } }
        },
        {
            let (stopped, delay) = (stopped(), options.shutdown_delay);
            async move {
                stopped.await;
                tokio::time::sleep(delay).await
            }
        },
    ));

    let lease = Lease::new(hub.client.clone(), identity);
    let work = async {
        fleet_api::register(hub, fleet_authority.as_deref()).await;
        parts.register().await;
        probes.ready.store(true, Ordering::Release);
        tracing::info!(address = %options.listen, hub = hub.stamp.hub, "ready");
        parts.lead(&lease, &options.helm).await
    };
    let outcome = tokio::select! {
        error = work => Err(error),
        () = certificates.keep_current() => Ok(()),
        () = fleet_api::keep_registered(hub, fleet_authority.as_deref()) => Ok(()),
        () = stopped() => Ok(()),
    };
    probes.ready.store(false, Ordering::Release);
    if let Err(error) = lease.release().await {
        tracing::warn!(%error, "cannot hand the lease over");
    }
    outcome?;
    Ok(serving.await?)
}

/// What every replica runs.
struct Parts {
    hub: Arc<Hub>,
    members: Arc<Members>,
    registration: Arc<Registration>,
    certificates: certificates::Certificates,
    _following: [Task; 2],
}

impl Parts {
    async fn start(client: Client, options: &Options) -> anyhow::Result<Self> {
        let hub = Hub::connect(client).await?;
        let certificates =
            certificates::Certificates::load(hub.clone()).await.context("cannot load the serving certificate")?;
        let following_hub = hub.follow().await;
        let (members, following_members) = Members::start(hub.clone(), options.member_timeout).await;
        // Dry runs, perhaps again under newer rules, then writes, and the hub's own answers beside them.
        let timeout = (options.member_timeout * 3 + Duration::from_secs(6)).min(MAX_REVIEW_TIME);
        let registration = Arc::new(Registration::new(
            hub.clone(),
            Endpoint { ca_bundle: certificates.bundle().borrow().clone(), timeout },
        ));
        Ok(Self { hub, members, registration, certificates, _following: [following_hub, following_members] })
    }

    async fn register(&self) {
        let mut backoff = Backoff::default();
        loop {
            let reach = self.hub.reach(&self.hub.rules());
            let problem = match self.registration.update(|state| state.reach = state.reach.widened(&reach)).await {
                // Inside the hub, the Service sends a replica nothing until it is ready.
                Ok(_) if self.hub.config.external.is_none() => return,
                Ok(revision) => match self.registration.in_force(revision, Duration::from_secs(10)).await {
                    Ok(()) => return,
                    Err(problem) => {
                        format!("{problem}; check that it can reach the address given to `install --external`")
                    }
                },
                Err(error) => error.to_string(),
            };
            tracing::warn!(problem, "the webhooks are not in force");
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
                () = lease.hold(since) => tracing::warn!("lost the lease"),
                () = controllers::run(self.hub.clone(), self.members.clone(), self.registration.clone(), helm.clone()) => {
                    return anyhow::anyhow!("a controller has failed");
                }
            }
        }
    }
}
