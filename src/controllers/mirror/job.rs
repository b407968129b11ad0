//! Some of a Mirror's places on one site, from fresh reads.
//!
//! As for propagated objects, the copies are read first, then the hub, and each write names its copy's version.

use std::time::Duration;

use futures::future::{join_all, try_join_all};

use super::{
    GATHER, Mirrors,
    pass::{NO_MIRROR, without_looking},
    rule_id,
};
use crate::{
    api::{CopyState, Existing, ObjectKey, json::Object},
    controllers::owned::{self, Memory, Outcome, RETRY_CEILING},
    deliver::{Failure, Live, Target, strays},
    hub::Watched,
    member::Sight,
    plan::{Facts, Manifest, MirrorPlan, Overlay, Place, Site, Snapshot, Step, Want, Wish, decide_for},
};

/// The places that share one reading of the hub.
const BATCH: usize = 16;

/// The fingerprint of the plan that was followed, what came of it, and whether the place was to be vacant.
type Looked = (Option<u64>, Result<Outcome, Failure>, bool);

impl Mirrors {
    pub(super) async fn job(&self, site: &Site, owner: ObjectKey) -> Option<Duration> {
        let mut batch = owned::take(&mut self.books.lock().get_mut(&owner)?.tracks, site, BATCH);
        if batch.is_empty() {
            return None;
        }
        let looked = self.look(site, &owner, &mut batch).await;
        let looked = looked.unwrap_or_else(|failure| vec![(None, Err(failure), false); batch.len()]);
        for ((key, memory), (fingerprint, outcome, vacant)) in batch.into_iter().zip(looked) {
            // A member's watch shows only copies, and only if the member allows it.
            let is_blind = |name| vacant || matches!(self.context.watches.sight(name, &key), Sight::Blind);
            let recheck = site.member().is_some_and(is_blind).then_some(RETRY_CEILING);
            let outcome = outcome.unwrap_or_else(|failure| Outcome::Retry(failure.state(), failure.to_string(), None));
            let place = Place { site: site.clone(), key };
            tracing::debug!(mirror = %owner, %place, ?outcome, "job done");
            if let Some(track) = self.books.lock().get_mut(&owner).and_then(|book| book.tracks.get_mut(&place)) {
                track.finish(memory, fingerprint, outcome, recheck);
            }
        }
        self.passes.add(owner, GATHER);
        Some(Duration::ZERO)
    }

    async fn look(
        &self,
        site: &Site,
        owner: &ObjectKey,
        batch: &mut [(ObjectKey, Memory)],
    ) -> Result<Vec<Looked>, Failure> {
        let hub = &self.context.hub;
        let target = Target::at(hub, &self.context.members, site).await?;
        let lives = join_all(batch.iter().map(|(key, _)| self.read(&target, key))).await;
        let rules = hub.current_rules().await.map_err(Failure::of_hub)?;
        let mirror = rules.get(&rule_id(owner)).and_then(|rule| rule.mirror());
        let inputs = match mirror {
            Some(mirror) => hub.read_inputs(mirror).await,
            None => Default::default(),
        };

        // No copy goes because of what the cache says of its namespace.
        let mut overlay = Overlay::new(&**hub);
        let doubtful: Vec<ObjectKey> = {
            let cached = mirror.map(|mirror| hub.snapshot(&rules, &**hub).plan_mirror(mirror, &inputs));
            let stays = |key: &ObjectKey| {
                cached
                    .as_ref()
                    .is_none_or(|plan| plan.want(&Place { site: site.clone(), key: key.clone() }) == Want::Copy)
            };
            let present = batch.iter().zip(&lives).filter(|(_, live)| matches!(live, Ok((_, Some(_)))));
            present
                .filter(|((key, _), _)| !stays(key))
                .filter_map(|((key, _), _)| key.namespace())
                .map(ObjectKey::for_namespace)
                .collect()
        };
        let found = try_join_all(doubtful.iter().map(|key| hub.read(&rules, key))).await.map_err(Failure::of_hub)?;
        doubtful.into_iter().zip(found).for_each(|(key, namespace)| overlay.put(key, namespace));

        let snapshot = hub.snapshot(&rules, &overlay);
        let plan = mirror.map(|mirror| snapshot.plan_mirror(mirror, &inputs));
        let mut visits = Vec::new();
        for ((key, memory), live) in batch.iter_mut().zip(lives) {
            let place = Place { site: site.clone(), key: key.clone() };
            let (target, plan) = (&target, plan.as_ref());
            visits.push(async move {
                let want = plan.map_or(Want::Nothing, |plan| plan.want(&place));
                let fingerprint = plan.map_or(NO_MIRROR, |plan| plan.fingerprint(&want));
                let outcome = match live {
                    Ok((watched, live)) => {
                        let visit = Visit { target, snapshot, owner, plan, place, watched, live, fingerprint };
                        visit.converge(&want, memory).await.inspect_err(|_| memory.forget_write())
                    }
                    Err(failure) => Err(failure),
                };
                (Some(fingerprint), outcome, want == Want::Vacant)
            });
        }
        Ok(join_all(visits).await)
    }

    async fn read(&self, target: &Target, key: &ObjectKey) -> Result<(Watched, Option<Live>), Failure> {
        let hub = &self.context.hub;
        let watched = hub.watched(&hub.rules(), &key.kind).ok_or(Failure::KindNotServed)?;
        let live = target.in_time(target.read(&watched.resource, &watched.knowledge, key)).await?;
        Ok((watched, live))
    }
}

