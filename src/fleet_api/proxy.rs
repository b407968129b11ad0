//! `clusters/proxy`: a member's own API, as the caller.

use std::sync::Arc;

use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tower::BoxError;

use super::{Answer, FleetApi, Outcome, Problem, wire};
use crate::{
    api::{
        MemberName,
        fleet::{ALL, Family},
        text,
    },
    client::{Access, Lane, User},
    member::Contact,
};

/// Nothing else of the caller's is passed on, so neither is a credential nor an identity.
const PASSED: [&str; 14] = [
    "accept",
    "accept-encoding",
    "content-encoding",
    "content-type",
    "if-modified-since",
    "if-none-match",
    "kubectl-command",
    "origin",
    "range",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-version",
    "user-agent",
    "x-stream-protocol-version",
];
/// A browser sends its token as a WebSocket protocol that starts with this.
const BEARER_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

pub(super) fn right(verb: &str, member: &str) -> Access {
    Access {
        subresource: Some("proxy".into()),
        ..Access::to(verb, &Family::Cluster.resource(false), None, Some(member))
    }
}

impl FleetApi {
    pub(super) async fn proxy(
        &self,
        user: &User,
        member: &str,
        path: &str,
        mut head: Parts,
        body: Incoming,
    ) -> Outcome<Answer> {
        let verb = match head.method {
            Method::GET | Method::HEAD => "get",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the proxy does not pass this method on")),
        };
        self.require(user, right(verb, member)).await?;
        check_path(path)?;
        if member == ALL {
            return self.across(user, path, &head).await;
        }
        let contact = self.impersonator(member).await?;
        let mut headers = passed(&head.headers);
        headers.extend(user.impersonation()?);
        if let Some(agent) = head.headers.get(header::USER_AGENT) {
            headers.insert(header::USER_AGENT, agent.clone());
        }
        let lane = if headers.contains_key(header::UPGRADE) { Lane::Upgrade } else { Lane::Stream };
        let mut request = onward(path, head.uri.query().unwrap_or(""), headers, wire::read(body).await?.into())?;
        *request.method_mut() = head.method.clone();
        let mut response = send(&contact, member, request, lane).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some(caller) = head.extensions.remove::<OnUpgrade>()
        {
            let member = hyper::upgrade::on(&mut response);
            tokio::spawn(async move {
                let (caller, member) = futures::try_join!(caller, member).ok()?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(member)).await.ok()
            });
        }
        Ok(self.relay(response))
    }

    /// A member's connection, for requests in the caller's name.
    pub(super) async fn impersonator(&self, name: &str) -> Outcome<Arc<Contact>> {
        // That right is cluster-wide, and would undo the limit.
        if self
            .hub
            .rules()
            .members
            .get(&MemberName::from(name))
            .is_some_and(|info| !info.spec.only_namespaces.is_empty())
        {
            let why = "joined with --only-namespace, so Lockstep may not act as you there: use its own kubeconfig";
            return Err(Problem::new(StatusCode::FORBIDDEN, format!("member {name} {why}")));
        }
        self.contact(name).await
    }

    pub(super) async fn contact(&self, name: &str) -> Outcome<Arc<Contact>> {
        let member = self.members.get(&name.into()).ok_or_else(|| Problem::not_found(format!("member {name:?}")))?;
        member.contact().await.map_err(|why| unreachable(name, why))
    }

    /// Passes a member's answer on while it arrives.
    pub(super) fn relay(&self, mut response: Response<Incoming>) -> Answer {
        let (status, mut headers) = (response.status(), std::mem::take(response.headers_mut()));
        let own = [header::TRANSFER_ENCODING, header::SET_COOKIE].into_iter();
        for name in own.chain((status != StatusCode::SWITCHING_PROTOCOLS).then_some(header::CONNECTION)) {
            headers.remove(name);
        }
        // The whole response is kept, because its extensions hold its place on the connection.
        let frames = stream::unfold(response, async |mut response: Response<Incoming>| {
            Some((response.body_mut().frame().await?.map_err(BoxError::from), response))
        });
        let mut answer = Response::new(StreamBody::new(frames.take_until(self.stopped())).boxed_unsync());
        (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
        answer
    }
}

pub(super) fn unreachable(member: &str, why: impl std::fmt::Display) -> Problem {
    Problem::unavailable(format!("member {member} is unreachable: {why}"))
}

pub(super) fn onward(path: &str, query: &str, headers: HeaderMap, body: Body) -> Outcome<Request<Body>> {
    let target = if query.is_empty() { path.into() } else { format!("{path}?{query}") };
    let mut request = Request::get(target).body(body).map_err(|error| Problem::bad(error.to_string()))?;
    *request.headers_mut() = headers;
    Ok(request)
}

pub(super) async fn send(
    contact: &Contact,
    name: &str,
    request: Request<Body>,
    lane: Lane,
) -> Outcome<Response<Incoming>> {
    let response = contact.client.raw(request, lane).await.map_err(|error| unreachable(name, error))?;
    match response.status() {
        StatusCode::UNAUTHORIZED => Err(unreachable(name, "it does not accept Lockstep's credential")),
        _ => Ok(response),
    }
}

/// A member's address may have a path of its own, as behind a gateway, and no request may climb out of it.
pub(super) fn check_path(path: &str) -> Outcome<()> {
    let confined = text::confined_path(path).map(drop);
    confined.ok_or_else(|| Problem::bad(format!("the path {path:?} would leave the member's API")))
}

fn passed(theirs: &HeaderMap) -> HeaderMap {
    let kept = theirs.iter().filter(|(name, _)| PASSED.contains(&name.as_str()));
    let mut headers: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    if let Some(protocol) = theirs.get(header::UPGRADE) {
        headers.insert(header::UPGRADE, protocol.clone());
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
    let offered = theirs.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
    let offered = offered.flat_map(|list| list.split(',')).map(str::trim);
    let offered = offered.filter(|name| !name.starts_with(BEARER_PROTOCOL)).collect::<Vec<_>>().join(", ");
    if let Some(offered) = HeaderValue::from_str(&offered).ok().filter(|offered| !offered.is_empty()) {
        headers.insert(header::SEC_WEBSOCKET_PROTOCOL, offered);
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_climbs_out_of_the_members_api() {
        assert!(["/", "/api/v1/pods", "/apis/a.b/v1/roles/x%3A..y"].into_iter().all(|path| check_path(path).is_ok()));
        for path in ["/..", "/a/../b", "/%2e%2E/b", "/a%2f..%2fb", "/%252e%252e/", "/..;/b", "/a\\..", "//b", "/a%0d"] {
            assert!(check_path(path).is_err(), "{path}");
        }
    }

    #[test]
    fn no_credential_or_identity_of_the_caller_is_passed_on() {
        let protocols = format!("{BEARER_PROTOCOL}abc, v5.channel.k8s.io");
        let mut request = Request::builder().header("accept", "a/b").header("sec-websocket-protocol", protocols);
        for name in ["authorization", "cookie", "impersonate-user", "impersonate-group", "x-remote-user", "host"] {
            request = request.header(name, "x");
        }
        let headers = passed(request.headers_ref().unwrap());
        let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
        assert_eq!(headers, [("accept", "a/b"), ("sec-websocket-protocol", "v5.channel.k8s.io")]);
    }
}
