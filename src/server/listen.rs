//! Accepts connections, within limits.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_rustls::TlsAcceptor;

use super::{
    connection::{Handshake, converse},
    shutdown::{Phase, Phases},
};
pub(super) use crate::fleet_api::Answer;
use crate::fleet_api::PeerCertificates;

/// Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: u32 = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn answer(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut response = Response::new(Full::new(body.into()).map_err(Into::into).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

pub(super) fn plain(status: StatusCode, text: &str) -> Answer {
    answer(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

/// Accepts until the phase is [`Phase::Draining`], and returns when every connection has ended.
pub(super) async fn serve<F: Future<Output = Answer> + Send + 'static>(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    route: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    phases: Phases,
) {
    serve_at_most(MAX_CONNECTIONS, listener, tls, route, phases).await;
}

async fn serve_at_most<F: Future<Output = Answer> + Send + 'static>(
    connections: u32,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    route: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    phases: Phases,
) {
    let room = Arc::new(Semaphore::new(connections as usize));
    let accept = async {
        while let Ok(permit) = room.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of file descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (tls, route, phases) = (tls.clone(), route.clone(), phases.clone());
            tokio::spawn(async move {
                let (_permit, _) = (permit, stream.set_nodelay(true));
                let Some(tls) = tls else { return converse(stream, Handshake::default(), route, phases).await };
                let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await else { return };
                let session = stream.get_ref().1;
                let peer = session.peer_certificates().map(|chain| PeerCertificates(chain.into()));
                let http2 = session.alpn_protocol() == Some(b"h2");
                converse(stream, Handshake { peer, http2 }, route, phases).await;
            });
        }
    };
    tokio::select! { () = accept => {}, () = phases.reached(Phase::Draining) => {} }
    drop(listener);
    let _all = room.acquire_many(connections).await;
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, net::TcpStream, time::Instant};

    use super::*;
    use crate::client::crypto_provider;

    #[tokio::test(start_paused = true)]
    async fn a_client_that_never_shakes_hands_is_dropped_and_one_over_the_limit_waits_for_its_place() {
        let config =
            rustls::ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
        let none = Arc::new(rustls::server::ResolvesServerCertUsingSni::new());
        let tls = TlsAcceptor::from(Arc::new(config.unwrap().with_no_client_auth().with_cert_resolver(none)));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut clients) = (listener.local_addr().unwrap(), Vec::new());
        for _ in 0..3 {
            clients.push(TcpStream::connect(address).await.unwrap());
        }
        let start = Instant::now();
        tokio::spawn(serve_at_most(2, listener, Some(tls), async |_| plain(StatusCode::OK, "ok"), Phases::new().1));
        for client in &mut clients {
            assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
        }
        // On the paused clock: the third one's time begins only when another's has ended.
        assert_eq!(start.elapsed().as_secs(), 2 * HANDSHAKE_TIMEOUT.as_secs());
    }
}
