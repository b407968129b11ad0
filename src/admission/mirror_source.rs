//! Carries a change of a Mirror's source to its destinations during admission. No destination can deny it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{Admission, Review, Verdict, review::Operation};
use crate::{
    api::{ObjectKey, json::Object, marks},
    client::ApiError,
    deliver::{Change, Failure, Target, is_set_in_stone},
    plan::{Content, Inputs, MirrorPlan, MirrorRule, Objects, Overlay, Place, Rules, Site, Snapshot, Want},
};

const WRITES_PER_SITE: usize = 16;
/// Of the time for which the hub waits, this much is kept for the verdict.
const MARGIN: Duration = Duration::from_secs(3);

/// A Mirror's inputs as stored, and as the request would leave them.
struct Fed {
    mirror: Arc<MirrorRule>,
    before: Inputs,
    after: Inputs,
}

/// One destination whose manifest changes.
struct Write<'a> {
    before: &'a MirrorPlan<'a>,
    after: &'a MirrorPlan<'a>,
    place: Place,
}

impl Admission {
    /// [`Admission::validate`], and then the destinations of the Mirrors that the object is a source of.
    pub(super) async fn validate_and_mirror(&self, review: &Review) -> Result<Verdict, ApiError> {
        let deadline = Instant::now() + self.registration.timeout.saturating_sub(MARGIN);
        let (verdict, fed) = futures::join!(self.validate(review), self.fed_by(review));
        let mut verdict = verdict?;
        let late =
            |why: &str| format!("the mirrors of {} follow in the background: {why}", ObjectKey::of(&review.object));
        match fed {
            _ if verdict.is_denied() => {}
            Ok(None) => {}
            Ok(Some((rules, fed))) => {
                let warnings = Mutex::new(Vec::new());
                match timeout_at(deadline, Box::pin(self.mirror(review, &rules, &fed, &warnings))).await {
                    Ok(Ok(())) => {}
                    Ok(Err(why)) => verdict.warnings.push(late(&why)),
                    Err(_) => verdict.warnings.push(late("the deadline passed before all were written")),
                }
                verdict.warnings.extend(warnings.into_inner());
            }
            Err(error) => verdict.warnings.push(late(&error.to_string())),
        }
        Ok(verdict)
    }

    async fn fed_by(&self, review: &Review) -> Result<Option<(Arc<Rules>, Vec<Fed>)>, ApiError> {
        let (object, key) = (&review.object, ObjectKey::of(&review.object));
        let background = object.annotation(marks::MODE).is_some_and(|mode| mode.eq_ignore_ascii_case("Background"));
        if !matches!(key.kind.parts(), ("", "ConfigMap" | "Secret")) || object.is_deleting() || background {
            return Ok(None);
        }
        let concerned = |rules: &Rules| -> Vec<Arc<MirrorRule>> {
            rules.mirrors().filter(|mirror| !mirror.deleting && mirror.sources.contains(&key)).cloned().collect()
        };
        let rules = match self.hub.rules_as_of(review.arrived).await {
            Err(_) if concerned(&self.hub.rules()).is_empty() => return Ok(None),
            rules => rules?,
        };
        let mirrors = concerned(&rules);
        let stored = join_all(mirrors.iter().map(|mirror| self.hub.read_inputs(mirror))).await;
        let feed = |(mirror, mut before): (Arc<MirrorRule>, Inputs)| {
            let mut after = before.clone();
            before.insert(key.clone(), Ok((review.operation == Operation::Update).then(|| review.old_object.clone())));
            after.insert(key.clone(), Ok(Some(object.clone())));
            Fed { mirror, before, after }
        };
        let fed: Vec<Fed> = mirrors.into_iter().zip(stored).map(feed).collect();
        Ok((!fed.is_empty()).then_some((rules, fed)))
    }

