//! The write path: plan, dry runs beside the rehearsal, writes, verdict.

use std::sync::Arc;

use futures::future::join_all;

use super::{
    Admission, Review, Verdict,
    answers::{Answer, deferred},
    intent::{Delivery, Intent},
    request::Request,
    supplies::Supplies,
};
use crate::{
    api::{CopyState, Mode, ObjectKey, json::Object, marks},
    client::ApiError,
    deliver::Failure,
    plan::{HubObject, Overlay, Rules, Snapshot},
};

/// A request, planned under one set of rules.
struct Planned {
    rules: Arc<Rules>,
    object: HubObject,
    creating: bool,
    intent: Intent,
}

impl Planned {
    fn writes(&self, review: &Review) -> bool {
        self.intent.consults() && self.intent.plan.mode == Mode::Synchronous && !review.dry_run
    }

    fn writes_alone(&self, review: &Review) -> bool {
        self.writes(review) && self.intent.is_lone()
    }
}

/// What must be known before a write.
struct Asked {
    answers: Vec<Answer>,
    rehearsal: Result<(), String>,
    supplies: Result<Vec<Supplies>, ApiError>,
}

impl Admission {
    pub(super) async fn validate(&self, review: &Review) -> Result<Verdict, ApiError> {
        if review.object.is_deleting() {
            return Ok(Verdict::default());
        }
        let Some(request) = self.request(review).await? else { return Ok(Verdict::default()) };
        let denials = self.check_marks(review, &request.resource).await?;
        if !denials.is_empty() {
            return Ok(Verdict::deny(denials));
        }
        let mut overlay = self.overlay(review.object.namespace()).await?;
        self.read_recent_users(
            &ObjectKey::new(request.resource.kind.clone(), review.object.namespace(), review.object.name()),
            &mut overlay,
        )
        .await?;

        // The cached rules are almost always current, so work starts from them while that is being checked.
        let mut planned = self.plan(&request, self.hub.rules(), &overlay);
        let (current, mut asked) =
            futures::join!(self.hub.rules_as_of(review.arrived), self.ask(&request, &planned, &overlay));
        let current = match current {
            Err(_) if planned.intent.plan.copies.is_empty() => return Ok(Verdict::default()),
            current => current?,
        };
        if !Arc::ptr_eq(&current, &planned.rules) {
            let first = std::mem::replace(&mut planned, self.plan(&request, current, &overlay));
            if first.intent.asks_like(&planned.intent) {
                asked.supplies = self.supplies(&planned.rules, &planned.intent, &overlay).await;
            } else {
                asked = self.ask(&request, &planned, &overlay).await;
            }
        }
        if planned.writes_alone(review) {
            self.settle_lone(&planned, &overlay, &mut asked).await;
        }
        let Asked { answers, rehearsal, supplies } = asked;
        let Planned { object, intent, .. } = &planned;
        // The hub may have stopped serving this version too, an instant ago.
        if answers.iter().any(|answer| matches!(answer, Err(Failure::KindNotServed))) {
            self.hub.refresh_catalog().await?;
        }
        if !self.is_current_version(&planned) {
            let concerned = !intent.deliveries.is_empty();
            return if concerned {
                Err(ApiError::Transport("the version of its kind is changing".into()))
            } else {
                Ok(Verdict::default())
            };
        }

        let mut verdict = self.preface(&planned);
        self.judge(&mut verdict, intent, &answers, intent.plan.unreachable);
        if verdict.is_denied() {
            verdict.warnings.clear();
            return Ok(verdict);
        }
        if let Err(why) = rehearsal {
            return Ok(Verdict::warn(format!(
                "no member was written, since the hub may refuse {}; what it stores follows in the background: {why}",
                object.key
            )));
        }
        let supplies = supplies?;
        verdict.warnings.extend(supplies.iter().flat_map(|supplies| supplies.unmet(&object.key)));
        if !review.dry_run {
            self.recent.note(object, supplies.iter().map(|supplies| &supplies.attachments));
        }
        if intent.plan.mode == Mode::Synchronous {
            let snapshot = self.hub.snapshot(&planned.rules, &overlay);
            let each = intent.deliveries.iter().zip(answers).zip(supplies);
            let writes = each.map(|((delivery, answer), supplies)| {
                write(snapshot, &planned, delivery, answer, supplies, review.dry_run)
            });
            verdict.warnings.extend(join_all(writes).await.into_iter().flatten());
        }
        Ok(verdict)
    }

    fn plan(&self, request: &Request, rules: Arc<Rules>, overlay: &Overlay) -> Planned {
        let (old, object) = request.objects(&rules);
        let snapshot = self.hub.snapshot(&rules, overlay);
        let before = old.as_ref().map(|old| snapshot.plan(old)).unwrap_or_default();
        let intent =
            Intent::between(&before, snapshot.plan(&object), !old.as_ref().is_some_and(|old| old.plans_like(&object)));
        Planned { creating: old.is_none(), object, intent, rules }
    }

