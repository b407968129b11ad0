//! One connection: how long it may stay silent, and how it ends without losing a request.

use std::{convert::Infallible, pin::pin, time::Duration};

use http::{HeaderValue, Request, StatusCode, Version, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
};

use super::shutdown::{Phase, Phases};
use crate::fleet_api::{Answer, PeerCertificates};

const MAX_HEADER_BYTES: usize = 64 << 10;
/// The front proxy sends one for each of a user's groups.
const MAX_HEADERS: usize = 1000;
const MAX_STREAMS: u32 = 250;
/// How long a connection may go with no request under way, whether it is silent or trickles a header. The hub closes
/// an idle one after 90 s, and must be the one to do so: a request sent on a connection that is being closed is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// For a client to take its last answer and leave.
const FAREWELL: Duration = Duration::from_secs(5);

/// What the TLS handshake has shown.
#[derive(Default)]
pub(super) struct Handshake {
    pub peer: Option<PeerCertificates>,
    pub http2: bool,
}

/// Counts as one request under way for as long as it lives.
struct Busy(watch::Sender<usize>);

impl Busy {
    fn new(count: &watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

pub(super) async fn converse<F: Future<Output = Answer> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handshake: Handshake,
    route: impl Fn(Request<Incoming>) -> F,
    phases: Phases,
) {
    let count = watch::Sender::new(0);
    let service = hyper::service::service_fn(|mut request: Request<Incoming>| {
        handshake.peer.clone().map(|peer| request.extensions_mut().insert(peer));
        let (busy, phases, version) = (Busy::new(&count), phases.clone(), request.version());
        let answer = route(request);
        async move {
            let mut answer = answer.await;
            // The one way to end an HTTP/1.1 connection that cannot cross a request.
            if version < Version::HTTP_2
                && phases.now() >= Phase::Leaving
                && answer.status() != StatusCode::SWITCHING_PROTOCOLS
            {
                answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            // A watch is under way for as long as it streams. A client that is slow to take a whole answer is idle.
            if answer.body().size_hint().exact().is_none() {
                let held = move |frame| {
                    let _busy = &busy;
                    frame
                };
                answer = answer.map(|body| body.map_frame(held).boxed_unsync());
            }
            Ok::<_, Infallible>(answer)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES).max_headers(MAX_HEADERS);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_TIMEOUT)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS);
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = idle_for(IDLE_TIMEOUT, count.subscribe()) => {}
        // HTTP/2 says which requests it has taken, so it can end at any time.
        () = phases.reached(if handshake.http2 { Phase::Draining } else { Phase::Closing }) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! { _ = connection => {}, () = idle_for(FAREWELL, count.subscribe()) => {} }
}

async fn idle_for(limit: Duration, mut count: watch::Receiver<usize>) {
    while count.wait_for(|count| *count == 0).await.is_ok()
        && tokio::time::timeout(limit, count.changed()).await.is_ok()
    {}
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures::stream;
    use http_body_util::{Empty, StreamBody};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
        task::JoinHandle,
        time::{sleep, timeout},
    };

    use super::*;
    use crate::server::listen::plain;

    const GET: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
    const SECOND: Duration = Duration::from_secs(1);

    /// These tests run on tokio's paused clock, where waiting costs nothing and is exact.
    fn open(http2: bool) -> (DuplexStream, JoinHandle<()>, watch::Sender<Phase>) {
        let ((client, server), (phase, phases)) = (tokio::io::duplex(1 << 20), Phases::new());
        let route = |request: Request<Incoming>| {
            let answer = plain(StatusCode::OK, "ok");
            std::future::ready(match request.uri().path() {
                "/watch" => answer.map(|_| StreamBody::new(stream::pending()).boxed_unsync()),
                _ => answer,
            })
        };
        (client, tokio::spawn(converse(server, Handshake { peer: None, http2 }, route, phases)), phase)
    }

    async fn ask(client: &mut DuplexStream, request: &[u8]) -> String {
        client.write_all(request).await.unwrap();
        let mut answer = Vec::with_capacity(1000);
        client.read_buf(&mut answer).await.unwrap();
        String::from_utf8(answer).unwrap()
    }

    async fn assert_ends_at_the_idle_timeout(mut served: JoinHandle<()>) {
        timeout(IDLE_TIMEOUT - SECOND, &mut served).await.unwrap_err();
        timeout(FAREWELL + SECOND * 2, served).await.unwrap().unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_says_nothing_or_trickles_a_header_or_rests_is_dropped() {
        let (_silent, served, _phase) = open(false);
        assert_ends_at_the_idle_timeout(served).await;

        let (mut slow, served, _phase) = open(false);
        slow.write_all(b"GET / HTTP/1.1\r\nname: ").await.unwrap();
        tokio::spawn(async move {
            while slow.write_all(b"a").await.is_ok() {
                sleep(SECOND).await;
            }
        });
        assert_ends_at_the_idle_timeout(served).await;

        let (mut client, served, _phase) = open(false);
        for _ in 0..3 {
            sleep(IDLE_TIMEOUT - SECOND).await;
            assert!(ask(&mut client, GET).await.starts_with("HTTP/1.1 200"));
        }
        assert_ends_at_the_idle_timeout(served).await;
    }

    #[tokio::test(start_paused = true)]
    async fn http2_has_the_same_limits_and_a_watch_is_not_idle() {
        let (client, mut served, _phase) = open(true);
        let (mut client, driver) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(client)).await.unwrap();
        tokio::spawn(driver);
        let get = |path: &str, size: usize| {
            let request = Request::get(format!("https://lockstep{path}")).header("name", "a".repeat(size));
            request.body(Empty::<Bytes>::new()).unwrap()
        };
        let watch = client.send_request(get("/watch", MAX_HEADER_BYTES / 2)).await.unwrap();
        assert_eq!(client.send_request(get("/", MAX_HEADER_BYTES)).await.unwrap().status(), 431);
        timeout(IDLE_TIMEOUT * 5, &mut served).await.unwrap_err();
        drop(watch);
        assert_ends_at_the_idle_timeout(served).await;
    }

    #[tokio::test(start_paused = true)]
    async fn headers_are_limited_in_size_and_number() {
        for (line, count, code) in [("a", 900, 200), ("a", MAX_HEADERS + 1, 431), (&"a".repeat(1000), 200, 431)] {
            let (mut client, _served, _phase) = open(false);
            let request = format!("GET / HTTP/1.1\r\n{}\r\n", format!("name: {line}\r\n").repeat(count));
            assert!(ask(&mut client, request.as_bytes()).await.starts_with(&format!("HTTP/1.1 {code}")), "{count}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn while_draining_a_kept_connection_stays_open_for_one_more_request() {
        let (mut client, served, phase) = open(false);
        assert!(!ask(&mut client, GET).await.contains("connection: close"));
        phase.send_replace(Phase::Draining);
        sleep(Duration::from_secs(90)).await;
        let last = ask(&mut client, GET).await;
        assert!(last.starts_with("HTTP/1.1 200") && last.contains("connection: close"), "{last}");
        timeout(SECOND, served).await.unwrap().unwrap();
    }
}
