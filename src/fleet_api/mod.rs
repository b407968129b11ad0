//! The aggregated API: who is asking, whether they may, and which resource answers.

mod access;
mod across;
mod applied;
mod clusters;
mod copies;
mod difference;
mod discovery;
mod front_proxy;
#[cfg(test)]
mod fuzz;
mod openapi;
mod outlook;
mod preview;
mod proxy;
mod prune;
mod query;
mod registration;
mod sync;
mod wire;

use std::sync::Arc;

use http::{Method, Request, StatusCode, request::Parts};
use hyper::body::Incoming;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

pub use front_proxy::PeerCertificates;
pub use registration::{api_service, register};
pub use wire::Answer;

use crate::{
    api::{
        self, Resource,
        fleet::{API_VERSION, Family, GROUP, VERSION},
    },
    client::{Access, User},
    hub::Hub,
    member::Members,
};
use query::Query;
use wire::{Outcome, Problem};

/// Previews, syncs, prunes and lists across members, each of which asks the whole fleet.
const MAX_SWEEPS: usize = 16;
/// Members that one request asks at once.
const AT_ONCE: usize = 16;

pub struct FleetApi {
    hub: Arc<Hub>,
    members: Arc<Members>,
    front_proxy: front_proxy::FrontProxy,
    granted: access::Granted,
    sweeps: Semaphore,
    /// Ends watches, which would otherwise hold the server's shutdown up.
    stopping: watch::Receiver<bool>,
}

/// An authorized request for a resource.
struct Asked {
    user: User,
    resource: Resource,
    namespace: Option<String>,
    name: Option<String>,
    query: Query,
}

impl FleetApi {
    pub fn new(hub: Arc<Hub>, members: Arc<Members>, stopping: watch::Receiver<bool>) -> Self {
        let front_proxy = front_proxy::FrontProxy::follow(&hub.client);
        Self { hub, members, front_proxy, granted: Default::default(), sweeps: Semaphore::new(MAX_SWEEPS), stopping }
    }

    /// Whether it knows the hub's front proxy yet.
    pub fn is_ready(&self) -> bool {
        self.front_proxy.is_filled()
    }

    pub fn serves(path: &str) -> bool {
        matches!(path.split('/').nth(1), Some("apis" | "openapi"))
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        self.route(head, body).await.unwrap_or_else(Problem::answer)
    }

    async fn route(&self, head: Parts, body: Incoming) -> Outcome<Answer> {
        let user = self.front_proxy.authenticate(&head)?;
        let path = head.uri.path().to_owned();
        let steps: Vec<&str> = path.trim_end_matches('/').split('/').skip(1).collect();
        let (namespace, plural, rest) = match steps[..] {
            ["apis", GROUP, VERSION, "namespaces", namespace, plural, ref rest @ ..] => (Some(namespace), plural, rest),
            ["apis", GROUP, VERSION, plural, ref rest @ ..] => (None, plural, rest),
            _ => return discovery::answer(&steps, &head),
        };
        let served = Family::resources().find(|(_, it)| it.plural == plural && (it.namespaced || namespace.is_none()));
        let (family, resource) = served.ok_or_else(Problem::no_route)?;
        let (namespace, name) = (namespace.map(wire::decoded), rest.first().copied().map(wire::decoded));
        if let (Family::Cluster, Some(name), [_, "proxy", ..]) = (family, &name, rest) {
            let inner = path.splitn(8, '/').nth(7).unwrap_or("");
            return self.proxy(&user, name, &format!("/{inner}"), head, body).await;
        }
        if rest.len() > 1 {
            return Err(Problem::no_route());
        }
        let query = Query::read(&head)?;
        let verb = match (&head.method, &name) {
            (&Method::GET, Some(_)) => "get",
            (&Method::GET, None) if query.watch => "watch",
            (&Method::GET, None) => "list",
            (&Method::POST, None) if namespace.is_some() == resource.namespaced => "create",
            _ => "",
        };
        if !family.verbs().contains(&verb) {
            let verbs = family.verbs().join(", ");
            return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("{plural} allows only: {verbs}")));
        }
        self.require(&user, Access::to(verb, &resource, namespace.as_deref(), name.as_deref().or(query.name())))
            .await?;
        let asked = Asked { user, resource, namespace, name, query };
        match family {
            Family::Copy => self.copies(asked).await,
            Family::Cluster => self.clusters(&asked),
            Family::Preview => self.create(&asked, body, |spec| self.preview(&asked, spec)).await,
            Family::Sync => self.create(&asked, body, |spec| self.sync(&asked, spec)).await,
            Family::Prune => self.create(&asked, body, |spec| self.prune(&asked, spec)).await,
        }
    }

    /// Answers with a status alone. The spec may hold a Secret.
    async fn create<Spec: DeserializeOwned, Status: Serialize, F: Future<Output = Outcome<Status>>>(
        &self,
        asked: &Asked,
        body: Incoming,
        work: impl FnOnce(Spec) -> F,
    ) -> Outcome<Answer> {
        let sent: Value = serde_json::from_slice(&wire::read(body).await?)
            .map_err(|error| Problem::bad(format!("the body is not JSON, at line {}", error.line())))?;
        let spec = api::parse(sent.get("spec").unwrap_or(&json!({})))
            .map_err(|error| Problem::bad(format!("spec: {error}")))?;
        let _turn = self.sweeps.acquire().await;
        let status = work(spec).await?;
        let metadata = json!({"name": sent["metadata"]["name"].as_str().unwrap_or(""), "namespace": asked.namespace});
        let kind = &asked.resource.kind.kind;
        let object = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "status": status});
        Ok(wire::json(StatusCode::CREATED, &object))
    }

    fn stopped(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut stopping = self.stopping.clone();
        async move { drop(stopping.wait_for(|stop| *stop).await) }
    }
}