    /// Asks everyone at once.
    async fn ask(&self, request: &Request<'_>, planned: &Planned, overlay: &Overlay<'_>) -> Asked {
        let review = request.review;
        let (Planned { rules, intent, creating, .. }, lone) = (planned, planned.writes_alone(review));
        let (answers, rehearsal, supplies) = futures::join!(
            self.dry_runs(self.hub.snapshot(rules, overlay), intent, *creating, review.dry_run, lone),
            async { if planned.writes(review) { self.rehearse(request).await } else { Ok(()) } },
            self.supplies(rules, intent, overlay),
        );
        Asked { answers, rehearsal, supplies }
    }

    /// Whether the hub serves the object's kind at the version that was planned.
    fn is_current_version(&self, Planned { rules, object, .. }: &Planned) -> bool {
        let served = self.hub.served(rules, &object.key.kind);
        served.is_none_or(|served| served.resource.version == object.resource.version)
    }

    /// Has the only member answer: to the write itself, unless something else could still stop it or goes before it.
    async fn settle_lone(&self, planned: &Planned, overlay: &Overlay<'_>, asked: &mut Asked) {
        let (Some(answer), [delivery]) = (asked.answers.pop(), &planned.intent.deliveries[..]) else { return };
        let claims = answer.as_ref().is_ok_and(|(_, staged)| delivery.needs_more_than(&staged.needs));
        let first = |each: &Supplies| each.shortfall.as_ref().is_ok_and(|shortfall| !shortfall.needs_writes(claims));
        let clear = asked.rehearsal.is_ok()
            && asked.supplies.as_ref().is_ok_and(|supplies| supplies.iter().all(first))
            && self.is_current_version(planned);
        let snapshot = self.hub.snapshot(&planned.rules, overlay);
        let foundations = |key: &ObjectKey| snapshot.foundation(key, &delivery.member);
        let change = delivery.change(&planned.intent.plan, planned.creating, false, &foundations);
        let settled = async {
            let (target, staged) = answer?;
            let staged = match clear {
                true => target.in_time(target.venture(change, staged)).await?,
                false => target.in_time(target.ask_after_all(change, staged)).await?,
            };
            Ok((target, staged))
        };
        asked.answers.push(settled.await);
    }

    /// What can be said without asking a member.
    fn preface(&self, Planned { object, intent, creating, .. }: &Planned) -> Verdict {
        let (plan, key) = (&intent.plan, &object.key);
        let mut verdict = Verdict { warnings: plan.notes.clone(), ..Verdict::default() };
        match plan.frozen {
            Some(why) if !intent.deliveries.is_empty() => {
                verdict.warnings.push(format!("{key} is not delivered: {why}"))
            }
            Some(_) => {}
            None if plan.mode == Mode::Background || plan.policy.is_none() => {
                verdict.warnings.extend(intent.failures.iter().cloned())
            }
            None => verdict.denials.extend(intent.failures.iter().cloned()),
        }
        let record = self.hub.records.get(key).filter(|record| !creating && record.spec.resource.uid == object.uid);
        for entry in record.iter().flat_map(|record| &record.status.clusters) {
            let standing = !matches!(entry.state, CopyState::Synced | CopyState::Removing) && entry.reason.is_some();
            let asked = intent.consults()
                && intent.deliveries.binary_search_by(|delivery| delivery.member.cmp(&entry.name)).is_ok();
            if standing && !asked && plan.frozen.is_none() && plan.copies.contains_key(&entry.name) {
                let why = entry.message.as_ref().or(entry.reason.as_ref()).map_or("", String::as_str);
                verdict.warnings.push(format!("{key} is {:?} on member {}: {why}", entry.state, entry.name));
            }
        }
        verdict
    }
}

/// Dependencies first, then the object. Returns warnings. In a dry run, only the dependencies are left to ask about.
async fn write(
    snapshot: Snapshot<'_>,
    planned: &Planned,
    delivery: &Delivery,
    answer: Answer,
    supplies: Supplies,
    dry_run: bool,
) -> Vec<String> {
    let Some((target, staged)) = answer.ok().filter(|(_, staged)| staged.is_writable()) else { return Vec::new() };
    let foundations = |key: &ObjectKey| snapshot.foundation(key, &delivery.member);
    let writes = async {
        let mut shortfall = supplies.shortfall?;
        if !dry_run && delivery.needs_more_than(&staged.needs) {
            target.claim(&mut shortfall).await;
        }
        let warnings = target.attach(shortfall, Some(marks::FOLLOWS_NOTHING), dry_run, &foundations).await;
        if !dry_run {
            target.commit(delivery.change(&planned.intent.plan, planned.creating, false, &foundations), staged).await?;
        }
        Ok(warnings)
    };
    target
        .in_time(writes)
        .await
        .unwrap_or_else(|failure| vec![deferred(delivery.member.as_str(), &planned.object.key, &failure)])
}
