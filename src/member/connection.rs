//! One member's connection and health.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hyper::upgrade::Upgraded;
use k8s_openapi::api::core::v1::Namespace;
use tokio::sync::{Notify, watch};

use super::{
    error::{CredentialError, NotConnected},
    tunnel::{AgentToken, NO_AGENT, Sender, Tunnels},
};
use crate::{
    api::{ApiResource, MemberName, json::ValueExt},
    client::{ApiError, ApiRequest, Backoff, Client, Pauses, Token, inline_config},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3);
/// A member that misses its deadline is only slow. It is unreachable once a probe takes this long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// The same for a new connection, which needs time for its handshakes.
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// The reason that is reported for a member whose agent is not connected.
const AGENT_AWAY: &str = "AgentAway";

/// The credential that the hub stores for a member.
#[derive(Clone, PartialEq)]
pub(super) enum MemberCredential {
    Kubeconfig(Arc<Vec<u8>>),
    Agent(AgentToken),
}

/// A working connection to a member.
pub struct MemberConnection {
    pub client: Client,
    /// The uid of its kube-system, if the credential may read it.
    pub id: Option<String>,
    pub version: String,
}

#[derive(Clone)]
pub enum ConnectionState {
    /// The first probe has not ended yet.
    Connecting,
    /// The `Arc` stays the same for as long as the connection does, so it can be compared.
    Up(Arc<MemberConnection>),
    Down {
        reason: &'static str,
        message: String,
    },
}

impl ConnectionState {
    /// Whether the member does not answer. One that rejects Lockstep's credential does answer.
    pub fn is_unreachable(&self) -> bool {
        matches!(
            self,
            Self::Down {
                reason: "Unreachable" | AGENT_AWAY,
                ..
            }
        )
    }
}

pub struct Member {
    pub name: MemberName,
    /// How long one stage of a delivery may take.
    pub deadline: Duration,
    pub tunnels: Tunnels,
    /// The waits that the member has asked for, which outlast each connection.
    pauses: Arc<Pauses>,
    state: watch::Sender<ConnectionState>,
    is_slow: AtomicBool,
    probe_requested: Notify,
}

/// What a member's connection depends on.
pub(super) trait MemberEnv: Send + Sync {
    /// The member's credential, or why there is none.
    fn credential(&self, member: &MemberName) -> Result<MemberCredential, CredentialError>;
    /// The other member that is this same cluster and joined first.
    fn duplicate_of(&self, member: &MemberName, id: &str) -> Option<MemberName>;
    fn on_change(&self, member: &MemberName);
}

impl Member {
    pub(super) fn new(name: MemberName, deadline: Duration) -> Self {
        Self {
            name,
            deadline,
            tunnels: Tunnels::new(),
            pauses: Arc::default(),
            state: watch::Sender::new(ConnectionState::Connecting),
            is_slow: AtomicBool::new(false),
            probe_requested: Notify::new(),
        }
    }

    /// Whether the member is still waiting for its agent, and has not failed for any other reason.
    pub(super) fn awaits_agent(&self) -> bool {
        matches!(
            *self.state.borrow(),
            ConnectionState::Connecting
                | ConnectionState::Down {
                    reason: AGENT_AWAY,
                    ..
                }
        )
    }

    pub fn state(&self) -> ConnectionState {
        self.state.borrow().clone()
    }

    pub fn state_changes(&self) -> watch::Receiver<ConnectionState> {
        self.state.subscribe()
    }

    /// Whether the latest probe has missed the deadline. No user's request waits for such a member.
    pub fn is_slow(&self) -> bool {
        self.is_slow.load(Ordering::Relaxed)
    }

    /// Returns once the member is not ready.
    pub async fn gone_down(&self) {
        let is_down = |state: &ConnectionState| matches!(state, ConnectionState::Down { .. });
        // This cannot fail, because the member holds the sender.
        let _ = self.state_changes().wait_for(is_down).await;
    }

    /// The connection, or why there is none. This waits only if the first probe has not ended yet.
    pub async fn connection(&self) -> Result<Arc<MemberConnection>, NotConnected> {
        let _ = tokio::time::timeout(
            if self.is_slow() {
                Duration::ZERO
            } else {
                self.deadline
            },
            self.state_changes()
                .wait_for(|state| !matches!(state, ConnectionState::Connecting)),
        )
        .await;
        match self.state() {
            ConnectionState::Up(connection) => Ok(connection),
            ConnectionState::Down { message, .. } => Err(NotConnected::Down(message)),
            ConnectionState::Connecting => Err(NotConnected::Connecting),
        }
    }

