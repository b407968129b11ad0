//! The CA, what the hub trusts, and what each replica says in its Lease that it serves, from files too.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::{
    Findings, Patient,
    report::{Finding, State},
};
use crate::{
    api::{SYSTEM_NAMESPACE, json::Object, text},
    hub::{Replica, Trust, secret_data},
    server::authority,
};

/// The server renews its own well before this.
const SOON: SignedDuration = SignedDuration::from_hours(14 * 24);

impl Patient<'_> {
    pub(super) async fn stored_authority(&self, replicas: &[Replica]) -> Findings {
        if !replicas.is_empty() && replicas.iter().all(|replica| replica.holds.mounted) {
            return Ok(Vec::new());
        }
        // A server that finds none makes one.
        let Some(stored) = self.find::<Secret>(authority::SECRET).await? else { return Ok(Vec::new()) };
        let name = format!("the Secret {SYSTEM_NAMESPACE}/{}", authority::SECRET);
        Ok(vec![match authority::check(secret_data(&stored), Timestamp::now()) {
            Ok(()) => State::Ok.because(format!("{name} holds a CA that can issue certificates")),
            Err(problem) => State::Failed
                .because(format!("{name} is damaged, so no replica can start or renew its certificate: {problem:#}"))
                .fix("Put a new CA in its place.")
                .run("lockstep rotate ca"),
        }])
    }

    pub(super) async fn trust(&self, webhooks: &[Value], replicas: &[Replica]) -> Findings {
        let service = self.api_service().await?;
        let (mut findings, mut ends) = (Vec::new(), None);
        for object in webhooks.iter().chain(&service) {
            let (kind, trust) = (object.text("/kind"), Trust::registered(object));
            let ids = trust.ids();
            let strangers = replicas.iter().filter(|replica| replica.holds.authorities.is_disjoint(&ids));
            let fault = match (trust.ends(), text::some_of(strangers.map(|replica| &replica.identity)).as_str()) {
                (None, _) => "holds no CA that is still valid".into(),
                (end, "") => {
                    ends = ends.into_iter().chain(end).min();
                    continue;
                }
                (_, strangers) => format!("lacks the CA of the certificate that {strangers} serves"),
            };
            let failed = format!("the {kind}'s caBundle {fault}; a running server writes it, so no injector should");
            findings.push(self.revive(State::Failed.because(failed)));
        }
        let mounted = replicas.iter().any(|replica| replica.holds.mounted);
        findings.extend(
            ends.map(|ends| ending("the first of the CAs that the hub trusts", ends, mounted, Timestamp::now())),
        );
        Ok(findings)
    }
}

pub(super) fn serving(replicas: &[Replica]) -> Vec<Finding> {
    let finding = |Replica { identity, holds, .. }: &Replica| {
        let what = format!("the certificate of {identity}{}", if holds.mounted { ", from --tls-dir," } else { "" });
        Some(ending(&what, holds.certificate_ends?, holds.mounted, Timestamp::now()))
    };
    replicas.iter().filter_map(finding).collect()
}

fn ending(what: &str, ends: Timestamp, mounted: bool, now: Timestamp) -> Finding {
    let finding = match ends.duration_since(now) {
        left if left > SOON => return State::Ok.because(format!("{what} lasts until {ends:.0}")),
        left if left.is_positive() => State::Warning.because(format!("{what} ends soon, at {ends:.0}")),
        _ => State::Failed.because(format!("{what} ended at {ends:.0}")),
    };
    match mounted {
        true => finding
            .fix("Renew the files in --tls-dir. If they are new already, the server's log says why it refuses them."),
        false => finding
            .fix("The server should have renewed it, and its log says why not. A new CA renews all.")
            .run("lockstep rotate ca"),
    }
}
