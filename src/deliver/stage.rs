//! Delivery in two steps, so that every member can be asked before any is written.

use serde_json::Value;

use super::{
    Failure, Foundations, Live, Target,
    apply::{Fitted, Guard},
    groundwork::crd_key,
};
use crate::{
    api::{
        Existing, ObjectKey,
        json::{Object, retain},
        marks,
    },
    client::Reply,
    kinds,
    plan::Manifest,
};

/// Rereads after a race, before the write is left to the reconciler.
const ATTEMPTS: usize = 3;
/// Within one attempt, rereads after a race with nothing but a change of status.
const STATUS_RACES: usize = 10;

/// A manifest on its way to one member, before the hub has stored its object.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub manifest: &'a Manifest,
    /// The hash of the manifest that the hub's stored object gives.
    pub follows: &'a str,
    /// The hub has no object of this name yet.
    pub creating: bool,
    /// The replicas in that manifest.
    pub replicas_before: Option<i64>,
    /// A ServiceAccount travels with the object, or comes with its namespace.
    pub brings_account: bool,
    pub foundations: &'a Foundations<'a>,
    /// Not even a Namespace may be written.
    pub dry_run: bool,
}

impl<'a> Change<'a> {
    /// From the manifest that the hub's stored object gives, if any, to `manifest`. Its dependencies travel if `attaches`.
    pub fn between(
        before: Option<&'a Manifest>,
        manifest: &'a Manifest,
        attaches: bool,
        foundations: &'a Foundations<'a>,
    ) -> Self {
        let earlier = before.unwrap_or(manifest);
        Self {
            manifest,
            follows: before.map_or(marks::FOLLOWS_NOTHING, |before| &before.hash),
            creating: before.is_none(),
            replicas_before: earlier.knowledge.replicas_of(&earlier.body),
            brings_account: attaches || manifest.body.text("/spec/serviceAccountName") == "default",
            foundations,
            dry_run: false,
        }
    }

    /// The `follows` mark of a real write.
    pub(super) fn attempt(&self) -> String {
        format!("{} {}", self.follows, marks::nonce())
    }
}

/// What a member said to a dry run.
#[derive(Debug, Default)]
pub struct Staged {
    pub warnings: Vec<String>,
    /// What the member's copy needs now.
    pub needs: Vec<ObjectKey>,
    pub(super) progress: Progress,
    pub(super) live: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Progress {
    /// The write must wait until the hub has stored the object.
    #[default]
    Held,
    /// It has had no dry run, because it may need none.
    Unasked,
    Accepted,
    Written,
}

impl Staged {
    /// Whether the write may be made before the hub has stored the object.
    pub fn is_writable(&self) -> bool {
        matches!(self.progress, Progress::Accepted | Progress::Written)
    }
    fn not_now(warning: Option<String>) -> Self {
        Self { warnings: Vec::from_iter(warning), ..Self::default() }
    }
}

impl Target {
    /// Asks whether the member would take the change.
    pub async fn check(&self, change: Change<'_>) -> Result<Staged, Failure> {
        let Change { manifest, follows, .. } = change;
        let (name, key) = (self.name(), manifest.key());
        let plain = Fitted::plain(manifest, Some(follows));
        let foundations = (!change.dry_run).then_some(change.foundations);
        // A create most likely finds the name free, and an update finds its copy. Either way one round trip is enough.
        let (mut answer, live) = if change.creating {
            match self.apply_founded(&plain, Guard::Absent, true, foundations).await {
                Err(Failure::Raced) => (Err(Failure::Raced), self.read_for(manifest).await?),
                answer => (answer, None),
            }
        } else {
            let (answer, live) = futures::join!(
                self.apply_founded(&plain, Guard::Unguarded, true, foundations),
                self.read_for(manifest)
            );
            (answer, live?)
        };
        let mut autoscaled = false;
        if let Some(live) = &live {
            if let Some(staged) = self.obstacle(change, live)? {
                return Ok(staged);
            }
            let fitted = self.fit(manifest, Some(follows), &live.object).await?;
            if change.creating || fitted.is_carried() {
                answer = self.apply(&fitted, Guard::Unguarded, true).await;
            }
            autoscaled = fitted.autoscaled;
        }
        let unchecked = |lacks: &str| {
            Ok(Staged::not_now(Some(format!(
                "{key} was not checked on member {name}, which does not have its {lacks} yet"
            ))))
        };
        let reply = match answer {
            Err(Failure::NoNamespace) if change.dry_run => return unchecked("namespace"),
            Err(Failure::KindNotServed) if change.dry_run && (change.foundations)(&crd_key(manifest)).is_some() => {
                return unchecked("CRD");
            }
            Err(Failure::NoAccount(_)) if change.brings_account => return unchecked("ServiceAccount"),
            answer => answer?,
        };
        let warnings = self.remarks(change, autoscaled, &reply);
        let adopting = live.as_ref().is_some_and(|live| live.copy.is_none());
        let (needs, live) = (Live::needs(live.as_ref()), live.map(|live| live.object));
        let after = if live.is_some() { reply.json().unwrap_or_default() } else { Value::Null };
        let held = adopting || kinds::irreversible(&key.kind, live.as_ref(), &after);
        Ok(Staged { warnings, needs, progress: if held { Progress::Held } else { Progress::Accepted }, live })
    }

