//! The transport of admission: authenticates a review, reads it within limits, and answers in time.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::listen::{Answer, answer, plain};
use crate::{
    admission::{Admission, Review, Verdict},
    hub::{Hub, OWN_TIMEOUT, Webhook},
    metrics::METRICS,
};

/// An object and its old version of 3 MiB each, and the rest.
const MAX_BODY: usize = 7 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// For the verdict to get back before the hub gives up.
const MARGIN: Duration = Duration::from_secs(1);

pub(super) struct Reviews {
    hub: Arc<Hub>,
    admission: Admission,
    /// How long the hub waits for the verdict on a user's object.
    timeout: Duration,
    room: Semaphore,
}

impl Reviews {
    pub fn new(hub: Arc<Hub>, admission: Admission, timeout: Duration, max_reviews: usize) -> Self {
        Self { hub, admission, timeout, room: Semaphore::new(max_reviews) }
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let arrived = Instant::now();
        let (head, body) = request.into_parts();
        let mut steps = head.uri.path().split('/').skip(1);
        let (route, secret, rest) =
            (steps.next().unwrap_or(""), steps.next().unwrap_or(""), steps.next().unwrap_or(""));
        let webhook = Webhook::ALL.into_iter().find(|webhook| webhook.route() == route);
        let Some(webhook) = webhook.filter(|_| self.hub.keys.is_path_secret(route, secret)) else {
            return plain(StatusCode::NOT_FOUND, "not found");
        };
        if head.method != Method::POST {
            return plain(StatusCode::METHOD_NOT_ALLOWED, "a review is sent with POST");
        }
        let review = match read(body, arrived + BODY_TIMEOUT).await {
            Ok(review) => review,
            Err((status, problem)) => return plain(status, &problem),
        };
        let limit = if review.is_of_own_kind() { OWN_TIMEOUT } else { self.timeout };
        let verdict = match (webhook, self.room.try_acquire()) {
            // The API server shows equal warnings once, and both kinds of webhook must be heard.
            (Webhook::Probe, _) => Verdict::warn(format!("{rest} {}", review.uid)),
            (_, Err(_)) => Verdict::undecided(webhook, "the server is overloaded"),
            (_, Ok(_permit)) => timeout_at(arrived + limit - MARGIN, self.admission.answer(webhook, &review))
                .await
                .unwrap_or_else(|_| Verdict::undecided(webhook, "it ran out of time")),
        };
        METRICS.admissions.get_or_create(&[("webhook", webhook.route()), ("verdict", verdict.name())]).inc();
        METRICS
            .admission_seconds
            .get_or_create(&[("webhook", webhook.route())])
            .observe(arrived.elapsed().as_secs_f64());
        tracing::debug!(webhook = route, request = %review, verdict = verdict.name(), took = ?arrived.elapsed(), "review");
        answer(StatusCode::OK, "application/json", verdict.respond(&review.uid).to_string())
    }
}

async fn read(body: Incoming, deadline: Instant) -> Result<Review, (StatusCode, String)> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have at most {} MiB", MAX_BODY >> 20));
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(too_large());
    }
    match timeout_at(deadline, Limited::new(body, MAX_BODY).collect()).await {
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into())),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err((StatusCode::BAD_REQUEST, "the body cannot be read".into())),
        Ok(Ok(body)) => Review::parse(&body.to_bytes()).map_err(|problem| (StatusCode::BAD_REQUEST, problem)),
    }
}
