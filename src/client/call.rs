//! One request and its answer.

use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{ApiError, Client, Lane};
use crate::api::{FIELD_MANAGER, Resource, text};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const USER_AGENT: &str = concat!("lockstep/", env!("CARGO_PKG_VERSION"));
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn encode(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

/// A request under construction: an address, then a verb. Without a verb it is a GET.
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    method: Method,
    path: String,
    query: String,
    headers: HeaderMap,
    body: Bytes,
    timeout: Duration,
    /// Why this cannot be sent.
    fault: Option<String>,
}

impl Call {
    /// A fixed path, such as `/version`.
    pub fn path(path: &'static str) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            query: String::new(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            timeout: DEFAULT_TIMEOUT,
            fault: None,
        }
    }

    /// The discovery document of a resource's group and version.
    pub fn group_version(resource: &Resource) -> Self {
        match &*resource.kind.group {
            "" => Self::path("/api"),
            group => Self::path("/apis").segment(group),
        }
        .segment(&resource.version)
    }

    pub fn collection(resource: &Resource, namespace: Option<&str>) -> Self {
        match namespace.filter(|_| resource.namespaced) {
            Some(namespace) => Self::group_version(resource).segment("namespaces").segment(namespace),
            None => Self::group_version(resource),
        }
        .segment(&resource.plural)
    }

    pub fn object(resource: &Resource, namespace: Option<&str>, name: &str) -> Self {
        Self::collection(resource, namespace).segment(name)
    }

    /// Adds one step to the path, such as a subresource. Text that would be more or less than one step is refused.
    pub fn segment(mut self, segment: &str) -> Self {
        if !text::is_path_segment(segment) {
            self.fault = Some(format!("{segment:?} is not a valid name"));
        }
        self.path.push('/');
        self.path.extend(encode(segment));
        self
    }

    pub fn query(mut self, key: &str, value: &str) -> Self {
        let separator = if self.query.is_empty() { "?" } else { "&" };
        self.query.extend([separator, key, "="].into_iter().chain(encode(value)));
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        // HTTP drops white space around a value, which would turn one user's name into another's.
        match (HeaderName::try_from(name), HeaderValue::from_bytes(value.as_bytes())) {
            (Ok(name), Ok(header)) if value.trim() == value => drop(self.headers.append(name, header)),
            _ => self.fault = Some(format!("{value:?} cannot be sent in the header {name}")),
        }
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Call this after the verb.
    pub fn dry_run(mut self, dry: bool) -> Self {
        // A delete that has options in its body takes none from the query, and would be real.
        if dry && self.method == Method::DELETE {
            let mut options: Value = serde_json::from_slice(&self.body).unwrap_or_default();
            options["dryRun"] = json!(["All"]);
            self.body = options.to_string().into();
        }
        if dry { self.query("dryRun", "All") } else { self }
    }

    fn write(mut self, method: Method, content_type: &str, body: &impl Serialize) -> Self {
        self.method = method;
        match serde_json::to_vec(body) {
            Ok(body) => self.body = body.into(),
            Err(error) => self.fault = Some(error.to_string()),
        }
        self.header("content-type", content_type).query("fieldManager", FIELD_MANAGER)
    }

    pub fn create(self, object: &impl Serialize) -> Self {
        self.write(Method::POST, "application/json", object)
    }

    pub fn replace(self, object: &impl Serialize) -> Self {
        self.write(Method::PUT, "application/json", object)
    }

    /// Forced server-side apply.
    pub fn apply(self, object: &impl Serialize) -> Self {
        // An apply fails on unknown fields anyway. Validation would only parse the body again, for duplicate keys.
        let call = self.write(Method::PATCH, "application/apply-patch+yaml", object);
        call.query("force", "true").query("fieldValidation", "Ignore")
    }

    pub fn merge(self, patch: &impl Serialize) -> Self {
        self.write(Method::PATCH, "application/merge-patch+json", patch)
    }

    /// Deletes the object and, in the background, what it owns. `preconditions` may hold `uid` and `resourceVersion`.
    pub fn delete(self, preconditions: Value) -> Self {
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        self.write(Method::DELETE, "application/json", &options)
    }

    /// Deletes a Pod with no grace period, as its kubelet does once the containers have stopped.
    pub fn delete_now(self, uid: &str) -> Self {
        self.write(Method::DELETE, "application/json", &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}))
    }

    pub(super) fn build(self) -> Result<Request<Body>, ApiError> {
        if let Some(fault) = self.fault {
            return Err(ApiError::bad_request(fault));
        }
        let request = Request::builder().method(self.method).uri(self.path + &self.query).body(self.body.into());
        let mut request = request.map_err(|error| ApiError::bad_request(error.to_string()))?;
        *request.headers_mut() = self.headers;
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        request.headers_mut().entry(header::ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        Ok(request)
    }
}

