//! The HTTP stack below kube's authentication layers. It uses HTTP/2, `TCP_NODELAY` and keep-alive
//! pings, and never sends a request again if the server may have acted on it.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use super::{
    ApiError,
    dial::{ConnectError, Connector, connectors},
    pauses::Pauses,
};

/// An API server allows 100 streams on a connection, and further requests would queue behind
/// watches that never end. So watches get connections of their own, with this many on each.
const STREAMS_PER_CONNECTION: usize = 80;
/// How often a request is sent again after a closing connection has left it unserved.
const MAX_RESENDS: usize = 4;

type Transport = BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>;
type Pool = legacy::Client<Connector, Body>;

/// Which connection a request travels on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConnectionClass {
    #[default]
    Request,
    /// For a response that may never end. Keep the response's extensions for as long as its body is
    /// read, because they reserve its slot on the connection.
    Stream,
    /// HTTP/1.1, for a request that asks to switch protocols.
    Upgrade,
}

/// The connections to one API server, by [`ConnectionClass`].
struct Pools {
    requests: Pool,
    /// Each open stream holds a clone of its pool's `Arc`, so the count of clones is its load.
    streams: Mutex<Vec<Arc<Pool>>>,
    upgrades: Pool,
    connector: Connector,
}

impl Pools {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let class = request.extensions().get::<ConnectionClass>().copied();
        match class.unwrap_or_default() {
            ConnectionClass::Request => Ok(self.requests.request(request).await?),
            ConnectionClass::Upgrade => Ok(self.upgrades.request(request).await?),
            ConnectionClass::Stream => {
                let slot = self.reserve_stream();
                let mut response = slot.request(request).await?;
                response.extensions_mut().insert(slot);
                Ok(response)
            }
        }
    }

    fn reserve_stream(&self) -> Arc<Pool> {
        let mut streams = self.streams.lock();
        let has_room = |pool: &&Arc<Pool>| Arc::strong_count(pool) <= STREAMS_PER_CONNECTION;
        if let Some(pool) = streams.iter().find(has_room) {
            return pool.clone();
        }
        streams
            .push_mut(Arc::new(pool(self.connector.clone())))
            .clone()
    }
}

/// A connection to one API server. Clones share it.
#[derive(Clone)]
pub struct Client {
    inner: Arc<ArcSwap<Transport>>,
    pub(super) pauses: Arc<Pauses>,
}

impl Client {
    pub fn new(config: &Config) -> Result<Self, ConnectError> {
        let [connector, http1] = connectors(config)?;
        let pools = Arc::new(Pools {
            requests: pool(connector.clone()),
            streams: Mutex::default(),
            upgrades: legacy::Client::builder(TokioExecutor::new())
                .pool_max_idle_per_host(0)
                .build(http1),
            connector,
        });
        let failed = |error| ConnectError::Authentication(Box::new(error));
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer().map_err(failed)?)
            .layer(config.extra_headers_layer().map_err(failed)?)
            .service_fn(move |request| pools.clone().send(request));
        Ok(Self::over(service))
    }

    /// A client that sends its requests through `transport`. Each request has only a path for its
    /// URI, and its [`ConnectionClass`] as an extension.
    pub fn over<T>(transport: T) -> Self
    where
        T: Service<Request<Body>, Response = Response<Incoming>, Error = BoxError, Future: Send>,
        T: Clone + Send + Sync + 'static,
    {
        Self {
            inner: Arc::new(ArcSwap::from_pointee(Transport::new(transport))),
            pauses: Arc::default(),
        }
    }

    /// A client on the same connections that keeps these waits in place of this one's.
    pub fn with_pauses(&self, pauses: Arc<Pauses>) -> Self {
        Self {
            inner: self.inner.clone(),
            pauses,
        }
    }

    /// Makes this client and its clones use the connections and credentials of `other`.
    pub(super) fn replace(&self, other: &Self) {
        self.inner.store(other.inner.load_full());
    }

    /// Sends a request as it is, with no deadline, and returns whatever the server answers.
    pub async fn raw(
        &self,
        mut request: Request<Body>,
        class: ConnectionClass,
    ) -> Result<Response<Incoming>, ApiError> {
        request.extensions_mut().insert(class);
        let (head, mut body) = request.into_parts();
        let mut resends = 0..MAX_RESENDS;
        loop {
            let copy = resends.next().and_then(|_| body.try_clone());
            let transport = Transport::clone(&self.inner.load());
            match transport
                .oneshot(Request::from_parts(head.clone(), body))
                .await
            {
                Ok(response) => return Ok(response),
                Err(error) => match copy {
                    Some(copy) if is_unserved(&*error) => body = copy,
                    _ => return Err(ApiError::transport(&*error)),
                },
            }
        }
    }
}

/// Whether the server is certain not to have acted on the request. An API server closes a
/// connection gracefully when it stops, when it rebalances its clients and after a 401. Its GOAWAY
/// frame then says which requests it will still serve.
fn is_unserved(error: &(dyn std::error::Error + 'static)) -> bool {
    let declined = |error: &h2::Error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_remote() && error.is_go_away(),
        Some(h2::Reason::REFUSED_STREAM) => error.is_remote(),
        _ => false,
    };
    std::iter::successors(Some(error), |error| error.source()).any(|error| {
        error.downcast_ref().is_some_and(declined)
            || error.downcast_ref().is_some_and(hyper::Error::is_canceled)
    })
}

fn pool(connector: Connector) -> Pool {
    legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(Duration::from_secs(15))
        .http2_keep_alive_timeout(Duration::from_secs(10))
        .http2_keep_alive_while_idle(true)
        .build(connector)
}
