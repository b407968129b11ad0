//! Keeps the waits that an API server asks for with 429 and `Retry-After`.
//!
//! A wait holds for all requests like the one that was answered so. It does not hold for the whole
//! server, because one user's priority level, one webhook or one watch cache may be its only cause.

use std::{collections::HashMap, time::Duration};

use http::{HeaderMap, HeaderValue, StatusCode, header::RETRY_AFTER, request::Parts};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::ApiError;

const MAX_PAUSE: Duration = Duration::from_secs(60);

/// What requests have in common that share a wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct RequestClass {
    impersonated: Option<HeaderValue>,
    /// The path, with `*` for the object's name and without its namespace.
    path: String,
    is_watch: bool,
}

impl RequestClass {
    fn of(request: &Parts) -> Self {
        let mut steps = Vec::from_iter(request.uri.path().split('/').skip(1));
        // The resource follows `api/VERSION` or `apis/GROUP/VERSION`.
        let resource = if steps.first() == Some(&"api") { 2 } else { 3 };
        if steps.get(resource) == Some(&"namespaces") && steps.len() > resource + 2 {
            steps.drain(resource..resource + 2);
        }
        if let Some(name) = steps.get_mut(resource + 1) {
            *name = "*";
        }
        let mut query = request.uri.query().unwrap_or_default().split('&');
        Self {
            impersonated: request.headers.get("impersonate-user").cloned(),
            path: steps.join("/"),
            is_watch: query.any(|parameter| parameter == "watch=true"),
        }
    }
}

/// When each wait ends.
#[derive(Default)]
pub struct Pauses(Mutex<HashMap<RequestClass, Instant>>);

impl Pauses {
    /// Waits until the request may be sent. Fails at once if that is after `latest`.
    pub(super) async fn wait(&self, request: &Parts, latest: Instant) -> Result<(), ApiError> {
        while let Some(end) = self.end_for(request) {
            if end > latest {
                return Err(ApiError::Status {
                    code: StatusCode::TOO_MANY_REQUESTS.as_u16(),
                    reason: "TooManyRequests".into(),
                    message: "it has too many requests, and has asked for a pause".into(),
                    details: Box::default(),
                });
            }
            tokio::time::sleep_until(end).await;
        }
        Ok(())
    }

    fn end_for(&self, request: &Parts) -> Option<Instant> {
        let mut pauses = self.0.lock();
        pauses.retain(|_, end| *end > Instant::now());
        if pauses.is_empty() {
            return None;
        }
        pauses.get(&RequestClass::of(request)).copied()
    }

    /// Starts the wait that a response asks for, if any. Returns when that ends.
    pub(super) fn note(
        &self,
        request: &Parts,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Option<Instant> {
        if status != StatusCode::TOO_MANY_REQUESTS {
            return None;
        }
        let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
        let asked = Instant::now() + Duration::from_secs(seconds).min(MAX_PAUSE);
        let mut pauses = self.0.lock();
        let end = pauses.entry(RequestClass::of(request)).or_insert(asked);
        *end = asked.max(*end);
        Some(*end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(uri: &str) -> Parts {
        http::Request::get(uri).body(()).unwrap().into_parts().0
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_holds_for_the_same_resource_and_user_and_for_a_minute_at_most() {
        let (pauses, began) = (Pauses::default(), Instant::now());
        let headers = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from(86_400))]);
        let refused = get("/api/v1/namespaces/a/secrets/one");
        assert_eq!(pauses.note(&refused, StatusCode::OK, &headers), None);
        pauses.note(&refused, StatusCode::TOO_MANY_REQUESTS, &headers);

        let mut of_user = refused.clone();
        of_user
            .headers
            .insert("impersonate-user", HeaderValue::from_static("ann"));
        for other in [
            of_user,
            get("/api/v1/namespaces/a"),
            get("/api/v1/namespaces/a/secrets"),
            get("/api/v1/namespaces/a/configmaps/one"),
            get("/apis/x.test/v1/namespaces/a/secrets/one"),
            get("/version"),
        ] {
            pauses.wait(&other, began).await.unwrap();
        }
        let alike = get("/api/v1/namespaces/b/secrets/two?dryRun=All");
        assert!(pauses.wait(&alike, began).await.unwrap_err().is(429));
        pauses.wait(&alike, began + MAX_PAUSE).await.unwrap();
        assert_eq!(began.elapsed(), MAX_PAUSE);
    }
}
