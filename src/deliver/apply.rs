//! Forced server-side apply, with a precondition.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use serde_json::{Value, json};

use super::{Failure, Foundations, Live, Target};
use crate::{
    api::{
        GroupKind, Resource,
        json::{Object, map_at},
        marks,
    },
    client::{Call, Reply},
    kinds,
    plan::Manifest,
};

/// What must hold on the member for a write to go through.
#[derive(Clone, Copy, Debug)]
pub(super) enum Guard<'a> {
    /// For dry runs alone.
    Unguarded,
    Absent,
    /// The object with this one's uid is there.
    Same(&'a Value),
    /// This very version is there.
    Unchanged(&'a Value),
}

/// A manifest, made to fit what a member already has.
#[derive(Clone, Debug)]
pub(super) struct Fitted<'a> {
    pub manifest: &'a Manifest,
    /// Set if it differs from the manifest's.
    body: Option<Value>,
    pub follows: Option<&'a str>,
    pub autoscaled: bool,
}

impl<'a> Fitted<'a> {
    pub fn plain(manifest: &'a Manifest, follows: Option<&'a str>) -> Self {
        Self { manifest, body: None, follows, autoscaled: false }
    }

    pub fn body(&self) -> &Value {
        self.body.as_ref().unwrap_or(&self.manifest.body)
    }

    /// Whether it holds values that were read from the member.
    pub fn is_carried(&self) -> bool {
        self.body.is_some()
    }
}

impl Target {
    /// Puts the member's values into the fields that it owns. Leaving them out of an apply would reset them.
    pub(super) async fn fit<'a>(
        &self,
        manifest: &'a Manifest,
        follows: Option<&'a str>,
        live: &Value,
    ) -> Result<Fitted<'a>, Failure> {
        let known = &manifest.knowledge;
        let differs = known.replicas_of(live) != known.replicas_of(&manifest.body);
        let autoscaled = differs && self.is_autoscaled(manifest).await?;
        let mut owned =
            manifest.terms.member_owned.iter().chain(known.replicas.iter().filter(|_| autoscaled)).peekable();
        let body = owned.peek().is_some().then(|| {
            let mut body = manifest.body.clone();
            owned.for_each(|pointer| pointer.carry(live, &mut body));
            body
        });
        Ok(Fitted { manifest, body, follows, autoscaled })
    }

    async fn is_autoscaled(&self, manifest: &Manifest) -> Result<bool, Failure> {
        let key = manifest.key();
        if key.namespace.is_none() {
            return Ok(false);
        }
        let autoscalers =
            self.ask("list", Call::collection(&Resource::of::<HorizontalPodAutoscaler>(), key.namespace())).await?;
        let targets = |autoscaler: &Value| {
            let target = autoscaler.at("/spec/scaleTargetRef");
            GroupKind::of(target) == key.kind && target["name"] == *key.name
        };
        Ok(autoscalers.unwrap_or_default().list("/items").iter().any(targets))
    }

    pub(super) async fn apply(&self, fitted: &Fitted<'_>, guard: Guard<'_>, dry: bool) -> Result<Reply, Failure> {
        let (manifest, key) = (fitted.manifest, fitted.manifest.key());
        if manifest.origin.owner.is_none() && self.contact.id.as_ref() == Some(&self.hub.stamp.cluster) {
            return Err(Failure::Later("it is the hub, which holds the object itself".into()));
        }
        let (mut body, mut metadata) = (Cow::Borrowed(fitted.body()), fitted.body()["metadata"].clone());
        if let Some(follows) = fitted.follows {
            map_at(&mut metadata, &["annotations"]).insert(marks::FOLLOWS.into(), follows.into());
        }
        let preconditions = match guard {
            Guard::Unguarded => json!({}),
            // An apply creates an absent object whatever version it names, and no stored object has this one.
            Guard::Absent => json!({"resourceVersion": "1"}),
            Guard::Same(live) => json!({"uid": live.uid()}),
            Guard::Unchanged(live) => json!({"uid": live.uid(), "resourceVersion": live.resource_version()}),
        };
        json_patch::merge(&mut metadata, &preconditions);
        loop {
            let call = Call::object(&manifest.resource, key.namespace(), &key.name);
            let call = call.apply(&with_metadata(&body, &metadata)).dry_run(dry);
            match self.send(if dry { "dry_run" } else { "apply" }, call).await {
                Ok(reply) => {
                    return Ok(Reply {
                        warnings: reply.warnings.iter().map(|text| manifest.redact(text)).collect(),
                        ..reply
                    });
                }
                Err(error) if self.drop_defaults(manifest, &error, body.to_mut()).await => {}
                Err(error) => return Err(Failure::read(&error, |text| manifest.redact(text))),
            }
        }
    }

    /// Creates a copy of what the hub has stored, if the name is free.
    pub async fn create(&self, manifest: &Manifest, foundations: &Foundations<'_>) -> Result<(), Failure> {
        self.apply_founded(&Fitted::plain(manifest, None), Guard::Absent, false, Some(foundations)).await.map(drop)
    }

    /// Replaces the content of `live` with what the hub has stored, unless it has changed since it was read.
    pub async fn overwrite(&self, manifest: &Manifest, live: &Live) -> Result<(), Failure> {
        let mut current = &live.object;
        let reclaimed;
        if live.copy.as_ref().is_some_and(|copy| copy.orphaned) {
            reclaimed = self.mark_orphan(&manifest.resource, manifest.key(), current, None).await?;
            current = &reclaimed;
        }
        let written = self.apply(&self.fit(manifest, None, current).await?, Guard::Unchanged(current), false).await;
        // The hub object was deleted and made anew, in a way that no update can follow.
        let superseded = live
            .copy
            .as_ref()
            .is_some_and(|copy| copy.origin.epoch == manifest.origin.epoch && copy.origin.uid != manifest.origin.uid);
        match written {
            Err(Failure::Refused(why))
                if superseded && why.contains("immutable") && !kinds::holds_data(&manifest.key().kind) =>
            {
                self.remove(&manifest.resource, manifest.key(), current).await
            }
            written => written.map(drop),
        }
    }
}

/// Spares each member's request a copy of the whole manifest.
fn with_metadata<'a>(body: &'a Value, metadata: &'a Value) -> BTreeMap<&'a str, &'a Value> {
    let fields = body.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    fields.chain([("metadata", metadata)]).collect()
}
