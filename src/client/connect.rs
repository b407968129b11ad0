//! The HTTP stack under kube's authentication: HTTP/2, `TCP_NODELAY`, keep-alive, and no request served twice.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        self,
        connect::{HttpConnector, proxy::Tunnel},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use super::ApiError;
use crate::api::text;

/// An API server allows 100 streams on a connection, and further requests would queue behind watches that never end.
const STREAMS_PER_CONNECTION: usize = 80;
/// How often a request is sent again that closing connections leave unserved.
const RESENDS: usize = 4;

type Dialer = BoxCloneSyncService<Uri, TokioIo<tokio::net::TcpStream>, BoxError>;
type Transport = BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>;
type Pool = legacy::Client<HttpsConnector<Dialer>, Body>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

impl ConnectError {
    fn from_cause(error: impl std::error::Error + 'static) -> Self {
        Self(text::causes(&error))
    }
}

/// Which connection a request travels on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lane {
    #[default]
    Request,
    /// For an answer that may never end. Keep the response's extensions for as long as its body is read.
    Stream,
    /// HTTP/1.1, for a request that asks to switch protocols.
    Upgrade,
}

/// A connection to one API server. Clones share it.
#[derive(Clone)]
pub struct Client {
    inner: Arc<ArcSwap<Transport>>,
}

impl Client {
    pub fn new(config: &Config) -> Result<Self, ConnectError> {
        let [connector, http1] = connectors(config)?;
        let upgrades = legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(http1);
        let requests = pool(connector.clone());
        let streams: Arc<Mutex<Vec<Arc<Pool>>>> = Arc::default();
        let send = tower::service_fn(move |request: Request<Body>| {
            let lease = (request.extensions().get() == Some(&Lane::Stream)).then(|| {
                let mut streams = streams.lock();
                let free = streams.iter().find(|pool| Arc::strong_count(pool) <= STREAMS_PER_CONNECTION).cloned();
                free.unwrap_or_else(|| streams.push_mut(Arc::new(pool(connector.clone()))).clone())
            });
            let shared = if request.extensions().get() == Some(&Lane::Upgrade) { &upgrades } else { &requests };
            let answer = lease.as_deref().unwrap_or(shared).request(request);
            async move {
                let mut response = answer.await?;
                response.extensions_mut().insert(lease);
                Ok::<_, BoxError>(response)
            }
        });
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer().map_err(ConnectError::from_cause)?)
            .layer(config.extra_headers_layer().map_err(ConnectError::from_cause)?)
            .service(send);
        Ok(Self::over(service))
    }

    /// One whose requests `transport` carries. Each has a path for an address, and its [`Lane`] as an extension.
    pub fn over<T>(transport: T) -> Self
    where
        T: Service<Request<Body>, Response = Response<Incoming>, Error = BoxError, Future: Send>,
        T: Clone + Send + Sync + 'static,
    {
        Self { inner: Arc::new(ArcSwap::from_pointee(Transport::new(transport))) }
    }

    /// From now on this client and its clones send as `other` does.
    pub(super) fn replace(&self, other: &Self) {
        self.inner.store(other.inner.load_full());
    }

    /// Sends a request as it is, with no deadline, and returns whatever the server answers.
    pub async fn raw(&self, mut request: Request<Body>, lane: Lane) -> Result<Response<Incoming>, ApiError> {
        request.extensions_mut().insert(lane);
        let (head, mut body) = request.into_parts();
        let mut resends = 0..RESENDS;
        loop {
            let spare = resends.next().and_then(|_| body.try_clone());
            let transport = Transport::clone(&self.inner.load());
            match transport.oneshot(Request::from_parts(head.clone(), body)).await {
                Ok(response) => return Ok(response),
                Err(error) => body = spare.filter(|_| unserved(&*error)).ok_or_else(|| ApiError::transport(&*error))?,
            }
        }
    }
}

