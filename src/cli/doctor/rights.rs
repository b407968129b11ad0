//! Whether the server's account has each right that this version ships.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::Value;

use super::{Findings, Patient, SERVER, report::State};
use crate::{
    api::{SYSTEM_NAMESPACE, documents, json::Object, text},
    client::{Access, ApiError, User},
};

impl Patient<'_> {
    pub(super) async fn rights(&self, webhooks: Option<&[Value]>) -> Findings {
        let account = format!("the ServiceAccount {SYSTEM_NAMESPACE}/{SERVER}");
        if self.find::<ServiceAccount>(SERVER).await?.is_none() {
            return Ok(vec![
                self.reinstall(State::Failed.because(format!("{account} is missing, and its tokens are void"))),
            ]);
        }
        let groups = [
            "system:authenticated".into(),
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{SYSTEM_NAMESPACE}"),
        ];
        let username = format!("system:serviceaccount:{SYSTEM_NAMESPACE}:{SERVER}");
        let user = &User { username, groups: groups.into(), ..User::default() };
        let needed = shipped()?;
        let lacking = stream::iter(&needed)
            .map(|right| async move { Ok::<_, ApiError>((!self.client.allows(user, right).await?).then_some(right)) });
        let lacking: Vec<Option<&Access>> = lacking.buffered(8).try_collect().await?;
        let mut findings = vec![match text::some_of(lacking.into_iter().flatten()).as_str() {
            "" => State::Ok.because(format!("{account} has all {} rights that the server needs", needed.len())),
            lacking => self.reinstall(State::Failed.because(format!("{account} may not {lacking}"))),
        }];
        // The webhooks pass over the server's own writes, and so they name its user.
        let own = webhooks.into_iter().flatten().map(|it| it.text("/webhooks/0/matchConditions/0/expression"));
        if own.filter(|it| it.contains("userInfo.username")).any(|it| !it.contains(&format!("\"{}\"", user.username))) {
            let other = State::Warning.because("the server runs as another user, whose rights are not checked");
            findings
                .push(other.fix("Run it with the kubeconfig that `lockstep install --server-kubeconfig FILE` writes."));
        }
        Ok(findings)
    }
}

fn shipped() -> Result<Vec<Access>, ApiError> {
    let objects = documents::values("rbac.yaml", include_bytes!("../../../manifests/rbac.yaml"))
        .map_err(|error| ApiError::Transport(error.to_string()))?;
    let mut rights = Vec::new();
    for role in objects.iter().filter(|role| role.name() == SERVER) {
        for rule in role.list("/rules") {
            let words = |list| rule.list(list).iter().map(|word| word.text("").to_owned());
            let names = words("/resourceNames").map(Some).chain(rule["resourceNames"].is_null().then_some(None));
            for (name, group) in names.flat_map(|name| words("/apiGroups").map(move |group| (name.clone(), group))) {
                for resource in words("/resources") {
                    let (resource, subresource) =
                        resource.split_once('/').map_or((&*resource, None), |(a, b)| (a, Some(b)));
                    rights.extend(words("/verbs").map(|verb| Access {
                        verb,
                        group: group.clone(),
                        resource: resource.into(),
                        subresource: subresource.map(String::from),
                        namespace: role.namespace().map(String::from),
                        name: name.clone(),
                    }));
                }
            }
        }
    }
    Ok(rights)
}
