//! Where members' agents connect: who is let in, and what each is told.

use std::{
    collections::{BTreeSet, VecDeque},
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http::{HeaderValue, Request, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{oneshot, watch},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use super::{
    Parts,
    listen::{Answer, plain},
};
use crate::{
    agent::wire::{self, Hello, News},
    client::Task,
    hub::Replica,
    member::{Member, Members, Sender},
    metrics::{Counted, METRICS},
};

/// Connections that have not shown a credential yet. One more closes the oldest, so idle ones cannot keep agents out.
const MAX_STRANGERS: usize = 512;
/// For TLS and the request together.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_GREETING: usize = 16 << 10;
/// How long a replica that starts waits for the agents before it calls itself ready.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(15);
const ARRIVAL_POLL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(2);

/// Agents stay connected until this is dropped.
pub(super) struct Agents {
    members: Arc<Members>,
    _open: Option<[Task; 2]>,
}

struct Door {
    members: Arc<Members>,
    tls: TlsAcceptor,
    replica: String,
    living: watch::Receiver<BTreeSet<String>>,
    trust: watch::Receiver<String>,
}

/// A member, and the digest of the credential that its agent has shown.
type Admitted = (Arc<Member>, String);

impl Agents {
    /// Opens nothing on a hub that has no address for agents.
    pub async fn open(Parts { hub, members, presence, certificates, .. }: &Parts, address: SocketAddr) -> Result<Self> {
        if hub.config.agent_address.is_none() {
            return Ok(Self { members: members.clone(), _open: None });
        }
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen for agents on {address}"))?;
        let (listed, living) = watch::channel(BTreeSet::new());
        let (tls, trust) = (certificates.acceptor()?, certificates.bundle());
        let door = Arc::new(Door { members: members.clone(), tls, replica: presence.process.clone(), living, trust });
        let open = [Task::spawn(door.accept(listener)), Task::spawn(Replica::follow(hub.client.clone(), listed))];
        Ok(Self { members: members.clone(), _open: Some(open) })
    }

    /// Waits a while for the agents of the members that are Ready, which would otherwise be warnings on this replica.
    pub async fn arrived(&self) {
        let deadline = tokio::time::Instant::now() + ARRIVAL_TIMEOUT;
        while let missing @ 1.. = self.members.awaited_agents() {
            if tokio::time::Instant::now() > deadline {
                return tracing::warn!(missing, "going on without agents that have not found this replica yet");
            }
            tokio::time::sleep(ARRIVAL_POLL).await;
        }
    }
}

impl Door {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let (mut connections, mut strangers) = (JoinSet::new(), Strangers::default());
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                // Out of file descriptors, most likely.
                strangers.0.pop_front();
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            connections.spawn(self.clone().receive(stream, peer, strangers.add()));
        }
    }

    async fn receive(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, displaced: oneshot::Receiver<()>) {
        // Boxed, so that a connection does not hold the greeting's memory for all its life.
        let greeting = Box::pin(tokio::time::timeout(GREETING_TIMEOUT, self.greet(stream)));
        let greeted = tokio::select! { greeted = greeting => greeted, _ = displaced => return };
        let Ok(Some(((member, digest), io))) = greeted else { return };
        let _connected = Counted::new(&METRICS.agent_connections);
        tracing::info!(member = %member.name, %peer, "agent connected");
        let beside =
            |sender: Sender| futures::future::join(self.inform(&member, sender.clone()), self.see_off(&member, sender));
        member.carry(io, &digest, beside).await;
        tracing::info!(member = %member.name, %peer, "agent disconnected");
    }

    async fn greet(&self, stream: TcpStream) -> Option<(Admitted, Upgraded)> {
        stream.set_nodelay(true).ok()?;
        let (stream, admitted) = (self.tls.accept(stream).await.ok()?, Mutex::new(None));
        let service = service_fn(|request: Request<Incoming>| {
            let answer = self.admit(&request).map_or_else(refusal, |who| {
                *admitted.lock() = Some((who, hyper::upgrade::on(request)));
                self.welcome()
            });
            std::future::ready(Ok::<_, Infallible>(answer))
        });
        let connection =
            http1::Builder::new().max_buf_size(MAX_GREETING).serve_connection(TokioIo::new(stream), service);
        connection.with_upgrades().await.ok()?;
        let (who, upgrade) = admitted.into_inner()?;
        Some((who, upgrade.await.ok()?))
    }

    fn admit(&self, request: &Request<Incoming>) -> Result<Admitted, (StatusCode, &'static str)> {
        let hello = Hello::read(request.headers());
        let hello = hello.ok_or((StatusCode::BAD_REQUEST, "this address is for `lockstep agent`"))?;
        let digest = wire::digest(&hello.credential);
        // One answer for both, so that nobody learns members' names here.
        let member = self.members.get(&hello.member).filter(|member| member.tunnels.admits(&digest));
        let member = member
            .ok_or((StatusCode::UNAUTHORIZED, "no such member has this credential: run `lockstep join --agent`"))?;
        if hello.held.contains(&self.replica) {
            return Err((StatusCode::CONFLICT, "the agent is connected to this replica already"));
        }
        if member.tunnels.is_full() {
            return Err((StatusCode::TOO_MANY_REQUESTS, "too many agents are connected for this member"));
        }
        Ok((member, digest))
    }

    fn welcome(&self) -> Answer {
        let mut answer = Answer::default();
        *answer.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        let headers = answer.headers_mut();
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static(wire::PROTOCOL));
        if let Ok(replica) = self.replica.parse() {
            headers.insert(wire::REPLICA, replica);
        }
        answer
    }

    /// Tells the agent which replicas live and which CAs to trust, now and on each change.
    async fn inform(&self, member: &Member, mut sender: Sender) {
        let (mut living, mut trust) = (self.living.clone(), self.trust.clone());
        loop {
            let news = News { replicas: living.borrow_and_update().clone(), trust: trust.borrow_and_update().clone() };
            if let Err(error) = post(&mut sender, wire::TO_NEWS, serde_json::to_vec(&news).unwrap_or_default()).await {
                tracing::debug!(member = %member.name, %error, "cannot inform the agent");
                tokio::time::sleep(RETRY).await;
                continue;
            }
            tokio::select! { Ok(()) = living.changed() => {}, Ok(()) = trust.changed() => {}, else => return }
        }
    }

    /// `lockstep leave` cannot reach the member, so the agent is asked to revoke its account.
    async fn see_off(&self, member: &Member, sender: Sender) {
        loop {
            member.tunnels.leaving().await;
            let (members, name, mut sender) = (self.members.clone(), member.name.clone(), sender.clone());
            // The agent begins to close the connection before it answers, which must not cut this short.
            let asking = tokio::spawn(async move {
                match post(&mut sender, wire::TO_LEAVE, Vec::new()).await {
                    Ok(()) => members.note_left(name).await,
                    Err(error) => tracing::warn!(member = %name, %error, "the agent has not revoked its account"),
                }
            });
            let _ = asking.await;
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// The connections that are still greeting, oldest first.
#[derive(Default)]
struct Strangers(VecDeque<oneshot::Sender<()>>);

impl Strangers {
    /// The receiver wakes when the connection must make room. Dropping it gives the place up.
    fn add(&mut self) -> oneshot::Receiver<()> {
        self.0.retain(|stranger| !stranger.is_closed());
        if self.0.len() == MAX_STRANGERS {
            self.0.pop_front();
        }
        let (place, displaced) = oneshot::channel();
        self.0.push_back(place);
        displaced
    }
}

fn refusal((status, why): (StatusCode, &str)) -> Answer {
    let mut answer = plain(status, why);
    answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    answer
}

async fn post(sender: &mut Sender, address: &str, body: Vec<u8>) -> Result<()> {
    let status = sender.send_request(Request::post(address).body(body.into())?).await?.status();
    ensure!(status.is_success(), "it answers {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_stranger_makes_room_and_only_when_there_is_none() {
        let mut strangers = Strangers::default();
        let mut waiting = Vec::from_iter((0..MAX_STRANGERS).map(|_| strangers.add()));
        waiting[7] = {
            waiting[7].close();
            strangers.add()
        };
        assert!(waiting.iter_mut().all(|it| it.try_recv() == Err(oneshot::error::TryRecvError::Empty)));
        let _newest = strangers.add();
        let displaced = waiting.iter_mut().map(|it| it.try_recv() == Err(oneshot::error::TryRecvError::Closed));
        assert_eq!(Vec::from_iter(displaced.enumerate().filter(|(_, displaced)| *displaced)), [(0, true)]);
    }
}