    /// An error says why nothing was written.
    async fn mirror(
        &self,
        review: &Review,
        rules: &Rules,
        fed: &[Fed],
        warnings: &Mutex<Vec<String>>,
    ) -> Result<(), String> {
        // A named namespace may have been made an instant ago.
        let mut overlay = Overlay::new(&*self.hub);
        let named =
            fed.iter().flat_map(|fed| &fed.mirror.spec.destinations).filter_map(|each| each.namespace.as_deref());
        let unknown: Vec<_> = named.map(ObjectKey::for_namespace).filter(|key| self.hub.get(key).is_none()).collect();
        let found = join_all(unknown.iter().map(|key| self.hub.read(rules, key))).await;
        unknown.into_iter().zip(found).for_each(|(key, found)| overlay.put(key, found.ok().flatten()));

        let (snapshot, namespaces) = (self.hub.snapshot(rules, &overlay), self.hub.namespaces());
        let plans: Vec<_> = (fed.iter())
            .map(|fed| (snapshot.plan_mirror(&fed.mirror, &fed.before), snapshot.plan_mirror(&fed.mirror, &fed.after)))
            .filter(|(before, after)| before.content != after.content || matches!(after.content, Content::Frozen(_)))
            .collect();
        let mut sites = BTreeMap::<Site, Vec<Write>>::new();
        for (before, after) in &plans {
            let owner = &after.mirror.key;
            let warn = |text: String| warnings.lock().push(format!("{owner} {text}"));
            match (&before.content, &after.content) {
                (_, Content::Nothing(cause)) => {
                    warn(format!("has nothing to copy, so its copies go: {}", cause.message))
                }
                (_, Content::Frozen(cause) | Content::LastGood(cause)) => {
                    warn(format!("leaves its destinations as they are: {}", cause.message))
                }
                // If the hub dropped the request, there would be no content to go back to.
                (Content::Frozen(_) | Content::LastGood(_), _) => warn("resumes in the background".into()),
                _ => {
                    for place in snapshot.places(after.mirror, &namespaces) {
                        match after.want(&place) {
                            Want::Copy => {
                                sites.entry(place.site.clone()).or_default().push(Write { before, after, place })
                            }
                            Want::Barred(why) => warn(format!("does not write {place}: {why}")),
                            Want::Circular => warn(format!("does not write {place}, which feeds its source")),
                            Want::AwaitNamespace => warn(format!("waits for the namespace of {place}")),
                            Want::Vacant | Want::Nothing | Want::Frozen => {}
                        }
                    }
                }
            }
        }
        if sites.is_empty() {
            return Ok(());
        }
        if !review.dry_run {
            let Some(request) = self.request(review).await.map_err(|error| error.to_string())? else { return Ok(()) };
            self.rehearse(&request).await.map_err(|why| format!("the hub may refuse it: {why}"))?;
        }
        join_all(sites.iter().map(|(site, writes)| self.write_site(snapshot, site, writes, review.dry_run, warnings)))
            .await;
        Ok(())
    }

    async fn write_site(
        &self,
        snapshot: Snapshot<'_>,
        site: &Site,
        writes: &[Write<'_>],
        dry_run: bool,
        warnings: &Mutex<Vec<String>>,
    ) {
        let away = |failure| {
            warnings.lock().push(format!("{site} does not answer, so its mirrors follow in the background: {failure}"))
        };
        let target = match Target::at(&self.hub, &self.members, site).await {
            Ok(target) => target,
            Err(failure) => return away(failure),
        };
        let each: Vec<_> = writes.iter().map(|write| write.make(snapshot, &target, dry_run)).collect();
        let mut outcomes = stream::iter(each).buffered(WRITES_PER_SITE).zip(stream::iter(writes));
        while let Some((outcome, Write { after, place, .. })) = outcomes.next().await {
            match outcome {
                Ok(said) => warnings.lock().extend(said),
                Err(failure @ Failure::Unreachable(_)) => return away(failure),
                Err(failure) => warnings.lock().push(format!(
                    "{} has not written {place}, and goes on in the background: {failure}",
                    after.mirror.key
                )),
            }
        }
    }
}

impl Write<'_> {
    /// Returns warnings.
    async fn make(&self, snapshot: Snapshot<'_>, target: &Target, dry_run: bool) -> Result<Vec<String>, Failure> {
        let Self { before, after, place } = self;
        let manifest = after.manifest(&place.key).map_err(Failure::Refused)?;
        let earlier = before.manifest(&place.key).ok().filter(|_| before.want(place) == Want::Copy);
        let foundations = |key: &ObjectKey| snapshot.foundation(key, place.site.member()?);
        let change = Change { dry_run, ..Change::between(earlier.as_ref(), &manifest, false, &foundations) };
        // No destination's answer bears on another's, so each is a lone write.
        let first = async {
            match dry_run {
                true => target.check(change).await,
                false => target.venture(change, target.glance(change).await?).await,
            }
        };
        let mut staged = match target.in_time(first).await {
            // Admission never removes a copy, not even to make it anew.
            Err(Failure::Refused(why)) => {
                let live = target.in_time(target.read_for(&manifest)).await?;
                let stuck = live.is_some_and(|live| is_set_in_stone(&manifest, &live.object));
                return Err(if stuck {
                    Failure::Later("it has to be recreated".into())
                } else {
                    Failure::Refused(why)
                });
            }
            staged => staged?,
        };
        let warnings = std::mem::take(&mut staged.warnings);
        match (staged.is_writable(), dry_run) {
            (true, false) => target.in_time(target.commit(change, staged)).await?,
            (false, false) if warnings.is_empty() => {
                return Err(Failure::Later("the write could not be undone".into()));
            }
            _ => {}
        }
        Ok(warnings)
    }
}
