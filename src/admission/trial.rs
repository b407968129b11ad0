//! Tries a policy or an override on the objects that are already there, since tools often send the policy last.
//!
//! A dry run may need its Namespace made on a member. So this has a webhook of its own, which fails open and
//! therefore never shows its address.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{Admission, Review, Verdict, intent::Intent, own::Amendment, rights::Rights};
use crate::{
    api::{Unreachable, marks},
    client::{ApiError, Source},
    kinds::parse_requires,
    plan::{HubObject, Plan, Rules, Selection},
};

const MAX_OBJECTS: usize = 100;
const AT_ONCE: usize = 8;
/// Left of the webhook's time, for the verdict to get back.
const MARGIN: Duration = Duration::from_secs(2);

impl Admission {
    pub(super) async fn trial(&self, review: &Review) -> Result<Verdict, ApiError> {
        let deadline = tokio::time::Instant::now() + crate::hub::OWN_TIMEOUT - MARGIN;
        let Some(amendment) = Amendment::read(review) else { return Ok(Verdict::default()) };
        let Some(selection) = amendment.new.as_ref().and_then(|rule| rule.selection()) else {
            return Ok(Verdict::default());
        };
        let before = self.hub.current_rules().await?;
        // The other webhook gives those reasons.
        if self.vet(review, &amendment, &before).await?.is_denied() {
            return Ok(Verdict::default());
        }
        let after = before.with(&amendment.id, amendment.new.clone());
        let objects = self.candidates(selection, &after).await?;
        let overlay = self.overlay(selection.id.namespace.as_deref()).await?;
        let (before, after) = (self.hub.snapshot(&before, &overlay), self.hub.snapshot(&after, &overlay));

        let (mut verdict, mut intents, mut total, mut rights) = (Verdict::default(), Vec::new(), 0, Rights::new());
        for object in objects
            .iter()
            .filter(|object| after.with_namespace(object, |labels| selection.selects(object, labels)).is_some())
        {
            let earlier = Some(before.plan(object)).filter(|plan| plan.frozen.is_none()).unwrap_or_default();
            let intent = Intent::between(&earlier, after.plan(object), false);
            if intent.plan.frozen.is_none() {
                verdict.denials.extend(intent.failures.iter().cloned());
            }
            rights.extend(self.rights_for_requires(object, &earlier, &intent.plan));
            total += usize::from(intent.consults());
            if intent.consults() && intents.len() < MAX_OBJECTS {
                intents.push(intent);
            }
        }
        verdict.denials.extend(self.lacking(&review.user_info, rights).await?);
        if verdict.is_denied() {
            return Ok(verdict);
        }
        let tries: Vec<_> = intents
            .iter()
            .map(async |intent| (intent, self.dry_runs(after, intent, false, review.dry_run, false).await))
            .collect();
        let tried: Vec<_> = stream::iter(tries)
            .buffer_unordered(AT_ONCE)
            .take_until(tokio::time::sleep_until(deadline))
            .collect()
            .await;
        tried.iter().for_each(|(intent, answers)| self.judge(&mut verdict, intent, answers, Unreachable::Warn));
        if tried.len() < total {
            verdict.warnings.insert(
                0,
                format!("{} of the {total} objects that this changes were not checked on members", total - tried.len()),
            );
        }
        Ok(verdict)
    }

    /// Read afresh, because no cache may exist yet for these kinds.
    async fn candidates(&self, selection: &Selection, rules: &Rules) -> Result<Vec<Arc<HubObject>>, ApiError> {
        let mut objects = Vec::new();
        for watched in selection.kinds().into_iter().filter_map(|kind| self.hub.watched(rules, kind)) {
            let keep = |object| {
                objects.extend(
                    Some(self.hub.trim(&watched, object))
                        .filter(|object| !object.deleting && selection.selects(object, None).is_some()),
                )
            };
            self.hub
                .client
                .each(&Source::all(watched.resource.clone()), selection.id.namespace.as_deref(), keep)
                .await?;
        }
        Ok(objects)
    }

    /// An annotation may have been written while no webhook covered its object, so who sets it to work answers for it.
    fn rights_for_requires(&self, object: &HubObject, before: &Plan, after: &Plan) -> Rights {
        let named: BTreeSet<_> =
            parse_requires(&object.requires).flatten().filter(|_| after.attaches && !before.attaches).collect();
        let field = || format!("{} of {}", marks::REQUIRES, object.key);
        named
            .into_iter()
            .map(|(kind, name)| (self.right("get", &kind, object.key.namespace(), Some(name)), field()))
            .collect()
    }
}
