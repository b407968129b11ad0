//! Each member, as the leader last saw it, and its stored token.

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::{
    Findings, Patient,
    report::{Finding, State},
};
use crate::{
    api::{KUBECONFIG_KEY, MemberCluster, Resource, json::Object, text},
    client::{ApiError, Source, Token},
    hub::secret_data,
};

/// The most minor versions between hub and member that are tested.
const SKEW: u64 = 1;

impl Patient<'_> {
    /// `version` is the hub's, and `leads` whether any replica does, if that is known.
    pub(super) async fn members(&self, version: &Value, leads: Option<bool>) -> Findings {
        let members = self.client.list(&Source::all(Resource::of::<MemberCluster>())).await?;
        if members.is_empty() {
            let none = State::Warning.because("no member has joined").fix("Add each cluster.");
            return Ok(vec![none.run("lockstep join NAME --member-kubeconfig FILE")]);
        }
        let tokens: Vec<_> = stream::iter(&members).map(|member| self.token(member)).buffered(16).collect().await;
        let (mut findings, mut well) = (Vec::new(), Vec::new());
        for (member, token) in members.iter().zip(&tokens) {
            let token = token.as_ref().ok().and_then(Option::as_ref);
            let mut own = Vec::from_iter(token.and_then(|token| expiry(member, token, Timestamp::now())));
            if leads != Some(false) {
                own.extend(standing(member, version.text("/gitVersion")));
                well.extend(own.is_empty().then_some(member.name()));
            }
            findings.extend(own);
        }
        if !well.is_empty() {
            let count = format!("{} of {} are Ready and Authorized", well.len(), members.len());
            findings.insert(0, State::Ok.because(format!("{count}: {}", text::some_of(well))));
        }
        if leads == Some(false) {
            let stale = State::Unchecked
                .because("cannot check whether members answer: their status is as the last leader left it");
            findings.push(stale.fix("Run this again once a replica leads."));
        }
        findings.extend(tokens.iter().find_map(|token| token.as_ref().err()).map(|error| {
            State::Unchecked
                .because(format!("cannot check the members' tokens: {error}"))
                .fix("Run this again as someone who may read those Secrets.")
        }));
        Ok(findings)
    }

    /// The hub holds none for a member with an agent.
    async fn token(&self, member: &Value) -> Result<Option<Token>, ApiError> {
        let name = member.text("/spec/secretRef/name");
        let secret = if has_agent(member) || name.is_empty() { None } else { self.find::<Secret>(name).await? };
        Ok(secret.and_then(|secret| Token::of(secret_data(&secret).get(KUBECONFIG_KEY)?)))
    }
}

fn has_agent(member: &Value) -> bool {
    member.at("/spec/connection") == "Agent"
}

fn rejoin(member: &Value, finding: Finding) -> Finding {
    let how = if has_agent(member) { " --agent --image IMAGE" } else { "" };
    finding
        .fix("Join it again, with an administrator's kubeconfig for it. Its settings and copies stay.")
        .run(format!("lockstep join {} --member-kubeconfig FILE{how}", member.name()))
}

/// A token is renewed after a third of its life, so one that is past half has missed that.
fn expiry(member: &Value, token: &Token, now: Timestamp) -> Option<Finding> {
    let (name, ends) = (member.name(), token.expires);
    let finding = match std::time::Duration::try_from(ends.duration_since(now)) {
        Ok(left) if left > token.lifetime() / 2 => return None,
        Ok(_) => State::Warning.because(format!("{name}: its token has not been renewed, and expires at {ends:.0}")),
        Err(_) => State::Failed.because(format!("{name}: its token expired at {ends:.0}")),
    };
    Some(rejoin(member, finding))
}

