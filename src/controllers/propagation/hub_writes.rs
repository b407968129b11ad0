//! What a pass writes on the hub for an object that lives: its record, its marks and its summed status.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Reconciler,
    entry::{Access, Look},
    situation::Situation,
};
use crate::{
    api::{CopyState, marks},
    client::{ApiError, Call},
    hub::Record,
    kinds::{Report, status_differs},
    plan::{HubObject, Step, annotations_fit},
};

impl Reconciler {
    pub(super) async fn keep(
        &self,
        situation: &Situation<'_>,
        object: &HubObject,
        stored: Option<Arc<Record>>,
        looks: &[Look],
    ) -> Result<(), ApiError> {
        if let Some(predecessor) = stored.as_ref().filter(|record| record.spec.resource.uid != object.uid) {
            self.bury_predecessor(situation, object, predecessor).await?;
        }
        let record = self.draw_up(situation, object, looks);
        record.iter().for_each(|record| self.announce(object, situation.record.as_deref(), record));
        self.draft(&object.key, stored.as_deref(), record);

        let policy = situation.plan.policy.as_ref().map(|policy| policy.selection.id.name.as_str());
        // The finalizer outlasts the policy for as long as a copy of its own may be left.
        let lingers = |look: &Look| {
            matches!(look.access, Access::Waiting)
                || (look.entry.is_some() && !situation.plan.copies.contains_key(&look.member))
        };
        let finalizer = policy.is_some() || (object.has_finalizer() && looks.iter().any(lingers));
        let fits = |name: &&str| {
            object.marked_policy.is_some() || annotations_fit(&object.content(), marks::POLICY.len() + name.len())
        };
        let policy = policy.filter(fits);
        if (finalizer, policy) != (object.has_finalizer(), object.marked_policy.as_deref()) {
            return self.mark(object, finalizer, policy).await;
        }
        self.sum_status(situation, object, looks).await
    }

    pub(super) async fn mark(&self, object: &HubObject, finalizer: bool, policy: Option<&str>) -> Result<(), ApiError> {
        let finalizers = marks::finalizers(object.finalizers.iter().map(String::as_str), finalizer);
        let metadata = json!({"resourceVersion": object.resource_version, "finalizers": finalizers, "annotations": {marks::POLICY: policy}});
        self.patch(object, itself(object), &json!({"metadata": metadata})).await
    }

    async fn sum_status(&self, situation: &Situation<'_>, object: &HubObject, looks: &[Look]) -> Result<(), ApiError> {
        let hub = &self.context.hub;
        let counted: Vec<&Look> =
            looks.iter().filter(|look| situation.plan.copies.contains_key(&look.member)).collect();
        let writable = hub.served(situation.snapshot.rules, &object.key.kind).is_some_and(|served| served.has_status);
        let concerned = situation.plan.policy.is_some() || !counted.is_empty();
        if !writable || !concerned || counted.iter().any(|look| matches!(look.access, Access::Waiting)) {
            return Ok(());
        }
        let Some(current) = object.with_status() else { return Ok(()) };
        let copies = counted
            .iter()
            .filter_map(|look| Some((&look.member, look.copy.as_ref().filter(|copy| copy.origin.uid == object.uid)?)));
        let reports: Vec<Report> = copies
            .filter_map(|(member, copy)| Some(Report { member, object: copy.status()?, assessment: &copy.assessment }))
            .collect();
        let is_current = |look: &&Look| {
            let planned = situation.plan.manifest(&look.member).map(|manifest| &manifest.hash);
            let in_force = look.entry.as_ref().is_some_and(|entry| entry.state != CopyState::Pending);
            look.step == Step::Finished
                || look
                    .copy
                    .as_ref()
                    .is_some_and(|copy| Some(&copy.hash) == planned && (in_force || look.step == Step::Inspect))
        };
        let mut patch =
            object.knowledge.summed_status(&object.key.kind, &current, &reports, counted.iter().all(is_current));
        if !status_differs(&current, &patch) {
            return Ok(());
        }
        patch["metadata"] = json!({"resourceVersion": object.resource_version});
        self.patch(object, itself(object).segment("status"), &patch).await
    }

    async fn patch(&self, object: &HubObject, call: Call, patch: &Value) -> Result<(), ApiError> {
        match self.context.hub.client.find(call.merge(patch)).await {
            // Another webhook's denial may quote the Secret.
            Err(ApiError::Status { code, reason, details, .. }) if object.key.kind.is("", "Secret") => {
                Err(ApiError::Status { message: format!("HTTP {code} {reason}"), code, reason, details })
            }
            answer => answer.map(drop),
        }
    }
}

fn itself(object: &HubObject) -> Call {
    Call::object(&object.resource, object.key.namespace(), &object.key.name)
}
