//! What the loops that follow credentials have in common, and the loop for the shared keys.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use tokio::sync::watch;

use super::authority;
use crate::{
    api::{Resource, SYSTEM_NAMESPACE, json::Object},
    client::{Cache, Client, Source},
    hub::{Hub, KEYS_SECRET, Presence},
};

/// How often mounted files are read.
pub(super) const FILE_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const RETRY: Duration = Duration::from_secs(2);
const KEYS_INTERVAL: Duration = Duration::from_secs(60);

/// Says when to read the server's Secrets again. It holds none of their data, so it cannot hand out stale keys.
#[derive(Clone)]
pub(super) struct SecretWatch {
    changes: watch::Receiver<()>,
    _versions: Arc<Cache<String>>,
}

impl SecretWatch {
    pub fn start(client: &Client) -> Self {
        let (tell, changes) = watch::channel(());
        let source = Source::all(Resource::of::<Secret>()).within(Some(SYSTEM_NAMESPACE)).metadata_only();
        let version = |secret: Value| {
            [authority::SECRET, KEYS_SECRET].contains(&secret.name()).then(|| secret.resource_version().to_owned())
        };
        Self {
            changes,
            _versions: Cache::simple(client.clone(), source, version, move || tell.send_replace(())).into(),
        }
    }

    /// Waits for a change, for `at_most`.
    pub async fn changed(&mut self, at_most: Duration) {
        let _ = tokio::time::timeout(at_most, self.changes.changed()).await;
    }
}

/// Logs a problem when it appears or changes, and not at each retry.
pub(super) struct Complaint {
    effect: &'static str,
    last: Option<String>,
}

impl Complaint {
    pub fn new(effect: &'static str) -> Self {
        Self { effect, last: None }
    }

    /// Returns whether all is well.
    pub fn note(&mut self, outcome: anyhow::Result<()>) -> bool {
        let problem = outcome.err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.last) {
            tracing::warn!(problem, "{}", self.effect);
        }
        self.last = problem;
        self.last.is_none()
    }
}

/// Reads the keys again, and tells the leader which review secrets this replica accepts.
pub(super) async fn refresh_keys(hub: &Hub, presence: &Presence) -> anyhow::Result<()> {
    hub.keys.refresh().await?;
    presence.change(|holds| holds.review_secrets = hub.keys.accepted());
    Ok(presence.announce().await?)
}

pub(super) async fn follow_keys(hub: &Hub, presence: &Presence, mut secrets: SecretWatch) {
    let mut complaint = Complaint::new("cannot follow the review secret");
    loop {
        let well = complaint.note(refresh_keys(hub, presence).await);
        secrets.changed(if well { KEYS_INTERVAL } else { RETRY }).await;
    }
}