fn standing(member: &Value, hub_version: &str) -> Vec<Finding> {
    let name = member.name();
    let Some(ready) = member.condition("Ready") else {
        return vec![
            State::Warning
                .because(format!("{name}: the server has not tried it yet"))
                .fix("Run this again in a moment."),
        ];
    };
    if ready["status"] != "True" {
        let down = State::Failed.because(format!("{name} is not Ready: {}", ready.text("/message")));
        return vec![match ready.text("/reason") {
            "NoCredential" | "InvalidCredential" | "Unauthenticated" => rejoin(member, down),
            "Duplicate" => down.fix("Drop the second name.").run(format!("lockstep leave {name}")),
            "AgentAway" => down.fix(
                "Start its agent, in the member's lockstep-system or wherever you run `lockstep agent`. \
                 If it runs, its log says why it cannot connect.",
            ),
            _ => down.fix(format!(
                "Start its API server, or open the way there. If its address or CA has changed, join it again. \
                 If it is gone for good, run `lockstep leave {name}`."
            )),
        }];
    }
    let mut findings = Vec::new();
    if let Some(barred) = member.condition("Authorized").filter(|authorized| authorized["status"] != "True") {
        findings.push(match member.list("/spec/onlyNamespaces").is_empty() {
            true => rejoin(member, State::Failed.because(format!("{name}: {}", barred.text("/message")))),
            // Policies that do not place anything there count too, so this may be as intended.
            false => State::Warning.because(format!("{name}: {}", barred.text("/message"))).fix(
                "It has rights in some namespaces alone. Joining again restores those; cluster-scoped kinds never reach it.",
            ),
        });
    }
    let refused = member.list("/status/syncedResources").iter().filter(|it| it["state"] == "Incompatible");
    let refused = text::some_of(refused.map(|it| {
        format!("{}.{}.{}", it.text("/resource"), it.text("/version"), it.text("/group"))
            .trim_end_matches('.')
            .to_owned()
    }));
    findings.extend((!refused.is_empty()).then(|| {
        let finding = State::Warning.because(format!("{name} does not serve {refused}"));
        finding.fix("Install or propagate the CRD, upgrade the member, or keep those kinds off it by placement.")
    }));
    let version = member.text("/status/version");
    findings.extend(minor(version).zip(minor(hub_version)).filter(|(member, hub)| member.abs_diff(*hub) > SKEW).map(
        |_| {
            let finding =
                State::Warning.because(format!("{name} runs Kubernetes {version}, and the hub {hub_version}"));
            finding.fix("Bring them within one minor version. Further apart, more fields and kinds are refused.")
        },
    ));
    findings
}

fn minor(version: &str) -> Option<u64> {
    version.split('.').nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    use serde_json::json;

    use super::*;
    use crate::fuzz;

    fn member(version: &str) -> Value {
        json!({"metadata": {"name": "a"}, "status": {"version": version, "conditions": [{"type": "Ready", "status": "True"}]}})
    }

    #[test]
    fn a_member_more_than_one_minor_version_away_gets_a_warning() {
        let states = ["v1.32.9-eks-1", "v1.33.4", "v1.35.0", "v1.36.0", ""]
            .map(|it| json!(standing(&member(it), "v1.34.3"))[0]["state"].clone());
        assert_eq!(json!(states), json!(["Warning", null, null, "Warning", null]));
        fuzz::survives(fuzz::json(&[member("v1.20.0")]), |member| !standing(&member, "v1.34.3").is_empty());
    }

    #[test]
    fn a_private_member_is_never_told_to_hand_the_hub_a_token() {
        let finding = |reason: &str| {
            let status = json!({"conditions": [{"type": "Ready", "status": "False", "reason": reason}]});
            json!(standing(&json!({"spec": {"connection": "Agent"}, "status": status}), ""))[0].clone()
        };
        assert!(finding("AgentAway").text("/fix").starts_with("Start its agent"));
        assert!(finding("Unauthenticated").text("/command").contains("--agent"));
    }

    #[test]
    fn a_token_past_half_its_life_gets_a_warning_and_an_expired_one_fails() {
        let claims = json!({"sub": "system:serviceaccount:lockstep-system:a", "iat": 0, "exp": 900}).to_string();
        let user = json!({"token": format!("a.{}.c", BASE64_URL_SAFE_NO_PAD.encode(claims))});
        let token = Token::of(&json!({"users": [{"name": "a", "user": user}]}).to_string()).unwrap();
        let states = [400, 500, 901]
            .map(|now| json!(expiry(&member(""), &token, Timestamp::from_second(now).unwrap()))["state"].clone());
        assert_eq!(json!(states), json!([null, "Warning", "Failed"]));
    }
}