    /// Asks for a probe now, for example after a request has timed out.
    pub fn request_probe(&self) {
        self.probe_requested.notify_one();
    }

    /// Sends this member's requests over an agent's connection, until the connection ends, the
    /// token with this `digest` is revoked, or `alongside` returns.
    pub async fn serve_tunnel<F: Future>(
        &self,
        io: Upgraded,
        digest: &str,
        alongside: impl FnOnce(Sender) -> F,
    ) {
        self.tunnels
            .serve(io, digest, alongside, || self.request_probe())
            .await;
    }

    /// Probes the member at intervals and on request, and publishes its state. Never returns.
    pub(super) async fn keep_probing(&self, env: &dyn MemberEnv) {
        let mut backoff = Backoff::default();
        let mut failures = 0;
        let mut last: Option<(MemberCredential, Arc<MemberConnection>)> = None;
        loop {
            let mut state = match env.credential(&self.name) {
                Err(error) => ConnectionState::Down {
                    reason: "NoCredential",
                    message: error.to_string(),
                },
                Ok(credential) => {
                    // A connection that fails twice may be stuck, so a new one is tried.
                    let mut connection = match last.take() {
                        Some((used, connection)) if used == credential && failures < 2 => {
                            Some(connection)
                        }
                        _ => None,
                    };
                    let state = self.probe(&credential, connection.clone()).await;
                    if let ConnectionState::Up(working) = &state {
                        connection = Some(working.clone());
                    }
                    last = connection.map(|connection| (credential, connection));
                    state
                }
            };
            if let ConnectionState::Up(connection) = &state
                && let Some(id) = &connection.id
                && let Some(first) = env.duplicate_of(&self.name, id)
            {
                state = ConnectionState::Down {
                    reason: "Duplicate",
                    message: format!("this cluster has already joined as {first}"),
                };
            }
            let pause = if let ConnectionState::Up(_) = state {
                backoff = Backoff::default();
                failures = 0;
                if self.is_slow() {
                    Backoff::default().next(MAX_RETRY_DELAY)
                } else {
                    PROBE_INTERVAL.mul_f64(0.5 + fastrand::f64())
                }
            } else {
                failures += 1;
                backoff.next(MAX_RETRY_DELAY)
            };
            if self.publish(state) {
                env.on_change(&self.name);
            }
            let _ = tokio::time::timeout(pause, self.probe_requested.notified()).await;
        }
    }

    /// Returns whether the state has changed.
    fn publish(&self, state: ConnectionState) -> bool {
        self.state.send_if_modified(|current| {
            match (&*current, &state) {
                (ConnectionState::Up(old), ConnectionState::Up(new)) if Arc::ptr_eq(old, new) => {
                    return false;
                }
                // The wording of a network error varies between tries, and is not worth a status
                // write each time.
                (
                    ConnectionState::Down {
                        reason: "Unreachable",
                        ..
                    },
                    ConnectionState::Down {
                        reason: "Unreachable",
                        ..
                    },
                ) => return false,
                (
                    ConnectionState::Down { message: old, .. },
                    ConnectionState::Down { message: new, .. },
                ) if old == new => {
                    return false;
                }
                (_, ConnectionState::Down { message, .. }) => {
                    tracing::warn!(member = %self.name, cause = message, "member is not ready")
                }
                _ => tracing::info!(member = %self.name, "member is ready"),
            }
            *current = state;
            true
        })
    }

    async fn note_if_slow<T>(&self, deadline: Duration, probe: impl Future<Output = T>) -> T {
        let mut probe = pin!(probe);
        let in_time = tokio::time::timeout(deadline, &mut probe).await;
        self.is_slow.store(in_time.is_err(), Ordering::Relaxed);
        match in_time {
            Ok(result) => result,
            Err(_) => probe.await,
        }
    }

