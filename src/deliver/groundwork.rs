//! What goes before a copy: its Namespace, its CRD and its dependencies.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{
    Failure, Live, Target,
    apply::{Fitted, Guard},
};
use crate::{
    api::{GroupKind, ObjectKey, json::Object, marks},
    client::{Call, Reply},
    plan::{Attachments, CopyView, Manifest},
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

    /// Reads a dependency, and keeps a copy that is there for no other reason from being withdrawn under the request
    /// that is about to need it. The new version fails a removal that is under way, and the mark puts off a later one.
    async fn claim(&self, manifest: &Manifest) -> Result<Option<Live>, Failure> {
        let (key, live) = (manifest.key(), self.read_for(manifest).await?);
        let is_attached = |copy: &&CopyView| {
            copy.hash == manifest.hash && copy.on_delete.is_none() && !copy.unmanaged && !copy.deleting
        };
        let Some(copy) = live.as_ref().and_then(|live| live.copy.as_ref()).filter(is_attached) else { return Ok(live) };
        let patch = json!({"metadata": {"uid": copy.uid, "annotations": {marks::CLAIMED: marks::nonce()}}});
        let call = Call::object(&manifest.resource, key.namespace(), &key.name).merge(&patch);
        match self.send("patch", call).await {
            Ok(_) => Ok(live),
            Err(error) if error.is_absent() => Ok(None),
            Err(error) => match Failure::read(&error, |text| manifest.redact(text)) {
                // A member that forbids edits of it has it all the same.
                Failure::Refused(_) => Ok(live),
                failure => Err(failure),
            },
        }
    }

    /// Creates the dependencies that the member lacks, in order, and never updates one: the caller's view may lag.
    /// With `claim`, those that it has are kept from leaving. Returns what went wrong, for a person.
    pub async fn attach(
        &self,
        attachments: &Attachments,
        follows: Option<&str>,
        claim: bool,
        dry: bool,
        foundations: &Foundations<'_>,
    ) -> Vec<String> {
        let reads = attachments.manifests.iter().map(|manifest| async move {
            if claim && !dry { self.claim(manifest).await } else { self.read_for(manifest).await }
        });
        let lives = futures::future::join_all(reads).await;
        let mut problems = Vec::new();
        for (manifest, live) in attachments.manifests.iter().zip(lives) {
            let outcome = match live {
                Ok(None) => match self
                    .apply_founded(&Fitted::plain(manifest, follows), Guard::Absent, dry, (!dry).then_some(foundations))
                    .await
                {
                    Err(Failure::Raced) => Ok(()),
                    created => created.map(drop),
                },
                Ok(Some(live)) => match live.copy {
                    None if attachments.adopting => Ok(()),
                    None => Err(Failure::foreign()),
                    Some(copy) if copy.deleting => Err(Failure::Later("it is being deleted there".into())),
                    // A copy that follows this manifest is ahead of the caller's view, not behind it.
                    Some(copy) if copy.hash == manifest.hash || copy.follows.as_ref() == Some(&manifest.hash) => Ok(()),
                    Some(_) => Err(Failure::Later("it holds another version of it".into())),
                },
                Err(failure) => Err(failure),
            };
            problems.extend(
                outcome.err().map(|failure| {
                    format!("member {} lacks the dependency {}: {failure}", self.name(), manifest.key())
                }),
            );
        }
        problems
    }
}
