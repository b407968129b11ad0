//! What goes before a copy: its Namespace and its CRD.

use std::{sync::Arc, time::Duration};

use super::{
    Failure, Target,
    apply::{Fitted, Guard},
};
use crate::{
    api::{GroupKind, ObjectKey, json::Object},
    client::{Call, Reply},
    plan::Manifest,
};

/// Gives the manifest of a Namespace or a CRD, if Lockstep is to deliver it to this member.
pub type Foundations<'a> = dyn Fn(&ObjectKey) -> Option<Arc<Manifest>> + Send + Sync + 'a;

/// A new CRD is served within about this long.
const CRD_POLLS: u32 = 20;
const CRD_POLL: Duration = Duration::from_millis(50);

pub(super) fn crd_key(manifest: &Manifest) -> ObjectKey {
    ObjectKey::new(
        GroupKind::new("apiextensions.k8s.io", "CustomResourceDefinition"),
        None,
        &manifest.resource.qualified(),
    )
}

impl Target {
    /// Applies, and if the member lacks a Namespace or a CRD that `foundations` has, delivers that and asks again.
    pub(super) async fn apply_founded(
        &self,
        fitted: &Fitted<'_>,
        guard: Guard<'_>,
        dry: bool,
        foundations: Option<&Foundations<'_>>,
    ) -> Result<Reply, Failure> {
        let (mut made_namespace, mut polls) = (false, 0);
        loop {
            let failure = match self.apply(fitted, guard, dry).await {
                Err(failure @ (Failure::NoNamespace | Failure::KindNotServed)) => failure,
                answer => return answer,
            };
            let lacking = match (&failure, fitted.manifest.key().namespace()) {
                (Failure::NoNamespace, Some(namespace)) if !made_namespace => ObjectKey::for_namespace(namespace),
                (Failure::KindNotServed, _) => crd_key(fitted.manifest),
                _ => return Err(failure),
            };
            let Some(foundation) = foundations.and_then(|foundations| foundations(&lacking)) else {
                return Err(if failure == Failure::KindNotServed {
                    self.confirm_not_served(fitted.manifest).await
                } else {
                    failure
                });
            };
            if failure == Failure::NoNamespace || polls == 0 {
                match self.apply(&Fitted::plain(&foundation, None), Guard::Absent, false).await {
                    Ok(_) | Err(Failure::Raced) => {}
                    Err(Failure::Refused(why)) => return Err(Failure::Refused(format!("{lacking}: {why}"))),
                    Err(other) => return Err(other),
                }
            }
            match failure {
                Failure::NoNamespace => made_namespace = true,
                _ if polls == CRD_POLLS => {
                    return Err(Failure::Later(format!("it does not serve the kind of {lacking} yet")));
                }
                _ => {
                    polls += 1;
                    tokio::time::sleep(CRD_POLL).await;
                }
            }
        }
    }

    /// A 404 can also come from a server that is starting, or from a proxy. Only discovery makes it a refusal.
    async fn confirm_not_served(&self, manifest: &Manifest) -> Failure {
        match self.ask("get", Call::group_version(&manifest.resource)).await {
            Ok(Some(served))
                if served.list("/resources").iter().any(|entry| entry["name"] == manifest.resource.plural) =>
            {
                Failure::Later("it has only just begun to serve this kind".into())
            }
            Ok(_) => Failure::KindNotServed,
            Err(failure) => failure,
        }
    }
}
