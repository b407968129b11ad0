//! Kubernetes Events, limited for each object and overall. What is over the limit is dropped.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::Event;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    api::{ObjectKey, Resource, text},
    client::{Call, Client},
};

const WINDOW: Duration = Duration::from_secs(60);
const PER_OBJECT: usize = 5;
const OVERALL: usize = 300;

/// Events by their object's uid and by whether they warn, so that routine ones never crowd a warning out.
type Sent = HashMap<(String, bool), usize>;

pub struct Events {
    client: Client,
    /// When the window opened, and what was sent in it.
    window: Mutex<(Instant, Sent)>,
    /// These end with the term of leadership.
    sending: Mutex<tokio::task::JoinSet<()>>,
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self { client, sending: Mutex::default(), window: Mutex::new((Instant::now(), HashMap::new())) }
    }

    fn admit(&self, uid: &str, warning: bool) -> bool {
        let mut window = self.window.lock();
        if window.0.elapsed() > WINDOW {
            *window = (Instant::now(), HashMap::new());
        }
        let (key, sent) = ((uid.to_owned(), warning), &mut window.1);
        let overall: usize = sent.iter().filter(|((_, warned), _)| *warned == warning).map(|(_, count)| count).sum();
        let admitted = overall < OVERALL && sent.get(&key).is_none_or(|count| *count < PER_OBJECT);
        if admitted {
            *sent.entry(key).or_default() += 1;
        }
        admitted
    }

    /// Sends an Event in the background.
    pub fn emit(&self, resource: &Resource, key: &ObjectKey, uid: &str, warning: bool, reason: &str, message: &str) {
        if !self.admit(uid, warning) {
            return;
        }
        let event = json!({
            "metadata": {"generateName": "lockstep-"},
            "involvedObject": {"apiVersion": resource.api_version(), "kind": key.kind.kind, "namespace": key.namespace, "name": key.name, "uid": uid},
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": text::clip(message, 1000),
            "source": {"component": "lockstep"},
            "firstTimestamp": text::now(),
            "lastTimestamp": text::now(),
            "count": 1,
        });
        let call = Call::collection(&Resource::of::<Event>(), key.namespace().or(Some("default"))).create(&event);
        let client = self.client.clone();
        let mut sending = self.sending.lock();
        while sending.try_join_next().is_some() {}
        sending.spawn(async move {
            let _ = client.send(call).await.inspect_err(|error| tracing::debug!(%error, "cannot send an Event"));
        });
    }
}