/// One place, as it was just read.
struct Visit<'a> {
    target: &'a Target,
    snapshot: Snapshot<'a>,
    owner: &'a ObjectKey,
    /// `None` if the hub has no such Mirror.
    plan: Option<&'a MirrorPlan<'a>>,
    place: Place,
    watched: Watched,
    live: Option<Live>,
    fingerprint: u64,
}

impl Visit<'_> {
    async fn converge(&self, want: &Want, memory: &mut Memory) -> Result<Outcome, Failure> {
        let (live, stands) = (self.live.as_ref(), |state, why: &str| Ok(Outcome::Stands(state, why.into())));
        memory.version = live.map(|live| live.object.resource_version().into());
        if let Some(outcome) = without_looking(want) {
            return Ok(outcome);
        }
        let copy = live.and_then(|live| live.copy.as_ref());
        let manifest = self.plan.filter(|_| *want == Want::Copy).map(|plan| plan.manifest(&self.place.key));
        let manifest = manifest.transpose().map_err(Failure::Refused)?;
        let wish = match (&manifest, self.plan) {
            (Some(manifest), _) => Wish::Copy(manifest),
            (None, Some(plan)) => Wish::Unplaced { uid: &plan.mirror.uid },
            (None, None) => Wish::Unknown,
        };
        let waited = copy.map(|copy| memory.sight(copy)).unwrap_or_default();
        let confirmed = copy.and_then(|copy| memory.confirmed(copy));
        let (epoch, now) = (&self.snapshot.stamp.epoch, self.snapshot.now);
        let step = decide_for(Some(self.owner), &Facts { wish, seen: Live::seen(live), confirmed, waited, epoch, now });
        let adopts = self.plan.is_some_and(|plan| plan.mirror.spec.existing == Existing::Adopt);
        match (step, live, want) {
            (Step::Confirm | Step::Inspect, ..) if self.matches(manifest.as_ref()).await? => {
                copy.inspect(|copy| memory.confirm(copy));
                Ok(Outcome::InStep)
            }
            (Step::Conflict, ..) => Err(Failure::name_taken(copy)),
            (Step::Wait(left), ..) => Ok(Outcome::Retry(
                CopyState::Pending,
                "it holds a write that the hub has not stored".into(),
                Some(left),
            )),
            (Step::AwaitGone, ..) => Ok(Outcome::Retry(CopyState::Removing, "it is being deleted".into(), None)),
            (Step::Unmanaged, ..) => {
                stands(CopyState::Suspended, "it has the annotation lockstep.dev/managed: \"false\"")
            }
            (Step::Nothing | Step::Orphan, Some(live), Want::Vacant) => match copy {
                _ if live.object.is_deleting() => {
                    Ok(Outcome::Retry(CopyState::Removing, "it is being deleted".into(), None))
                }
                None if adopts => self.write(None, memory).await,
                Some(copy) if adopts && step == Step::Orphan && !copy.unmanaged => self.write(None, memory).await,
                _ => Err(Failure::name_taken(copy)),
            },
            (Step::Nothing, None, Want::Vacant) => Ok(Outcome::InStep),
            (Step::Nothing | Step::Orphan, _, Want::Barred(why)) => stands(CopyState::Rejected, why),
            (Step::Confirm | Step::Inspect | Step::Create | Step::Overwrite | Step::Adopt, ..) => {
                self.write(manifest.as_ref(), memory).await
            }
            (Step::Withdraw | Step::Remove, ..) => self.write(None, memory).await,
            _ => Ok(Outcome::Gone),
        }
    }

    /// Whether the copy has the manifest's content, and no other key.
    async fn matches(&self, manifest: Option<&Manifest>) -> Result<bool, Failure> {
        let Some((manifest, Live { object, .. })) = manifest.zip(self.live.as_ref()) else { return Ok(false) };
        Ok(strays(manifest, object).is_none()
            && !self.target.in_time(self.target.has_drifted(manifest, object)).await?)
    }

    /// Writes the manifest, or without one removes what is there.
    async fn write(&self, manifest: Option<&Manifest>, memory: &mut Memory) -> Result<Outcome, Failure> {
        let Self { target, place, .. } = self;
        while let Err(pause) = memory.pace(self.fingerprint) {
            // One change may take two writes, which is no fight.
            if pause < GATHER * 5 {
                tokio::time::sleep(pause).await;
                continue;
            }
            return Ok(Outcome::Retry(CopyState::Drifted, "something else keeps changing it".into(), Some(pause)));
        }
        let foundations = |key: &ObjectKey| self.snapshot.foundation(key, place.site.member()?);
        // No deadline here: a recreation must not be cut off between its two halves.
        match (manifest, &self.live) {
            (Some(manifest), None) => target.create(manifest, &foundations).await?,
            (Some(manifest), Some(live)) => target.rewrite(manifest, live, &foundations).await?,
            (None, Some(live)) => {
                target.remove(&self.watched.resource, &place.key, &live.object).await?;
                tracing::info!(mirror = %self.owner, %place, "removed a destination");
            }
            (None, None) => {}
        }
        Ok(Outcome::Wrote)
    }
}
