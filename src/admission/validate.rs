//! The write path: plan, dry runs beside the rehearsal, writes, verdict.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::{join_all, try_join_all};

use super::{
    Admission, Review, Verdict,
    answers::{Answer, deferred},
    intent::{Delivery, Intent},
    request::Request,
};
use crate::{
    api::{CopyState, Mode, ObjectKey, json::Object, marks},
    client::ApiError,
    deliver::Failure,
    plan::{Attachments, HubObject, Overlay, Rules, Snapshot},
};

/// How many rounds of fresh reads may follow a chain of dependencies that the cache lacks.
const READ_ROUNDS: usize = 8;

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
        let (current, mut asked) = futures::join!(self.hub.current_rules(), self.ask(&request, &planned, &overlay));
        let current = match current {
            Err(_) if planned.intent.plan.copies.is_empty() => return Ok(Verdict::default()),
            current => current?,
        };
        if !Arc::ptr_eq(&current, &planned.rules) {
            let first = std::mem::replace(&mut planned, self.plan(&request, current, &overlay));
            if first.intent.asks_like(&planned.intent) {
                asked.2 = self.resolve(&planned, &overlay).await;
            } else {
                asked = self.ask(&request, &planned, &overlay).await;
            }
        }
        let (answers, rehearsal, attachments) = asked;
        let Planned { object, intent, .. } = &planned;
        // The hub may have stopped serving this version too, an instant ago.
        if answers.iter().any(|answer| matches!(answer, Err(Failure::KindNotServed))) {
            self.hub.refresh_catalog().await?;
        }
        if self
            .hub
            .served(&planned.rules, &object.key.kind)
            .is_some_and(|served| served.resource.version != object.resource.version)
        {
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
        let attachments = attachments?;
        verdict.warnings.extend(attachments.iter().flat_map(|attachments| unmet(object, attachments)));
        if !review.dry_run {
            self.recent.note(object, &attachments);
        }
        if intent.plan.mode == Mode::Synchronous {
            let snapshot = self.hub.snapshot(&planned.rules, &overlay);
            let each = intent.deliveries.iter().zip(answers).zip(&attachments);
            let writes = each.map(|((delivery, answer), attachments)| {
                write(snapshot, &planned, delivery, answer, attachments, review.dry_run)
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

    /// Everything that must be known before a write, at once.
    async fn ask(
        &self,
        request: &Request<'_>,
        planned: &Planned,
        overlay: &Overlay<'_>,
    ) -> (Vec<Answer>, Result<(), String>, Result<Vec<Attachments>, ApiError>) {
        let review = request.review;
        futures::join!(
            self.dry_runs(
                self.hub.snapshot(&planned.rules, overlay),
                &planned.intent,
                planned.creating,
                review.dry_run
            ),
            async { if planned.writes(review) { self.rehearse(request).await } else { Ok(()) } },
            self.resolve(planned, overlay),
        )
    }

    /// Each delivery's dependencies. What the cache lacks is read from the hub.
    async fn resolve(&self, planned: &Planned, overlay: &Overlay<'_>) -> Result<Vec<Attachments>, ApiError> {
        let Planned { rules, intent, .. } = planned;
        let mut fresh = Overlay::new(overlay);
        let mut rounds = 0..READ_ROUNDS;
        loop {
            let snapshot = self.hub.snapshot(rules, &fresh);
            let of = |delivery: &Delivery| match intent.plan.attaches && intent.consults() {
                true => snapshot.attachments(&delivery.manifest, &delivery.member),
                false => Attachments::default(),
            };
            let all: Vec<Attachments> = intent.deliveries.iter().map(of).collect();
            let unread = |key: &&ObjectKey| !fresh.is_fresh(key) && self.hub.served(rules, &key.kind).is_some();
            let unread: BTreeSet<ObjectKey> =
                all.iter().flat_map(|each| &each.missing).map(|need| &need.key).filter(unread).cloned().collect();
            if unread.is_empty() || rounds.next().is_none() {
                return Ok(all);
            }
            let found = try_join_all(unread.iter().map(|key| self.hub.read(rules, key))).await?;
            unread.into_iter().zip(found).for_each(|(key, object)| fresh.put(key, object));
        }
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

fn unmet(object: &HubObject, attachments: &Attachments) -> Vec<String> {
    let missing = attachments.missing.iter().filter(|need| !need.optional);
    let missing = missing.map(|need| {
        format!("{} needs {}, which is not on the hub; it is attached when it appears", object.key, need.key)
    });
    missing.chain(attachments.failures.iter().cloned()).collect()
}

/// Dependencies first, then the object. Returns warnings. In a dry run, only the dependencies are left to ask about.
async fn write(
    snapshot: Snapshot<'_>,
    planned: &Planned,
    delivery: &Delivery,
    answer: Answer,
    attachments: &Attachments,
    dry_run: bool,
) -> Vec<String> {
    let Some((target, staged)) = answer.ok().filter(|(_, staged)| staged.writable) else { return Vec::new() };
    let foundations = |key: &ObjectKey| snapshot.foundation(key, &delivery.member);
    let writes = async {
        let claim = delivery.needs_more_than(&staged.needs);
        let warnings = target.attach(attachments, Some(marks::FOLLOWS_NOTHING), claim, dry_run, &foundations).await;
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