    /// The warnings that go with a member's consent.
    pub(super) fn remarks(&self, change: Change<'_>, autoscaled: bool, reply: &Reply) -> Vec<String> {
        let (manifest, name) = (change.manifest, self.name());
        let ignored = (autoscaled && manifest.knowledge.replicas_of(&manifest.body) != change.replicas_before)
            .then(|| format!("member {name} leaves the replicas of {} to its autoscaler", manifest.key()));
        ignored.into_iter().chain(reply.warnings.iter().map(|warning| format!("{}: {warning}", self.site))).collect()
    }

    /// What stands in the way of writing over `live` at admission.
    pub(super) fn obstacle(&self, change: Change<'_>, live: &Live) -> Result<Option<Staged>, Failure> {
        let (manifest, key) = (change.manifest, change.manifest.key());
        let Some(copy) = &live.copy else {
            return match manifest.terms.existing {
                Existing::Adopt => Ok(None),
                Existing::Refuse if key.kind.is("", "Namespace") => Ok(Some(Staged::not_now(None))),
                Existing::Refuse => Err(Failure::foreign()),
            };
        };
        let why = match () {
            () if copy.origin.owner != manifest.origin.owner && !copy.orphaned => {
                return Err(Failure::name_taken(Some(copy)));
            }
            () if copy.unmanaged => "its operator has taken the copy over with lockstep.dev/managed: \"false\"",
            () if copy.deleting => "an earlier copy is being deleted there; this one follows in the background",
            () if copy.orphaned || (change.creating && copy.origin.uid != manifest.origin.uid) => {
                "it holds the copy of an earlier object of this name, which is replaced in the background"
            }
            () => return Ok(None),
        };
        Ok(Some(Staged::not_now(Some(format!("{} is not written with {key}: {why}", self.site)))))
    }

    /// Makes the write that `staged` was the dry run of.
    pub async fn commit(&self, change: Change<'_>, staged: Staged) -> Result<(), Failure> {
        if staged.progress == Progress::Written {
            return Ok(());
        }
        let (mut live, follows) = (staged.live, change.attempt());
        let change = Change { follows: &follows, ..change };
        for _ in 0..ATTEMPTS {
            let written = match &live {
                None => self
                    .apply(&Fitted::plain(change.manifest, Some(change.follows)), Guard::Absent, false)
                    .await
                    .map(drop),
                Some(live) => {
                    let fitted = self.fit(change.manifest, Some(change.follows), live).await?;
                    match fitted.is_carried() {
                        true => self.apply_past_status(&fitted, live).await,
                        false => self.apply(&fitted, Guard::Same(live), false).await.map(drop),
                    }
                }
            };
            if !matches!(written, Err(Failure::Raced)) {
                return written;
            }
            let again = self.check(Change { creating: false, ..change }).await?;
            let ours = |live: &Value| {
                self.view(change.manifest, live).is_some_and(|copy| copy.origin.uid == change.manifest.origin.uid)
            };
            if !again.is_writable() || !again.live.as_ref().is_none_or(ours) {
                break;
            }
            live = again.live;
        }
        Err(Failure::Raced)
    }

    /// Writes values that were read from `live`, unless they may have changed. A busy controller moves the
    /// resourceVersion with each new status, which is no reason for another dry run.
    async fn apply_past_status(&self, fitted: &Fitted<'_>, live: &Value) -> Result<(), Failure> {
        let content = |object: &Value| {
            let mut object = object.clone();
            retain(&mut object, "", |field| field != "status");
            retain(&mut object, "/metadata", |field| !matches!(field, "resourceVersion" | "managedFields"));
            object
        };
        let mut current = live.clone();
        for _ in 0..STATUS_RACES {
            match self.apply(fitted, Guard::Unchanged(&current), false).await {
                Err(Failure::Raced) => {}
                written => return written.map(drop),
            }
            match self.read_for(fitted.manifest).await? {
                Some(now) if content(&now.object) == content(live) => current = now.object,
                _ => break,
            }
        }
        Err(Failure::Raced)
    }

    fn view(&self, manifest: &Manifest, object: &Value) -> Option<crate::plan::CopyView> {
        crate::plan::CopyView::read(object, &self.hub.stamp.hub, &manifest.knowledge, false)
    }
}
