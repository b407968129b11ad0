//! One object of a preview: the reasons for its plan, and each member's answer.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{AT_ONCE, FleetApi, Outcome, difference};
use crate::{
    api::{
        Disposal, MemberName, ObjectKey,
        fleet::{Action, DryRun, Outlook, Prospect, Reasoned},
    },
    client::{Access, User},
    deliver::{Change, Failure, Target},
    kinds,
    plan::{HubObject, Manifest, MemberInfo, Plan, RuleId, Snapshot},
};

pub(super) struct Case<'a> {
    pub snapshot: Snapshot<'a>,
    pub object: Arc<HubObject>,
    /// The plan for what the hub holds now.
    pub earlier: Plan,
    pub plan: Plan,
    pub creating: bool,
    /// Even members whose manifest does not change are asked.
    pub thorough: bool,
}

impl FleetApi {
    pub(super) async fn outlook(&self, user: &User, case: &Case<'_>) -> Outcome<Outlook> {
        let Case { snapshot, object, plan, .. } = case;
        let prospects: Vec<_> = snapshot.rules.members.values().map(|member| self.prospect(case, member)).collect();
        let mut notes = plan.notes.clone();
        notes.extend(plan.frozen.map(|why| format!("{} is not delivered: {why}", object.key)));
        let missing = snapshot.missing(plan.manifests().filter(|_| plan.attaches).flat_map(|it| &it.needs));
        notes.extend(missing.iter().map(|need| format!("{} needs {need}, which is not on the hub", object.key)));
        Ok(Outlook {
            resource: object.reference(),
            namespace: object.key.namespace().map(String::from),
            // The winner is no secret: the object's own annotation names it.
            policies: self.disclose(user, snapshot.contest(object), 1).await?,
            overrides: self.disclose(user, snapshot.alterations(object, plan), 0).await?,
            required_by: plan.required_by.iter().cloned().collect(),
            clusters: stream::iter(prospects).buffered(AT_ONCE).collect().await,
            notes,
        })
    }

    /// Names the first `public` rules, and those that the caller may read.
    async fn disclose(&self, user: &User, rules: Vec<(RuleId, String)>, public: usize) -> Outcome<Vec<Reasoned>> {
        let mut shown = Vec::new();
        for (id, why) in rules {
            let read = Access::to("get", &id.kind.resource(), id.namespace.as_deref(), Some(&id.name));
            let open = shown.len() < public || self.may(user, read).await?;
            shown.push(Reasoned { kind: id.reference().kind, name: open.then_some(id.name), why });
        }
        Ok(shown)
    }

    async fn prospect(&self, case: &Case<'_>, member: &MemberInfo) -> Prospect {
        let (Case { snapshot, object, earlier, plan, .. }, name) = (case, &member.name);
        let mut prospect = Prospect { name: name.clone(), ..Prospect::default() };
        let had = earlier.manifest(name);
        let asked = match plan.copies.get(name) {
            None => {
                prospect.left_out = Some(snapshot.why_not(object, plan, member));
                let recorded = || self.hub.records.get(&object.key)?.status.on(name)?.hash.clone();
                let thawed = (earlier.frozen.is_some() || earlier.policy.is_none()) && plan.policy.is_some();
                if plan.frozen.is_some() || (had.is_none() && !(thawed && recorded().is_some())) {
                    return prospect;
                }
                self.withdrawal(case, name, &mut prospect).await
            }
            Some(Err(why)) => Err(Failure::Refused(why.clone())),
            Some(Ok(manifest)) => {
                prospect.manifest = Some(difference::presentable(&manifest.body));
                let same = earlier.frozen.is_none() && had.is_some_and(|had| had.hash == manifest.hash);
                if (same || plan.frozen.is_some()) && !case.thorough {
                    return prospect;
                }
                self.delivery(case, name, manifest, &mut prospect).await
            }
        };
        if let Err(failure) = asked {
            prospect.dry_run = if failure.is_refusal() { DryRun::Refused } else { DryRun::Unanswered };
            prospect.message = failure.to_string();
        }
        prospect
    }

    async fn withdrawal(&self, case: &Case<'_>, name: &MemberName, prospect: &mut Prospect) -> Result<(), Failure> {
        let Case { object, earlier, plan, .. } = case;
        let unselected = plan.policy.is_none() && !matches!(object.eligibility, kinds::Eligibility::Never(_));
        let terms = earlier.manifest(name).and_then(|had| had.terms.disposal);
        if kinds::holds_data(&object.key.kind) || (unselected && matches!(terms, Some((_, Disposal::Keep)))) {
            (prospect.action, prospect.message) = (Action::Keep, "the copy stays, and is no longer updated".into());
            return Ok(());
        }
        prospect.action = Action::Remove;
        let target = Target::reach(&self.hub, &self.members, name).await?;
        let live = target.in_time(target.read(&object.resource, &object.knowledge, &object.key)).await?;
        match live.filter(|live| live.copy.as_ref().is_some_and(|copy| !copy.unmanaged && !copy.orphaned)) {
            Some(live) => prospect.diff = difference::between(Some(&live.object), None),
            None => prospect.action = Action::None,
        }
        Ok(())
    }

    async fn delivery(
        &self,
        case: &Case<'_>,
        name: &MemberName,
        manifest: &Manifest,
        prospect: &mut Prospect,
    ) -> Result<(), Failure> {
        let target = Target::reach(&self.hub, &self.members, name).await?;
        let live = target.in_time(target.read_for(manifest)).await?;
        let copy = live.as_ref().and_then(|live| live.copy.as_ref());
        prospect.health = copy.map(|copy| copy.assessment.health);
        prospect.current = copy.is_some_and(|copy| copy.hash == manifest.hash && !copy.deleting);
        prospect.message = copy.and_then(|copy| copy.assessment.detail.clone()).unwrap_or_default();
        let record = self.hub.records.get(manifest.key());
        let entry = record.as_ref().and_then(|record| record.status.on(name)).filter(|_| !case.creating);
        // A Job that has run and gone, or a Namespace of the member's own, is all that the plan asks.
        if let Some(entry) = entry.filter(|entry| matches!(entry.reason.as_deref(), Some("Finished" | "Existing"))) {
            (prospect.current, prospect.health) = (true, entry.health);
            return Ok(());
        }
        if case.plan.frozen.is_some() {
            return Ok(());
        }
        let foundations = |key: &ObjectKey| case.snapshot.foundation(key, name);
        let had = case.earlier.manifest(name);
        let change = Change::between(had.map(|had| &**had), manifest, case.plan.attaches, &foundations);
        let change = Change { creating: case.creating, dry_run: true, ..change };
        let forecast = target.in_time(target.forecast(change, live.as_ref())).await?;
        prospect.dry_run = if forecast.checked { DryRun::Accepted } else { DryRun::NotAsked };
        if !forecast.warnings.is_empty() {
            prospect.message = forecast.warnings.join("; ");
        }
        let Some(after) = &forecast.after else { return Ok(()) };
        (prospect.action, prospect.diff) = match (&live, copy) {
            (None, _) => (Action::Create, difference::between(None, Some(after))),
            // What is in an object that is not Lockstep's is not Lockstep's to show.
            (Some(_), None) => (Action::Adopt, difference::between(None, Some(&manifest.body))),
            (Some(live), Some(_)) => match difference::between(Some(&live.object), Some(after)) {
                diff if diff.is_empty() => (Action::None, diff),
                diff => (Action::Update, diff),
            },
        };
        Ok(())
    }
}