    async fn probe(
        &self,
        credential: &MemberCredential,
        known: Option<Arc<MemberConnection>>,
    ) -> ConnectionState {
        let client = match (&known, credential) {
            (Some(connection), _) => connection.client.clone(),
            (None, MemberCredential::Agent(_)) => self.tunnels.client(),
            (None, MemberCredential::Kubeconfig(text)) => {
                let connect = async { anyhow::Ok(Client::new(&inline_config(text).await?)?) };
                match connect.await {
                    Ok(client) => client,
                    Err(error) => {
                        return ConnectionState::Down {
                            reason: "InvalidCredential",
                            message: error.to_string(),
                        };
                    }
                }
            }
        };
        let client = client.with_pauses(self.pauses.clone());
        let (deadline, timeout) = if known.is_some() {
            (self.deadline, PROBE_TIMEOUT)
        } else {
            (self.deadline * 3, FIRST_PROBE_TIMEOUT)
        };
        let timeout = timeout.max(deadline);
        let kube_system = client.json(
            ApiRequest::object(&ApiResource::of::<Namespace>(), None, "kube-system")
                .timeout(timeout),
        );
        let id = async {
            match kube_system.await {
                Err(error) if error.is(403) => {
                    Ok(known.as_ref().and_then(|connection| connection.id.clone()))
                }
                found => found.map(|namespace| Some(namespace.uid().to_owned())),
            }
        };
        let version = client.json(ApiRequest::path("/version").timeout(timeout));
        let answers = futures::future::try_join(id, version);
        match self.note_if_slow(deadline, answers).await {
            Ok((id, version)) => {
                let version = version.text("/gitVersion").to_owned();
                let same =
                    known.filter(|connection| connection.id == id && connection.version == version);
                ConnectionState::Up(same.unwrap_or_else(|| {
                    Arc::new(MemberConnection {
                        client,
                        id,
                        version,
                    })
                }))
            }
            // It answers, and each write keeps the wait that it asks for.
            Err(error)
                if error.is(429)
                    && let Some(connection) = known =>
            {
                ConnectionState::Up(connection)
            }
            Err(ApiError::Status { code: 401, .. }) => ConnectionState::Down {
                reason: "Unauthenticated",
                message: credential.unauthenticated_message(),
            },
            Err(_)
                if matches!(credential, MemberCredential::Agent(_)) && self.tunnels.is_empty() =>
            {
                ConnectionState::Down {
                    reason: AGENT_AWAY,
                    message: NO_AGENT.into(),
                }
            }
            Err(error) => ConnectionState::Down {
                reason: "Unreachable",
                message: error.to_string(),
            },
        }
    }
}

impl MemberCredential {
    /// Explains a 401 from the member, and how to fix it.
    fn unauthenticated_message(&self) -> String {
        let Self::Kubeconfig(text) = self else {
            return "it does not accept its agent's token: run `lockstep join --agent` again"
                .into();
        };
        match Token::of(&String::from_utf8_lossy(text))
            .filter(|token| token.expires < jiff::Timestamp::now())
        {
            Some(token) => format!(
                "Lockstep's token for it expired at {}: run `lockstep join` again",
                token.expires
            ),
            None => "it does not accept Lockstep's credential: run `lockstep join` again".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use http::{Response, header::RETRY_AFTER};
    use hyper::{server::conn::http1, service::service_fn};
    use hyper_util::rt::TokioIo;
    use serde_json::json;
    use tokio::net::TcpListener;

    use super::*;
    use crate::client::crypto_provider;

    /// Answers each request with 429 and a long wait, and counts it.
    async fn serve_overloaded(listener: TcpListener, requests: Arc<AtomicUsize>) {
        let pair = rcgen::generate_simple_self_signed([]).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![pair.cert.into()], pair.signing_key.into());
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        let service = service_fn(move |_| {
            requests.fetch_add(1, Ordering::Relaxed);
            let response = Response::builder().status(429).header(RETRY_AFTER, "60");
            std::future::ready(response.body(String::new()))
        });
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            if let Ok(stream) = tls.accept(stream).await {
                tokio::spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        }
    }

    #[tokio::test]
    async fn a_member_that_has_never_been_ready_is_not_probed_again_before_its_wait_ends() {
        let requests = Arc::new(AtomicUsize::new(0));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(serve_overloaded(listener, requests.clone()));
        let kubeconfig = json!({
            "clusters": [{"name": "a", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
            "users": [{"name": "a", "user": {"token": "t"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        });
        let credential = MemberCredential::Kubeconfig(Arc::new(kubeconfig.to_string().into()));

        let member = Member::new("a".into(), Duration::from_secs(2));
        for _ in 0..10 {
            let state = member.probe(&credential, None).await;
            assert!(state.is_unreachable());
        }
        // A probe is two requests at once.
        assert!((1..=2).contains(&requests.load(Ordering::Relaxed)));
    }
}
