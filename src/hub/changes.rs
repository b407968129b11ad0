//! Tells, with one small read, whether the cached rules include every change that the hub has stored.
//!
//! Rules change only through a webhook that fails closed, and it notes each change in one ConfigMap before it allows
//! it. A watch delivers a kind's changes in order, so a cache that holds the latest few holds them all. A noted change
//! that the cache lacks is either on its way or was never stored, and a fresh list of that kind settles which.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use super::Hub;
use crate::{
    api::{Resource, SYSTEM_NAMESPACE, json::Object, text},
    client::{ApiError, Call, Source},
    plan::{Rule, RuleId, Rules, SETTLE},
};

const NOTES: &str = "lockstep-changes";
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Note {
    rule: RuleId,
    /// `None` for a deletion.
    digest: Option<String>,
    /// Tells one attempt at a change from the next.
    nonce: u32,
}

#[derive(Default)]
pub(super) struct Changes(Mutex<State>);

#[derive(Default)]
struct State {
    /// The last check, and when it began.
    checked: Option<(Instant, Result<Arc<Rules>, ApiError>)>,
    /// The notes, each with the time of first sight until it can no longer matter.
    seen: HashMap<String, Option<Instant>>,
}

impl Hub {
    /// Notes a change that is about to be stored.
    pub async fn note_change(&self, id: &RuleId, rule: Option<&Rule>) -> Result<(), ApiError> {
        let note = Note { rule: id.clone(), digest: rule.map(|rule| rule.digest.clone()), nonce: fastrand::u32(..) };
        // Sixteen places for each kind keep the ConfigMap small, and concurrent changes mostly apart.
        let place = format!("{:?}-{}", id.kind, &text::short_digest(&format!("{:?}/{}", id.namespace, id.name))[..1]);
        let notes = json!({"metadata": {"name": NOTES}, "data": {place: json!(note).to_string()}});
        let maps = Resource::of::<ConfigMap>();
        let merge = Call::object(&maps, Some(SYSTEM_NAMESPACE), NOTES).merge(&notes).timeout(READ_TIMEOUT);
        if self.client.find(merge.clone()).await?.is_some() {
            return Ok(());
        }
        match self.client.send(Call::collection(&maps, Some(SYSTEM_NAMESPACE)).create(&notes)).await {
            Err(error) if error.is(409) => self.client.send(merge).await.map(drop),
            created => created.map(drop),
        }
    }

    /// Rules that include every change stored before this call. Callers that arrive together share one read.
    pub async fn current_rules(&self) -> Result<Arc<Rules>, ApiError> {
        self.rules_as_of(Instant::now()).await
    }

    /// Rules that include every change stored before `asked`, which has passed.
    pub async fn rules_as_of(&self, asked: Instant) -> Result<Arc<Rules>, ApiError> {
        let mut state = self.changes.0.lock().await;
        if let Some((_, outcome)) = state.checked.as_ref().filter(|(began, _)| *began > asked) {
            return outcome.clone();
        }
        let began = Instant::now();
        let outcome = self.check(&mut state.seen, began).await;
        state.checked = Some((began, outcome.clone()));
        outcome
    }

    async fn check(&self, seen: &mut HashMap<String, Option<Instant>>, began: Instant) -> Result<Arc<Rules>, ApiError> {
        let read = Call::object(&Resource::of::<ConfigMap>(), Some(SYSTEM_NAMESPACE), NOTES).timeout(READ_TIMEOUT);
        let notes = self.client.find(read).await?.unwrap_or_default().strings("/data");
        let cached = self.rules();
        *seen = notes
            .into_values()
            .map(|note| (seen.get(&note).copied().unwrap_or(Some(began)), note))
            .map(|(at, note)| (note, at))
            .collect();
        let mut doubtful = Vec::new();
        for (text, first_seen) in seen.iter_mut().filter(|(_, first_seen)| first_seen.is_some()) {
            let Ok(note) = serde_json::from_str::<Note>(text) else { continue };
            let old = first_seen.is_some_and(|first_seen| began - first_seen > SETTLE);
            if cached.get(&note.rule).map(|rule| &rule.digest) != note.digest.as_ref() {
                doubtful.push((note.rule.kind, old.then_some(first_seen)));
            }
        }
        let mut rules = cached;
        for kind in doubtful.iter().map(|(kind, _)| *kind).collect::<BTreeSet<_>>() {
            let listed = self.client.list(&Source::all(kind.resource())).await?;
            let fresh: Vec<Arc<Rule>> = listed.iter().map(|object| Arc::new(Rule::read(kind, object))).collect();
            let agrees = fresh.len() == rules.all().filter(|rule| rule.id.kind == kind).count()
                && fresh.iter().all(|rule| rules.get(&rule.id).is_some_and(|cached| cached.digest == rule.digest));
            if agrees {
                let settled = doubtful.iter_mut().filter(|(of, _)| *of == kind).filter_map(|(_, old)| old.take());
                settled.for_each(|first_seen| *first_seen = None);
            } else {
                rules = Arc::new(Rules::new(rules.all().filter(|rule| rule.id.kind != kind).cloned().chain(fresh)));
            }
        }
        Ok(rules)
    }
}
