//! Draws up an object's record, and tells of what has changed in it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Reconciler,
    entry::{CLASS_MISSING, Look},
    pass::RETRY,
    situation::Situation,
    triggers::GATHER,
};
use crate::{
    api::{json::Object, *},
    hub::Record,
    plan::HubObject,
};

/// Changes within this time share one write.
pub(super) const COALESCE: Duration = Duration::from_millis(300);
// With these, a record of 1,000 members stays far under etcd's limit.
const MAX_MESSAGES: usize = 50;
const MESSAGE_LENGTH: usize = 512;
const MAX_REQUIRERS: usize = 100;

impl Reconciler {
    /// `None` for an object that needs no record.
    pub(super) fn draw_up(&self, situation: &Situation, object: &HubObject, looks: &[Look]) -> Option<Record> {
        let plan = &situation.plan;
        let mut status = status(situation, looks);
        if plan.policy.is_none() && plan.required_by.is_empty() && status.clusters.is_empty() {
            return None;
        }
        status.resource_generation = object.generation;
        self.note_dependencies(situation, &mut status);
        let (on_delete, on_unselect) = situation.disposal();
        let spec = PropagationSpec {
            resource: RecordedResource { object: object.reference(), uid: object.uid.clone() },
            policy: plan.policy.as_ref().map(|policy| policy.selection.id.reference()),
            required_by: plan.required_by.iter().take(MAX_REQUIRERS).cloned().collect(),
            on_delete,
            on_unselect,
            epoch: situation.snapshot.stamp.epoch.clone(),
        };
        Some(Record { key: object.key.clone(), spec, status })
    }

    fn note_dependencies(&self, situation: &Situation, status: &mut PropagationStatus) {
        let hub = &self.context.hub;
        let manifests = situation.plan.manifests().filter(|_| situation.plan.attaches);
        let missing: BTreeSet<ObjectKey> = situation.snapshot.missing(manifests.flat_map(|manifest| &manifest.needs));
        let unknown =
            |key: &ObjectKey| !hub.is_filled(&key.kind) && hub.served(situation.snapshot.rules, &key.kind).is_some();
        if missing.iter().any(unknown) {
            return self.passes.add(situation.key.clone(), RETRY);
        }
        let lacking = status.clusters.iter().find(|entry| entry.reason.as_deref() == Some(CLASS_MISSING));
        let (reason, message) = match lacking {
            _ if !missing.is_empty() => ("Missing", format!("not on the hub: {}", text::some_of(&missing))),
            Some(entry) => (CLASS_MISSING, describe(entry)),
            None => ("Met", String::new()),
        };
        status.conditions.set("DependenciesMet", message.is_empty(), reason, &message);
    }

