//! The server's end of the connections that a member's agents have opened.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    upgrade::Upgraded,
};
use hyper_util::rt::TokioTimer;
use kube::client::Body;
use tokio::{sync::watch, time::Instant};
use tower::BoxError;

use super::Member;
use crate::{
    agent::wire::{self, Tasks},
    api::text,
    client::{Client, Lane},
};

/// For this long after the last connection has ended, a request waits for the next one.
const RECONNECT: Duration = Duration::from_millis(1500);
/// The same, after this replica has learned of the member.
const FIRST_CONNECT: Duration = Duration::from_secs(6);
/// How long the requests under way may take on a connection that an agent is closing.
const DRAIN: Duration = Duration::from_secs(5);
/// Enough for two agents that are being replaced, and for connections that have died unnoticed.
const MAX_OPEN: usize = 8;

pub(super) const NO_AGENT: &str = "its agent is not connected";

pub type Sender = http2::SendRequest<Body>;

/// What lets a member's agent in.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pass {
    pub digest: String,
    /// `lockstep leave` waits for the agent to revoke its account.
    pub leaving: bool,
}

#[derive(Clone)]
pub struct Tunnels(Arc<watch::Sender<State>>);

struct State {
    pass: Option<Pass>,
    /// The newest is last.
    open: Vec<(u64, Sender)>,
    expected_until: Instant,
}

impl State {
    fn admits(&self, digest: &str) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.digest == digest)
    }

    /// The newest, because an agent that dials again may have noticed that an older one is dead.
    fn usable(&self) -> Option<Sender> {
        self.open.iter().rev().map(|(_, sender)| sender).find(|sender| !sender.is_closed()).cloned()
    }
}

impl Tunnels {
    pub(super) fn new() -> Self {
        let state = State { pass: None, open: Vec::new(), expected_until: Instant::now() + FIRST_CONNECT };
        Self(Arc::new(watch::Sender::new(state)))
    }

    /// Connections that were let in by another pass are closed.
    pub(super) fn admit(&self, pass: Option<Pass>) {
        self.0.send_if_modified(|state| std::mem::replace(&mut state.pass, pass) != state.pass);
    }

    pub fn admits(&self, digest: &str) -> bool {
        self.0.borrow().admits(digest)
    }

    pub fn is_full(&self) -> bool {
        self.0.borrow().open.len() >= MAX_OPEN
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.borrow().open.is_empty()
    }

    pub async fn leaving(&self) {
        let _ = self.0.subscribe().wait_for(|state| state.pass.as_ref().is_some_and(|pass| pass.leaving)).await;
    }

    async fn revoked(&self, digest: &str) {
        let _ = self.0.subscribe().wait_for(|state| !state.admits(digest)).await;
    }

    /// It takes whichever connection is open at each request.
    pub(super) fn client(&self) -> Client {
        let tunnels = self.clone();
        Client::over(tower::service_fn(move |request| tunnels.clone().request(request)))
    }

    async fn request(self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let lane = request.extensions().get::<Lane>().copied().unwrap_or_default();
        if lane == Lane::Stream {
            request.headers_mut().insert(wire::STREAM, HeaderValue::from_static("true"));
        }
        let response = if lane == Lane::Upgrade {
            let stream = self.send(Request::connect("member:80").body(Body::empty())?).await?;
            let (mut sender, connection) = http1::handshake(hyper::upgrade::on(stream).await?).await?;
            tokio::spawn(connection.with_upgrades());
            request.headers_mut().insert(header::HOST, HeaderValue::from_static("member"));
            sender.send_request(request).await?
        } else {
            *request.uri_mut() = format!("{}{}", wire::TO_MEMBER, request.uri()).parse()?;
            self.send(request).await?
        };
        if !response.headers().contains_key(wire::UNREACHABLE) {
            return Ok(response);
        }
        let why = Limited::new(response.into_body(), 1024).collect().await.unwrap_or_default().to_bytes();
        Err(format!("its agent cannot reach it: {}", text::clip(&String::from_utf8_lossy(&why), 300)).into())
    }

    /// A request is sent again only if a closing connection hands it back unsent.
    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let mut state = self.0.subscribe();
        loop {
            let (usable, closing, until) = {
                let state = state.borrow_and_update();
                (state.usable(), !state.open.is_empty(), state.expected_until)
            };
            let Some(mut sender) = usable else {
                let until = if closing { Instant::now() + RECONNECT } else { until };
                tokio::time::timeout_at(until, state.changed()).await.map_err(|_| NO_AGENT)??;
                continue;
            };
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(mut error) => request = error.take_message().ok_or_else(|| error.into_error())?,
            }
            tokio::task::yield_now().await;
        }
    }
}

impl Member {
    /// Sends this member's requests over an agent's connection, until it ends, `digest` is revoked or `beside` returns.
    pub async fn carry<F: Future>(&self, io: Upgraded, digest: &str, beside: impl FnOnce(Sender) -> F) {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let (tasks, tunnels, number) = (Tasks::default(), &self.tunnels, OPENED.fetch_add(1, Ordering::Relaxed));
        let handshake = http2::Builder::new(tasks.spawner())
            .timer(TokioTimer::new())
            .keep_alive_interval(wire::KEEP_ALIVE)
            .keep_alive_timeout(wire::KEEP_ALIVE)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(wire::STREAM_WINDOW)
            .initial_connection_window_size(wire::CONNECTION_WINDOW)
            .handshake(io);
        let Ok(Ok((sender, connection))) = tokio::time::timeout(wire::KEEP_ALIVE, handshake).await else { return };
        let opened = tunnels.0.send_if_modified(|state| {
            let welcome = state.admits(digest) && state.open.len() < MAX_OPEN;
            state.open.extend(welcome.then(|| (number, sender.clone())));
            welcome
        });
        if !opened {
            return;
        }
        self.suspect();
        tokio::select! { _ = connection => {}, () = tunnels.revoked(digest) => {}, _ = beside(sender) => {} }
        tunnels.0.send_modify(|state| {
            state.open.retain(|(other, _)| *other != number);
            state.expected_until = Instant::now() + RECONNECT;
        });
        self.suspect();
        tokio::select! { () = tasks.done() => {}, () = tunnels.revoked(digest) => {}, () = tokio::time::sleep(DRAIN) => {} }
    }
}
