//! The transport of admission: authenticates a review, finds room for it, and answers in time.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::{
    body::{self, Arrival, Skipped},
    listen::{Answer, answer, plain},
    review_clients::ReviewClients,
};
use crate::{
    admission::{Admission, Review, Verdict},
    hub::{Hub, OWN_TIMEOUT, Webhook},
    metrics::METRICS,
};

/// The bytes of the reviews in one [`Room`], together.
const MEMORY: usize = 32 << 20;
/// For the verdict to get back before the hub gives up.
const MARGIN: Duration = Duration::from_secs(1);
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Reviews {
    hub: Arc<Hub>,
    admission: Admission,
    clients: Option<Arc<ReviewClients>>,
    refusal_logged: Mutex<Option<Instant>>,
    /// How long the hub waits for the verdict on a user's object.
    timeout: Duration,
    /// The webhooks that fail open and those that fail closed cannot crowd each other out.
    open: Room,
    closed: Room,
}

struct Room {
    turns: Semaphore,
    memory: Semaphore,
}

impl Reviews {
    pub fn new(
        hub: Arc<Hub>,
        admission: Admission,
        clients: Option<Arc<ReviewClients>>,
        timeout: Duration,
        max_reviews: usize,
    ) -> Self {
        let [open, closed] =
            [(); 2].map(|()| Room { turns: Semaphore::new(max_reviews), memory: Semaphore::new(MEMORY) });
        Self { hub, admission, clients, refusal_logged: Mutex::default(), timeout, open, closed }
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
        if let Some(Err(why)) = self.clients.as_ref().map(|clients| clients.admit(head.extensions.get())) {
            return self.refuse(&why);
        }
        if head.method != Method::POST {
            return plain(StatusCode::METHOD_NOT_ALLOWED, "a review is sent with POST");
        }
        let room = if webhook.fails_closed() { &self.closed } else { &self.open };
        let (uid, verdict) = match body::read(body, &room.memory).await {
            Arrival::Bad(status, problem) => return plain(status, &problem),
            Arrival::Unread { uid, why: why @ Skipped::TooDeep } if webhook == Webhook::Validate => {
                (uid, Verdict::warn(format!("Lockstep cannot propagate this object: {why}")))
            }
            Arrival::Unread { uid, why } => (uid, Verdict::undecided(webhook, &why.to_string())),
            // The API server shows equal warnings once, and both kinds of webhook must be heard.
            Arrival::Whole(review, _) if webhook == Webhook::Probe => {
                (review.uid.clone(), Verdict::warn(format!("{rest} {}", review.uid)))
            }
            Arrival::Whole(review, _memory) => {
                let verdict = self.judge(webhook, &review, room, arrived).await;
                tracing::debug!(webhook = route, request = %review, verdict = verdict.name(), took = ?arrived.elapsed(), over = ?head.version, "review");
                (review.uid, verdict)
            }
        };
        METRICS.admissions.get_or_create(&[("webhook", webhook.route()), ("verdict", verdict.name())]).inc();
        METRICS
            .admission_seconds
            .get_or_create(&[("webhook", webhook.route())])
            .observe(arrived.elapsed().as_secs_f64());
        answer(StatusCode::OK, "application/json", verdict.respond(&uid).to_string())
    }

    async fn judge(&self, webhook: Webhook, review: &Review, room: &Room, arrived: Instant) -> Verdict {
        let work = async {
            // What would be denied for lack of room waits for it instead.
            let turn =
                if webhook.fails_closed() { room.turns.acquire().await.ok() } else { room.turns.try_acquire().ok() };
            match turn {
                Some(_turn) => self.admission.answer(webhook, review).await,
                None => self.admission.give_up(webhook, review, &Skipped::NoRoom.to_string()),
            }
        };
        let limit = if review.is_of_own_kind() { OWN_TIMEOUT } else { self.timeout };
        let verdict = timeout_at(arrived + limit - MARGIN, work).await;
        verdict.unwrap_or_else(|_| self.admission.give_up(webhook, review, "it ran out of time"))
    }

    /// The hub goes on without a word when it is refused, so the log must tell.
    fn refuse(&self, why: &str) -> Answer {
        let mut logged = self.refusal_logged.lock();
        if logged.is_none_or(|time| time.elapsed() > REFUSAL_LOG_INTERVAL) {
            *logged = Some(Instant::now());
            tracing::warn!(why, "refused a review that has the right secret: see --review-client-ca");
        }
        plain(StatusCode::UNAUTHORIZED, why)
    }
}
