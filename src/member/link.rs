//! One member's connection and health.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use tokio::sync::{Notify, watch};

use super::tunnel::{NO_AGENT, Pass, Tunnels};
use crate::{
    api::{MemberName, Resource, json::Object},
    client::{ApiError, Backoff, Call, Client, Token, inline_config},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_CEILING: Duration = Duration::from_secs(3);

/// The reason of a member whose agent is not connected.
const AGENT_AWAY: &str = "AgentAway";

/// What the hub holds for a member.
#[derive(Clone, PartialEq)]
pub(super) enum Credential {
    Kubeconfig(Arc<Vec<u8>>),
    Agent(Pass),
}

/// A member that answers.
pub struct Contact {
    pub client: Client,
    /// The uid of its kube-system, if the credential may read it.
    pub id: Option<String>,
    pub version: String,
}

#[derive(Clone)]
pub enum Link {
    /// Nothing is known yet.
    Connecting,
    /// The same contact for as long as the connection is the same.
    Up(Arc<Contact>),
    Down {
        reason: &'static str,
        message: String,
    },
}

pub struct Member {
    pub name: MemberName,
    /// How long one stage of a delivery may take.
    pub deadline: Duration,
    pub tunnels: Tunnels,
    link: watch::Sender<Link>,
    recheck: Notify,
}

/// What a member's connection depends on.
pub(super) trait Surroundings: Send + Sync {
    /// The member's credential, or why there is none.
    fn credential(&self, member: &MemberName) -> Result<Credential, String>;
    /// The other member that is this same cluster and joined first.
    fn twin(&self, member: &MemberName, id: &str) -> Option<MemberName>;
    fn changed(&self, member: &MemberName);
}

impl Member {
    pub(super) fn new(name: MemberName, deadline: Duration) -> Self {
        Self {
            name,
            deadline,
            tunnels: Tunnels::new(),
            link: watch::Sender::new(Link::Connecting),
            recheck: Notify::new(),
        }
    }

    /// Whether it has neither answered through its agent, nor failed to for another reason than the agent's absence.
    pub(super) fn awaits_agent(&self) -> bool {
        matches!(*self.link.borrow(), Link::Connecting | Link::Down { reason: AGENT_AWAY, .. })
    }

    pub fn link(&self) -> Link {
        self.link.borrow().clone()
    }

    pub fn link_changes(&self) -> watch::Receiver<Link> {
        self.link.subscribe()
    }

    /// The connection, or why there is none. Only a member that was never tried is waited for.
    pub async fn contact(&self) -> Result<Arc<Contact>, String> {
        let _ =
            tokio::time::timeout(self.deadline, self.link_changes().wait_for(|link| !matches!(link, Link::Connecting)))
                .await;
        match self.link() {
            Link::Up(contact) => Ok(contact),
            Link::Down { message, .. } => Err(message),
            Link::Connecting => Err("it has not answered yet".into()),
        }
    }

    /// Asks for a probe now, after a request got no answer.
    pub fn suspect(&self) {
        self.recheck.notify_one();
    }

    pub(super) async fn keep_probing(&self, surroundings: &dyn Surroundings) {
        let (mut backoff, mut failures) = (Backoff::default(), 0);
        let mut last: Option<(Credential, Arc<Contact>)> = None;
        loop {
            let link = match surroundings.credential(&self.name) {
                Err(message) => Link::Down { reason: "NoCredential", message },
                Ok(credential) => {
                    // A connection that fails twice may be stuck, so a new one is tried.
                    let reusable =
                        last.take().filter(|(used, _)| *used == credential && failures < 2).map(|(_, contact)| contact);
                    let link = self.probe(&credential, reusable.clone()).await;
                    last = if let Link::Up(contact) = &link { Some(contact.clone()) } else { reusable }
                        .map(|contact| (credential, contact));
                    link
                }
            };
            let twin = if let Link::Up(contact) = &link {
                contact.id.as_ref().and_then(|id| surroundings.twin(&self.name, id))
            } else {
                None
            };
            let link = twin.map_or(link, |twin| Link::Down {
                reason: "Duplicate",
                message: format!("this cluster has already joined as {twin}"),
            });
            let pause = if let Link::Up(_) = link {
                (backoff, failures) = (Backoff::default(), 0);
                PROBE_INTERVAL.mul_f64(0.5 + fastrand::f64())
            } else {
                failures += 1;
                backoff.next(RETRY_CEILING)
            };
            if self.publish(link) {
                surroundings.changed(&self.name);
            }
            let _ = tokio::time::timeout(pause, self.recheck.notified()).await;
        }
    }

    fn publish(&self, link: Link) -> bool {
        self.link.send_if_modified(|current| {
            match (&*current, &link) {
                (Link::Up(old), Link::Up(new)) if Arc::ptr_eq(old, new) => return false,
                // The wording of a network error varies from one try to the next, and is not worth a write each time.
                (Link::Down { reason: "Unreachable", .. }, Link::Down { reason: "Unreachable", .. }) => return false,
                (Link::Down { message: old, .. }, Link::Down { message: new, .. }) if old == new => return false,
                (_, Link::Down { message, .. }) => {
                    tracing::warn!(member = %self.name, cause = message, "member is not ready")
                }
                _ => tracing::info!(member = %self.name, "member is ready"),
            }
            *current = link;
            true
        })
    }

    async fn probe(&self, credential: &Credential, known: Option<Arc<Contact>>) -> Link {
        let client = match (&known, credential) {
            (Some(contact), _) => contact.client.clone(),
            (None, Credential::Agent(_)) => self.tunnels.client(),
            (None, Credential::Kubeconfig(text)) => {
                match inline_config(text).await.and_then(|config| Client::new(&config)) {
                    Ok(client) => client,
                    Err(error) => return Link::Down { reason: "InvalidCredential", message: error.to_string() },
                }
            }
        };
        // A new connection has handshakes to make first.
        let timeout = if known.is_some() { self.deadline } else { self.deadline * 3 };
        let system = client.json(Call::object(&Resource::of::<Namespace>(), None, "kube-system").timeout(timeout));
        let id = async {
            match system.await {
                Err(error) if error.is(403) => Ok(known.as_ref().and_then(|contact| contact.id.clone())),
                found => found.map(|namespace| Some(namespace.uid().to_owned())),
            }
        };
        match futures::try_join!(id, client.json(Call::path("/version").timeout(timeout))) {
            Ok((id, version)) => {
                let version = version.text("/gitVersion").to_owned();
                let same = known.filter(|contact| contact.id == id && contact.version == version);
                Link::Up(same.unwrap_or_else(|| Arc::new(Contact { client, id, version })))
            }
            Err(ApiError::Status { code: 401, .. }) => {
                Link::Down { reason: "Unauthenticated", message: credential.refusal() }
            }
            Err(_) if matches!(credential, Credential::Agent(_)) && self.tunnels.is_empty() => {
                Link::Down { reason: AGENT_AWAY, message: NO_AGENT.into() }
            }
            Err(error) => Link::Down { reason: "Unreachable", message: error.to_string() },
        }
    }
}

impl Credential {
    /// Why the member answers 401, and the way back.
    fn refusal(&self) -> String {
        let Self::Kubeconfig(text) = self else {
            return "it does not accept its agent's token: run `lockstep join --agent` again".into();
        };
        match Token::of(&String::from_utf8_lossy(text)).filter(|token| token.expires < jiff::Timestamp::now()) {
            Some(token) => format!("Lockstep's token for it expired at {}: run `lockstep join` again", token.expires),
            None => "it does not accept Lockstep's credential: run `lockstep join` again".into(),
        }
    }
}