/// Whether the server is sure not to have acted on the request. An API server closes a connection in good order when
/// it stops, when it spreads its clients and after a 401, and says which requests it will still serve.
fn unserved(error: &(dyn std::error::Error + 'static)) -> bool {
    let declined = |error: &h2::Error| match error.reason().filter(|_| error.is_remote()) {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    };
    std::iter::successors(Some(error), |error| error.source()).any(|error| {
        error.downcast_ref().is_some_and(declined) || error.downcast_ref().is_some_and(hyper::Error::is_canceled)
    })
}

/// One that prefers HTTP/2, and one for HTTP/1.1 alone.
fn connectors(config: &Config) -> Result<[HttpsConnector<Dialer>; 2], ConnectError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    let dialer = match &config.proxy_url {
        None => Dialer::new(tcp.map_err(BoxError::from)),
        Some(proxy) if proxy.scheme_str() == Some("http") => {
            Dialer::new(Tunnel::new(proxy.clone(), tcp).map_err(BoxError::from))
        }
        Some(_) => return Err(ConnectError("only an http:// proxy is supported".into())),
    };
    let tls = config.rustls_client_config().map_err(ConnectError::from_cause)?;
    let builder = || {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = &config.tls_server_name {
            let name = name.clone().try_into().map_err(ConnectError::from_cause)?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok::<_, ConnectError>(builder)
    };
    Ok([
        builder()?.enable_all_versions().wrap_connector(dialer.clone()),
        builder()?.enable_http1().wrap_connector(dialer),
    ])
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what the clients use too")]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn pool(connector: HttpsConnector<Dialer>) -> Pool {
    legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(Duration::from_secs(15))
        .http2_keep_alive_timeout(Duration::from_secs(10))
        .http2_keep_alive_while_idle(true)
        .build(connector)
}

/// Reads a kubeconfig that came from a Secret. It may not run a program or read a file, and no error quotes it.
pub async fn inline_config(kubeconfig: &[u8]) -> Result<Config, ConnectError> {
    let refuse = |problem: &str| ConnectError(format!("the kubeconfig {problem}"));
    let parsed = std::str::from_utf8(kubeconfig).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
    let parsed = parsed.ok_or_else(|| refuse("is not valid YAML in the form of a kubeconfig"))?;
    let tree = serde_json::to_value(&parsed).map_err(|_| refuse("cannot be read"))?;
    let sections =
        |list: &str, key: &'static str| tree[list].as_array().into_iter().flatten().map(move |entry| &entry[key]);
    for section in sections("users", "user").chain(sections("clusters", "cluster")) {
        let uses = |fields: &[&'static str]| fields.iter().copied().find(|field| !section[field].is_null());
        if let Some(field) = uses(&["exec", "auth-provider"]) {
            return Err(refuse(&format!("would run a program ({field}); only inline credentials are accepted")));
        }
        if let Some(field) = uses(&["tokenFile", "client-certificate", "client-key", "certificate-authority"]) {
            return Err(refuse(&format!("would read a file ({field}); only inline credentials are accepted")));
        }
        if section["token"].as_str().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(refuse("has a token with a space, a line break or another character that no token has"));
        }
    }
    let config = Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default()).await;
    let config = config.map_err(|error| refuse(&format!("cannot be used: {error}")))?;
    if config.cluster_url.scheme_str() != Some("https") || config.cluster_url.host().is_none() {
        return Err(refuse("names a server that is not an https:// address"));
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(cluster: &str, user: &str) -> Result<Config, String> {
        let text = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
        );
        inline_config(text.as_bytes()).await.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_stored_kubeconfig_runs_no_program_and_reads_no_file() {
        let server = "server: 'https://127.0.0.1:1'";
        assert_eq!(read(server, "token: abc").await.unwrap().cluster_url.port_u16(), Some(1));
        for (cluster, user, problem) in [
            (server, "exec: {command: 'true'}", "run a program (exec)"),
            (server, "auth-provider: {name: gcp, config: {}}", "run a program (auth-provider)"),
            (server, "tokenFile: t", "read a file (tokenFile)"),
            (server, "client-key: k", "read a file (client-key)"),
            ("server: 'https://127.0.0.1:1', certificate-authority: ca", "", "read a file (certificate-authority)"),
            (server, r#"token: "hunter2\n""#, "line break"),
            (server, "token: [hunter2", "not valid YAML"),
            ("server: 'http://127.0.0.1:1'", "token: hunter2", "https://"),
        ] {
            let error = read(cluster, user).await.unwrap_err();
            assert!(error.contains(problem) && !error.contains("hunter2"), "{error}");
        }
    }
}
