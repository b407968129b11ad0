//! What this replica serves, and how it moves to another certificate with no failed handshake.
//!
//! A replica has the hub trust a CA before it serves from it, and claims it in its Lease for as long as it does. A CA
//! is dropped when nobody claims it. So replicas need not agree on when to move, and a restart loses nothing.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    Options,
    credential::{self, Credential, Origin},
    upkeep::{Complaint, FILE_INTERVAL, RETRY, SecretWatch},
};
use crate::{
    client::crypto_provider as provider,
    fleet_api,
    hub::{Hub, HubEvent, Presence, Registration, Replica, Trust},
    metrics::METRICS,
};

const SCHEDULE_INTERVAL: Duration = Duration::from_secs(600);
const PROBE_PATIENCE: Duration = Duration::from_secs(10);
/// The probe shows one API server's webhooks. This is for the hub's others, for its aggregator and for agents.
const SPREAD: Duration = Duration::from_secs(5);

pub(super) struct Certificates {
    hub: Arc<Hub>,
    registration: Arc<Registration>,
    presence: Arc<Presence>,
    origin: Origin,
    names: Vec<String>,
    fleet_api: bool,
    serving: Arc<Serving>,
    bundle: watch::Sender<String>,
    stirred: Arc<Notify>,
}

#[derive(Debug)]
struct Serving(ArcSwap<Credential>);

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load().key.clone())
    }
}

fn report_ends(served: &Credential, presence: &Presence) {
    METRICS.certificate_expiry.set(served.ends.as_second());
    METRICS.ca_expiry.set(served.trust.ends().unwrap_or(served.ends).as_second());
    presence.change(|holds| holds.certificate_ends = Some(served.ends));
}

impl Certificates {
    pub async fn load(
        hub: Arc<Hub>,
        registration: Arc<Registration>,
        presence: Arc<Presence>,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let origin = options.tls_dir.clone().map_or_else(|| Origin::Own(hub.client.clone()), Origin::Mounted);
        let names = credential::names(&hub.config, options.fleet_api);
        let first = origin.newer(None, &names).await?.context("there is none")?;
        report_ends(&first, &presence);
        presence.change(|holds| holds.mounted = options.tls_dir.is_some());
        let (trust, serving) = (first.trust.clone(), Arc::new(Serving(ArcSwap::from_pointee(first))));
        let (bundle, fleet_api, stirred) = (watch::Sender::new(trust.pem()), options.fleet_api, Arc::default());
        let this = Self { hub, registration, presence, origin, names, fleet_api, serving, bundle, stirred };
        this.claim(&trust).await?;
        // In the middle of a rotation, the hub may not trust this CA yet. If no other replica answers, none is harmed.
        if Replica::all(&this.hub.client).await?.iter().any(|other| other.holds.authorities != trust.ids())
            && let Err(error) = this.establish().await
        {
            tracing::info!(error = format!("{error:#}"), "no other replica shows that the hub trusts this one's CA");
        }
        Ok(this)
    }

    /// The CAs that clients should trust, in PEM: those of every replica.
    pub fn bundle(&self) -> watch::Receiver<String> {
        self.bundle.subscribe()
    }

    pub fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(super::peer::AnyPeer(provider().signature_verification_algorithms)))
            .with_cert_resolver(self.serving.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(TlsAcceptor::from(Arc::new(config)))
    }

    /// Follows the certificate's origin, and keeps the hub's trust as wide as the replicas need, without end.
    pub async fn keep_current(&self, mut secrets: SecretWatch) {
        let follow = async {
            let mut complaint = Complaint::new("the serving certificate stays as it is");
            loop {
                match (complaint.note(self.renew().await), &self.origin) {
                    (_, Origin::Mounted(_)) => sleep(FILE_INTERVAL).await,
                    (true, Origin::Own(_)) => secrets.changed(SCHEDULE_INTERVAL).await,
                    (false, Origin::Own(_)) => secrets.changed(RETRY).await,
                }
            }
        };
        let stir = self.stirred.clone();
        let _subscription = self.hub.listeners.subscribe(move |event| {
            if let HubEvent::Registration = event {
                stir.notify_one();
            }
        });
        let repair = async {
            let mut complaint = Complaint::new("cannot bring the hub's CA bundles and the APIService up to date");
            loop {
                let _ = timeout(Replica::HEARTBEAT, self.stirred.notified()).await;
                complaint.note(self.publish().await);
                // Policies that arrive in a row change the webhooks each time.
                sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::join!(follow, repair);
    }

    /// Brings the webhooks' bundle, the APIService and [`Certificates::bundle`] up to date with the replicas' claims.
    pub async fn publish(&self) -> anyhow::Result<()> {
        self.presence.announce().await?;
        let pem = self.registration.keep_trust().await?.pem();
        self.bundle.send_if_modified(|bundle| std::mem::replace(bundle, pem.clone()) != pem);
        Ok(fleet_api::register(&self.hub, self.fleet_api).await?)
    }

    async fn renew(&self) -> anyhow::Result<()> {
        let served = self.serving.0.load_full();
        if let Some(next) = self.origin.newer(Some(&served), &self.names).await? {
            if !served.trust.covers(&next.trust) {
                self.claim(&served.trust.with(&next.trust)).await?;
                // No probe passes an expired certificate, and no request does either.
                let expired = served.ends < jiff::Timestamp::now();
                self.establish().await.or_else(|error| if expired { Ok(()) } else { Err(error) })?;
            }
            tracing::info!(ends = %next.ends, "serving a new certificate");
            report_ends(&next, &self.presence);
            self.stirred.notify_one();
            self.serving.0.store(next.into());
        }
        let needed = self.serving.0.load().trust.clone();
        if self.registration.need(needed.clone()) {
            self.presence.change(|holds| holds.authorities = needed.ids());
            self.stirred.notify_one();
        }
        Ok(())
    }

    /// The Lease comes first, so that no other replica drops a CA that this one has just added.
    async fn claim(&self, trust: &Trust) -> anyhow::Result<()> {
        self.presence.change(|holds| holds.authorities = trust.ids());
        let announced = self.presence.announce().await;
        self.registration.need(trust.clone());
        Ok(announced?)
    }

    /// Returns once the hub trusts what this replica has claimed.
    async fn establish(&self) -> anyhow::Result<()> {
        let revision = self.registration.update(|_| ()).await?;
        self.publish().await?;
        let probed = self.registration.in_force(revision, PROBE_PATIENCE).await;
        probed.map_err(anyhow::Error::msg).context("the new CA is not seen in force")?;
        sleep(SPREAD).await;
        Ok(())
    }
}
