//! A hub's ServiceAccount on a member, and its rights.
//!
//! One ClusterRole owns all the rest, so the account can revoke itself with a single request.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    core::v1::{Namespace, ServiceAccount},
    rbac::v1::{ClusterRole, Role, RoleBinding},
};
use serde_json::{Value, json};

use super::install::apply;
use crate::{
    api::{Connection, Resource, SYSTEM_NAMESPACE, json::Object, text},
    client::{ApiError, Call, Client, Source},
};

const RBAC: &str = "rbac.authorization.k8s.io";
/// A label with the account's name, on everything that is made for it.
pub const ACCOUNT_LABEL: &str = "lockstep.dev/account";

pub struct Account {
    /// Of the ServiceAccount, and of each role and binding.
    pub name: String,
    hub_id: String,
}

impl Account {
    /// A hub id may hold characters that a name may not, so the name has its digest.
    pub fn of(hub_id: &str) -> Self {
        Self { name: format!("lockstep-hub-{}", text::short_digest(hub_id)), hub_id: hub_id.into() }
    }

    /// Makes the account, with every right in `only_namespaces`, or everywhere if there are none.
    /// Returns the ClusterRole that owns it.
    pub async fn grant(&self, member: &Client, only_namespaces: &[String], connection: Connection) -> Result<Value> {
        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        let one = |group: &str, resource: &str, name: &str, verb: &str| json!({"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": [verb]});
        let mut roles: Vec<_> = only_namespaces.iter().map(|namespace| (&**namespace, everything.clone())).collect();
        let mut own = vec![one("", "serviceaccounts/token", &self.name, "create")];
        if connection == Connection::Agent {
            own.extend(["get", "patch"].map(|verb| one("", "secrets", &self.name, verb)));
        }
        roles.push((SYSTEM_NAMESPACE, own.into()));
        for (namespace, _) in &roles {
            ensure_namespace(member, namespace).await?;
        }

        let mut owner = self.object("ClusterRole", None, None);
        owner["rules"] = match only_namespaces {
            [] => everything,
            _ => json!([one("", "namespaces", "kube-system", "get"), one(RBAC, "clusterroles", &self.name, "delete")]),
        };
        let owner = apply(member, &owner).await?;
        self.drop_revoked_account(member, &owner).await?;
        apply(member, &self.object("ServiceAccount", Some(SYSTEM_NAMESPACE), Some(&owner))).await?;
        apply(member, &self.binding("ClusterRole", None, &owner)).await?;
        for (namespace, rules) in &roles {
            let mut role = self.object("Role", Some(namespace), Some(&owner));
            role["rules"] = rules.clone();
            apply(member, &role).await?;
            apply(member, &self.binding("Role", Some(namespace), &owner)).await?;
        }
        self.withdraw(member, |namespace| roles.iter().all(|(kept, _)| *kept != namespace)).await?;
        Ok(owner)
    }

    /// Makes every token of the account worthless. It must be granted again.
    pub async fn void_tokens(&self, member: &Client) -> Result<()> {
        let address = Call::object(&Resource::of::<ServiceAccount>(), Some(SYSTEM_NAMESPACE), &self.name);
        let dropped = member.find(address.delete(json!({}))).await;
        dropped.map(drop).with_context(|| format!("cannot replace the ServiceAccount {}", self.name))
    }

    pub async fn revoke(&self, member: &Client) -> Result<(), ApiError> {
        member.find(Call::object(&Resource::of::<ClusterRole>(), None, &self.name).delete(json!({}))).await.map(drop)
    }

    fn object(&self, kind: &str, namespace: Option<&str>, owner: Option<&Value>) -> Value {
        let api_version = if kind == "ServiceAccount" { "v1".into() } else { format!("{RBAC}/v1") };
        let mut metadata = json!({
            "name": self.name,
            "labels": {ACCOUNT_LABEL: self.name},
            "annotations": {"kubernetes.io/description": format!("Lets the Lockstep hub {} write here.", self.hub_id)},
        });
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        if let Some(owner) = owner {
            metadata["ownerReferences"] = owned_by(owner);
        }
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    fn binding(&self, role: &str, namespace: Option<&str>, owner: &Value) -> Value {
        let mut binding = self.object(&format!("{role}Binding"), namespace, Some(owner));
        binding["roleRef"] = json!({"apiGroup": RBAC, "kind": role, "name": self.name});
        binding["subjects"] = json!([{"kind": "ServiceAccount", "name": self.name, "namespace": SYSTEM_NAMESPACE}]);
        binding
    }

    /// An account that was revoked but not yet collected would bring its old tokens back to life.
    async fn drop_revoked_account(&self, member: &Client, owner: &Value) -> Result<()> {
        let address = Call::object(&Resource::of::<ServiceAccount>(), Some(SYSTEM_NAMESPACE), &self.name);
        let dropped = async {
            match member.find(address.clone()).await? {
                Some(old) if !is_owned_by(&old, owner) => member.find(address.delete(json!({"uid": old.uid()}))).await,
                _ => Ok(None),
            }
        };
        dropped.await.map(drop).with_context(|| format!("cannot replace the ServiceAccount {}", self.name))
    }

    /// Takes away what an earlier join granted in namespaces that are no longer named.
    async fn withdraw(&self, member: &Client, unwanted: impl Fn(&str) -> bool) -> Result<()> {
        for resource in [Resource::of::<RoleBinding>(), Resource::of::<Role>()] {
            let source = Source::all(resource.clone()).labelled(format!("{ACCOUNT_LABEL}={}", self.name));
            let granted = member.list(&source).await.with_context(|| format!("cannot list {}", resource.plural))?;
            for old in granted.iter().filter(|old| old.name() == self.name && old.namespace().is_some_and(&unwanted)) {
                let delete = Call::object(&resource, old.namespace(), old.name()).delete(json!({"uid": old.uid()}));
                member.find(delete).await.context("cannot withdraw the rights of an earlier join")?;
            }
        }
        Ok(())
    }
}

/// The `ownerReferences` of something that goes when `owner` does.
pub fn owned_by(owner: &Value) -> Value {
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": owner.uid()}])
}

pub fn is_owned_by(object: &Value, owner: &Value) -> bool {
    object.list("/metadata/ownerReferences").iter().any(|reference| reference["uid"] == owner.uid())
}

/// One that is already there is left exactly as it is.
async fn ensure_namespace(member: &Client, name: &str) -> Result<()> {
    let namespaces = Resource::of::<Namespace>();
    let create = Call::collection(&namespaces, None).create(&json!({"metadata": {"name": name}}));
    let found = match member.json(create).await {
        Err(error) if error.is(409) => member.json(Call::object(&namespaces, None, name)).await,
        made => made,
    };
    let found = found.with_context(|| format!("cannot create the namespace {name}"))?;
    ensure!(!found.is_deleting(), "the namespace {name} is being deleted: try again when it is gone");
    Ok(())
}
