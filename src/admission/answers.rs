//! Asks every member at once, and turns their answers into denials and warnings.

use futures::future::join_all;

use super::{
    Admission, Verdict,
    intent::{Delivery, Intent},
};
use crate::{
    api::{ObjectKey, Unreachable},
    deliver::{Failure, Staged, Target},
    plan::Snapshot,
};

/// One member's answer to a dry run.
pub(super) type Answer = Result<(Target, Staged), Failure>;

impl Admission {
    /// The answers, in the order of the intent's deliveries. There are none unless it consults members. A `lone` write
    /// is only prepared.
    pub(super) async fn dry_runs(
        &self,
        snapshot: Snapshot<'_>,
        intent: &Intent,
        creating: bool,
        dry_run: bool,
        lone: bool,
    ) -> Vec<Answer> {
        let ask = async |delivery: &Delivery| {
            let target = Target::reach(&self.hub, &self.members, &delivery.member).await?;
            let foundations = |key: &ObjectKey| snapshot.foundation(key, &delivery.member);
            let check = async {
                let change = delivery.change(&intent.plan, creating, dry_run, &foundations);
                let staged = async { if lone { target.glance(change).await } else { target.check(change).await } };
                let (staged, lacking) = futures::join!(staged, target.lacking_classes(&delivery.manifest));
                let lacks = |class| {
                    format!("member {} lacks {class}, which {} names", delivery.member, delivery.manifest.key())
                };
                staged.map(|mut staged| {
                    staged.warnings.extend(lacking.into_iter().map(lacks));
                    staged
                })
            };
            let staged = target.in_time(check).await?;
            Ok((target, staged))
        };
        join_all(intent.deliveries.iter().filter(|_| intent.consults()).map(ask)).await
    }

    pub(super) fn judge(&self, verdict: &mut Verdict, intent: &Intent, answers: &[Answer], unreachable: Unreachable) {
        for (Delivery { member, manifest, .. }, answer) in intent.deliveries.iter().zip(answers) {
            let key = manifest.key();
            let failure = match answer {
                Ok((_, staged)) => {
                    verdict.warnings.extend(staged.warnings.iter().cloned());
                    continue;
                }
                Err(failure) => failure,
            };
            // One bad member must not block a rollback, or a certificate's renewal.
            let record = self.hub.records.get(key).filter(|record| record.spec.resource.uid == manifest.origin.uid);
            let was_refusing =
                record.is_some_and(|record| record.status.on(member).is_some_and(|entry| entry.state.is_refusal()));
            let excused = was_refusing || manifest.is_attached();
            match (failure.is_refusal(), unreachable) {
                (true, _) if excused => {
                    verdict.warnings.push(format!("member {member} refuses {key}, and will be asked again: {failure}"))
                }
                (true, _) => verdict.denials.push(format!("member {member} refused {key}: {failure}")),
                (false, Unreachable::Deny) if !manifest.is_attached() => {
                    verdict.denials.push(format!(
                        "member {member} cannot take {key} now, and the policy says `unreachable: Deny`: {failure}"
                    ));
                }
                (false, _) => verdict.warnings.push(deferred(member.as_str(), key, failure)),
            }
        }
    }
}

pub(super) fn deferred(member: &str, key: &ObjectKey, failure: &Failure) -> String {
    let state = if let Failure::Unreachable(_) = failure { "is unreachable" } else { "cannot take it now" };
    format!("member {member} {state}, so {key} goes there in the background: {failure}")
}