/// A successful answer.
#[derive(Debug)]
pub struct Reply {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        // The parser's own message can quote a value, which may be a Secret's.
        serde_json::from_slice(&self.body)
            .map_err(|error| ApiError::Transport(format!("the answer cannot be read at byte {}", error.column())))
    }
}

impl Client {
    pub fn send(&self, call: Call) -> BoxFuture<'_, Result<Reply, ApiError>> {
        let (timeout, request) = (call.timeout, call.build());
        let exchange = async {
            let (head, body) = self.raw(request?, Lane::Request).await?.into_parts();
            let body = body.collect().await.map_err(|error| ApiError::transport(&error))?.to_bytes();
            if !head.status.is_success() {
                return Err(ApiError::from_answer(head.status.as_u16(), &body));
            }
            Ok(Reply { body, warnings: head.headers.get_all(header::WARNING).iter().filter_map(warning).collect() })
        };
        // Every caller's future would otherwise hold room for all of this, and be copied with it.
        Box::pin(
            async move { tokio::time::timeout(timeout, exchange).await.unwrap_or(Err(ApiError::Timeout(timeout))) },
        )
    }

    pub async fn json(&self, call: Call) -> Result<Value, ApiError> {
        self.send(call).await?.json()
    }

    /// Like [`Client::json`], but an absent object is no error.
    pub async fn find(&self, call: Call) -> Result<Option<Value>, ApiError> {
        match self.json(call).await {
            Err(error) if error.is_absent() => Ok(None),
            found => found.map(Some),
        }
    }
}

/// The text of a header such as `299 - "some \"quoted\" text"`.
fn warning(header: &HeaderValue) -> Option<String> {
    let header = String::from_utf8_lossy(header.as_bytes());
    serde_json::from_str(&header[header.find('"')?..]).ok()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::rbac::v1::Role;

    use super::*;

    #[test]
    fn a_name_stays_one_step_of_the_path() {
        let uri = |name| Call::object(&Resource::of::<Role>(), Some("n"), name).build().map(|r| r.uri().to_string());
        assert_eq!(uri("a:b?c#").unwrap(), "/apis/rbac.authorization.k8s.io/v1/namespaces/n/roles/a%3Ab%3Fc%23");
        assert!(["", "..", "a/b", "a%2Fb"].into_iter().all(|name| uri(name).is_err()));
    }

    #[test]
    fn a_dry_delete_says_so_in_its_body() {
        let options: Value =
            serde_json::from_slice(&Call::path("/").delete(json!({"uid": "u"})).dry_run(true).body).unwrap();
        assert_eq!((&options["dryRun"], &options["preconditions"]), (&json!(["All"]), &json!({"uid": "u"})));
    }

    #[test]
    fn a_warning_header_is_unquoted() {
        assert_eq!(warning(&HeaderValue::from_static(r#"299 - "a \"b\"""#)).unwrap(), r#"a "b""#);
    }
}