    /// Makes `record` the object's record, to be written soon.
    pub(super) fn draft(&self, key: &ObjectKey, before: Option<&Record>, record: Option<Record>) {
        let records = &self.context.hub.records;
        if before != record.as_ref() {
            // Its users' conditions speak of it.
            let unmet = |record: &Record| {
                record
                    .status
                    .conditions
                    .iter()
                    .find(|each| each.r#type == "DependenciesMet")
                    .map(|each| each.message.clone())
            };
            if before.map(unmet) != record.as_ref().map(unmet) {
                let users = before.into_iter().chain(&record).flat_map(|record| &record.spec.required_by);
                users.for_each(|user| self.passes.add(user.key(key.namespace()), GATHER));
            }
            records.draft(key, record.map(Arc::new));
        }
        if records.has_draft(key) {
            self.flushes.add_for(self.passes.cause(key), [key.clone()], self.stretched(COALESCE));
        }
    }

    pub(super) async fn flush(&self, key: ObjectKey) -> Option<Duration> {
        let error = self.context.hub.records.flush(&key).await.err()?;
        // The draft stays, as the evidence for the deletions that follow.
        let namespace_is_going =
            error.details()["kind"] == "namespaces" || error.details().at("/causes/0/reason") == "NamespaceTerminating";
        if !namespace_is_going && !error.is(409) && !error.is(404) {
            tracing::warn!(object = %key, %error, "cannot write the record");
        }
        (!namespace_is_going).then_some(RETRY * 2)
    }

    /// One Event for members that have got into trouble, and one for those that are out of it.
    pub(super) fn announce(&self, object: &HubObject, before: Option<&Record>, record: &Record) {
        let troubled = |state: CopyState| state.is_refusal() || state == CopyState::Drifted;
        let was = |entry: &CopyStatus| before.and_then(|before| before.status.on(&entry.name)).map(|entry| entry.state);
        let entries = &record.status.clusters;
        let worse: Vec<_> =
            entries.iter().filter(|entry| troubled(entry.state) && was(entry) != Some(entry.state)).collect();
        let better: Vec<_> =
            entries.iter().filter(|entry| !troubled(entry.state) && was(entry).is_some_and(troubled)).collect();
        let emit = |warning, reason: &str, message: String| {
            self.context.events.emit(&object.resource, &object.key, &object.uid, warning, reason, &message)
        };
        if let Some(first) = worse.first() {
            emit(true, &format!("{:?}", first.state), text::some_of(worse.iter().map(|entry| describe(entry))));
        }
        let delivered = better.iter().filter(|entry| matches!(entry.state, CopyState::Synced | CopyState::Pending));
        if delivered.clone().next().is_some() {
            emit(false, "Delivered", format!("now accepted by {}", text::some_of(delivered.map(|entry| &entry.name))));
        }
    }
}

fn describe(entry: &CopyStatus) -> String {
    match &entry.message {
        Some(message) => format!("member {}: {message}", entry.name),
        None => format!("member {} is {:?}", entry.name, entry.state),
    }
}

/// The entries, and the conditions that sum them up.
pub(super) fn status(situation: &Situation, looks: &[Look]) -> PropagationStatus {
    let mut status = situation.record.as_ref().map(|record| record.status.clone()).unwrap_or_default();
    status.clusters = looks.iter().filter_map(|look| look.entry.clone()).collect();
    // Refusals come first, since a busy fleet has more of the other messages.
    let mut messages: Vec<_> = status.clusters.iter_mut().filter(|entry| entry.message.is_some()).collect();
    messages.sort_by_key(|entry| (!entry.state.is_refusal(), entry.state == CopyState::Synced));
    for (rank, entry) in messages.into_iter().enumerate() {
        entry.message =
            entry.message.take().filter(|_| rank < MAX_MESSAGES).map(|message| text::clip(&message, MESSAGE_LENGTH));
    }
    let entries = &status.clusters;
    let behind: Vec<&CopyStatus> = entries.iter().filter(|entry| entry.state != CopyState::Synced).collect();
    status.synced = format!("{}/{}", entries.len() - behind.len(), entries.len());
    let reason =
        behind.iter().map(|entry| entry.state).min_by_key(|state| !state.is_refusal()).unwrap_or(CopyState::Synced);
    let message = behind.iter().map(|entry| describe(entry)).chain(situation.plan.notes.iter().cloned());
    status.conditions.set("Synced", behind.is_empty(), &format!("{reason:?}"), &text::some_of(message));

    let is_well = |entry: &CopyStatus| match entry.state {
        CopyState::Removing => true,
        CopyState::Synced => entry.health.is_none_or(|health| health == Health::Healthy),
        CopyState::Drifted | CopyState::Suspended => entry.health == Some(Health::Healthy),
        _ => false,
    };
    let unwell: Vec<&CopyStatus> = entries.iter().filter(|entry| !is_well(entry)).collect();
    let failed = unwell.iter().any(|entry| entry.health == Some(Health::Failed));
    let reason = if failed {
        Health::Failed
    } else if unwell.is_empty() {
        Health::Healthy
    } else {
        Health::Progressing
    };
    status.conditions.set(
        "Healthy",
        unwell.is_empty(),
        &format!("{reason:?}"),
        &text::some_of(unwell.iter().map(|entry| describe(entry))),
    );
    status
}
