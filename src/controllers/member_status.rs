//! Writes what is known of each member into its MemberCluster.

use std::{sync::Arc, time::Duration};

use super::{Context, queue::Queue, rule_status::write_status};
use crate::{
    api::{Conditions, MemberClusterStatus, MemberName, ResourceState, parse, text},
    hub::HubEvent,
    member::{CopyEvent, Link},
    plan::{RuleId, RuleKind},
};

const HEARTBEAT: Duration = Duration::from_secs(30);
/// In a large fleet heartbeats are further apart, so that the hub takes one in this time.
const HEARTBEAT_SPACING: Duration = Duration::from_millis(300);
/// Resources are accepted one by one, and this gathers them into one write.
const GATHER: Duration = Duration::from_millis(200);

pub(super) async fn run(context: Arc<Context>) {
    let queue = Arc::new(Queue::new("members"));
    let [on_link, on_rule, on_kind] = [queue.clone(), queue.clone(), queue.clone()];
    let _links = context.members.listeners.subscribe(move |name| on_link.add(name.clone(), Duration::ZERO));
    let _rules = context.hub.listeners.subscribe(move |event| match event {
        HubEvent::Rule { new: Some(rule), .. } if rule.id.kind == RuleKind::MemberCluster => {
            on_rule.add(rule.id.name.as_str().into(), Duration::ZERO)
        }
        _ => {}
    });
    let _kinds = context.watches.listeners.subscribe(move |event| {
        if let CopyEvent::Kind { member, .. } = event {
            on_kind.add(member.clone(), GATHER);
        }
    });
    queue.resync(context.members.all().iter().map(|member| member.name.clone()));
    queue.run(8, |name| report(&context, name)).await;
}

async fn report(context: &Context, name: MemberName) -> Option<Duration> {
    let rule = context.hub.rule(&RuleId { kind: RuleKind::MemberCluster, namespace: None, name: name.to_string() })?;
    let mut status: MemberClusterStatus = parse(&rule.status).unwrap_or_default();
    let heartbeat = HEARTBEAT.max(HEARTBEAT_SPACING.mul_f64(context.hub.rules().members.len() as f64));
    let mut next = heartbeat;
    match context.members.get(&name)?.link() {
        Link::Connecting => return None,
        Link::Down { reason, message } => {
            status.conditions.set("Ready", false, reason, &message);
            if reason == "Unauthenticated" {
                status.conditions.set("Authorized", false, reason, &message);
            }
        }
        Link::Up(contact) => {
            let resources = context.watches.synced_resources(&name);
            // After a restart the stored list stands until the member has been asked again.
            if !resources.is_empty() || context.hub.synced_kinds().is_empty() {
                status.synced_resources = resources;
            }
            let barred =
                status.synced_resources.iter().filter(|resource| resource.state == ResourceState::Unauthorized);
            let barred = text::some_of(barred.map(|resource| &resource.resource));
            status.conditions.set("Ready", true, "Reachable", "");
            match barred.as_str() {
                "" => status.conditions.set("Authorized", true, "Authorized", ""),
                _ => status.conditions.set(
                    "Authorized",
                    false,
                    "RightsMissing",
                    &format!("the credential lacks rights on {barred}"),
                ),
            };
            status.id = contact.id.clone().or(status.id);
            status.version = Some(contact.version.clone());
            let last = status.last_heartbeat_time.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
            match last
                .and_then(|last| heartbeat.checked_sub(jiff::Timestamp::now().duration_since(last).unsigned_abs()))
            {
                Some(left) => next = left,
                None => status.last_heartbeat_time = Some(text::now()),
            }
        }
    }
    status.observed_generation = Some(rule.generation);
    status.conditions.iter_mut().for_each(|condition| condition.observed_generation = Some(rule.generation));
    Some(write_status(&context.hub, &rule, &status).await.map_or(Duration::from_secs(2), |()| next))
}
