//! Syncs some of an owner's copies on one cluster, from fresh reads.
//!
//! The order is the safeguard. The copies are read first, then the hub, and each write names the
//! version of its copy. So whatever admission wrote meanwhile is either seen by the plan or makes the
//! write fail.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::Instant;

use super::{
    context::Context,
    dependents,
    desired::{DesiredCopy, DesiredSet},
    execute::{self, Removal},
    lookups::Lookups,
    report::SyncResult,
    requeue::Requeue,
    source::{CopyRead, Source},
    tracker::{CopyTracker, SyncRequest, Work},
};
use crate::{
    deliver::{ClusterWriter, DeliveryError, LiveObject, Patience, conflict_error},
    member::CacheLookup,
    plan::{Action, ClusterRef, CopyRef, FreshObjects, Manifest, Rules, decide},
};

/// This many copies share one reading of the hub.
const BATCH: usize = 16;
/// `kubectl delete -f` may delete a dependency a moment before the object that is kept and needs it.
const MAX_DELETION_DELAY: Duration = Duration::from_secs(5);

/// Does the work that is queued for one source on one cluster.
pub(super) struct Syncer<S> {
    pub context: Arc<Context>,
    pub source: Arc<S>,
    pub cluster: ClusterRef,
}

/// What was read from the hub, after the copies.
struct HubState<'a> {
    rules: Arc<Rules>,
    objects: FreshObjects<'a>,
    set: DesiredSet,
}

/// A queued sync whose copy has been read.
struct ReadCopy<'a> {
    at: &'a CopyRef,
    request: &'a SyncRequest,
    live: Option<LiveObject>,
}

impl<S: Source> Syncer<S> {
    pub async fn sync(&self, key: S::Key) -> Requeue {
        let handle = self.source.handle();
        let batch = handle.tracker.start(&key, &self.cluster, BATCH);
        if batch.is_empty() {
            return Requeue::Never;
        }
        // A deletion first gives up on a slow cluster in time, so that a finalizer can come off.
        let has_failed = |(at, _): &(CopyRef, Work)| {
            self.with_tracker(&key, at, |tracker| tracker.has_failed()) == Some(true)
        };
        let patience = if batch.iter().all(has_failed) {
            Patience::Long
        } else {
            Patience::Short
        };
        let writer =
            ClusterWriter::connect_to(&self.context.hub, &self.context.members, &self.cluster)
                .await
                .map(|writer| writer.with_patience(patience));
        let mut syncs = Vec::new();
        let mut lookups = Vec::new();
        for (at, work) in &batch {
            match work {
                Work::Sync(request) => syncs.push((at, request)),
                Work::Lookup(manifest) => {
                    lookups.push(self.look_up(&key, writer.as_ref().ok(), at, manifest))
                }
            }
        }
        futures::join!(
            self.sync_copies(&key, writer.as_ref(), &syncs),
            join_all(lookups)
        );
        handle.queue.add(key, S::CONFIG.debounce);
        if batch.len() == BATCH {
            Requeue::After(Duration::ZERO)
        } else {
            Requeue::Never
        }
    }

    async fn sync_copies(
        &self,
        key: &S::Key,
        writer: Result<&ClusterWriter, &DeliveryError>,
        syncs: &[(&CopyRef, &SyncRequest)],
    ) {
        let writer = match writer {
            Ok(writer) => writer,
            Err(error) => {
                for (at, request) in syncs {
                    self.finish(key, at, request, Err(error.clone()));
                }
                return;
            }
        };

        // First the copies.
        let reads: Vec<_> = syncs
            .iter()
            .map(|(at, request)| read(writer, at, request))
            .collect();
        let mut copies = Vec::new();
        for ((at, request), live) in syncs.iter().zip(join_all(reads).await) {
            match live {
                Ok(live) if is_already_gone(request, live.as_ref()) => {
                    self.finish(key, at, request, Ok(SyncResult::Gone))
                }
                Ok(live) => copies.push(ReadCopy { at, request, live }),
                Err(error) => self.finish(key, at, request, Err(error)),
            }
        }
        if copies.is_empty() {
            return;
        }

        // Then the hub, and then the writes.
        let hub = self.read_hub(key, &copies).await;
        let mut writes = Vec::new();
        for copy in &copies {
            let hub = &hub;
            writes.push(async move {
                let result = match hub {
                    Ok(hub) => self.sync_copy(key, writer, hub, copy).await,
                    Err(error) => Err(error.clone()),
                };
                self.finish(key, copy.at, copy.request, result);
            });
        }
        join_all(writes).await;
    }

    async fn read_hub(
        &self,
        key: &S::Key,
        copies: &[ReadCopy<'_>],
    ) -> Result<HubState<'_>, DeliveryError> {
        let rules = self
            .context
            .hub
            .consistent_rules()
            .await
            .map_err(DeliveryError::of_hub)?;
        let mut objects = FreshObjects::new(&*self.context);
        let reads: Vec<CopyRead> = copies
            .iter()
            .map(|copy| CopyRead {
                at: copy.at.clone(),
                queued: copy.request.action,
                exists: copy.live.is_some(),
            })
            .collect();
        // A member that has left keeps its copies as they are.
        let has_left = self
            .cluster
            .member()
            .is_some_and(|name| !rules.members.contains_key(name));
        let set = if has_left {
            DesiredSet::default()
        } else {
            self.source
                .desired_now(key, &reads, &rules, &mut objects)
                .await?
        };
        Ok(HubState {
            rules,
            objects,
            set,
        })
    }

    /// Decides about one copy again, and carries that out.
    async fn sync_copy(
        &self,
        key: &S::Key,
        writer: &ClusterWriter,
        hub: &HubState<'_>,
        ReadCopy { at, request, live }: &ReadCopy<'_>,
    ) -> Result<SyncResult, DeliveryError> {
        let Some(copy) = hub.set.copies.iter().find(|copy| copy.at == **at) else {
            return Ok(SyncResult::Stale);
        };
        // Only a reconcile knows whether the wave of a changed manifest has begun.
        let has_new_wave = copy.wave.is_some() && copy.fingerprint() != request.desired;
        if has_new_wave || copy.kind != request.kind {
            return Ok(SyncResult::Stale);
        }

        let live = live.as_ref();
        let observed = live.and_then(|live| live.copy.as_ref());
        self.with_tracker(key, at, |tracker| {
            tracker.note_read(
                request,
                copy.fingerprint(),
                observed.map(|it| it.fingerprint()),
            )
        });
        let waited = observed
            .and_then(|observed| self.with_tracker(key, at, |tracker| tracker.waited(observed)));
        let snapshot = self.context.hub.snapshot(&hub.rules, &hub.objects);
        let action = decide(&copy.decision_input(
            &hub.set.ownership,
            LiveObject::observed(live),
            waited.unwrap_or_default(),
            &snapshot.identity.epoch,
            snapshot.now,
        ));
        if !action.is_allowed_if_queued_as(request.action) {
            return Ok(SyncResult::Stale);
        }
        if let (Action::Wait(_), Some(observed)) = (action, observed) {
            self.with_tracker(key, at, |tracker| tracker.wait_for(observed));
        }

        match (action, copy.desired.manifest(), live) {
            (Action::Conflict, ..) => Err(conflict_error(&hub.set.ownership, observed)),
            (Action::Nothing | Action::LeaveOrphan, ..) => Ok(SyncResult::Gone),
            (_, Some(manifest), _) => {
                let write = execute::Write {
                    context: &self.context,
                    writer,
                    snapshot,
                    set: &hub.set,
                    copy,
                    manifest,
                };
                write.run(action, live).await
            }
            (action, None, Some(live)) if action.is_removal() => {
                self.remove(key, writer, hub, copy, live, action).await
            }
            _ => Ok(SyncResult::Stale),
        }
    }

    async fn remove(
        &self,
        key: &S::Key,
        writer: &ClusterWriter,
        hub: &HubState<'_>,
        copy: &DesiredCopy,
        live: &LiveObject,
        action: Action,
    ) -> Result<SyncResult, DeliveryError> {
        let may_delay = || {
            let delayed = self.with_tracker(key, &copy.at, CopyTracker::delay_deletion);
            delayed.is_some_and(|delayed| delayed < MAX_DELETION_DELAY)
        };
        let removal = Removal {
            context: &self.context,
            writer,
            resource: &copy.kind.resource,
            desired: &copy.desired,
            live,
        };
        let (Action::DeleteWhenUnused, Some(observed)) = (action, &live.copy) else {
            // Someone may be waiting for the finalizer.
            return writer.with_timeout(removal.run(action, may_delay)).await;
        };
        let snapshot = self.context.hub.snapshot(&hub.rules, &hub.objects);
        if let Some(dependent) =
            dependents::find_on_member(&self.context, writer, snapshot, observed).await?
        {
            return Ok(SyncResult::NeededBy(dependent));
        }
        let since = self.with_tracker(key, &copy.at, |tracker| tracker.unused_since(observed));
        let since = since.unwrap_or_else(Instant::now);
        if self
            .source
            .may_be_needed_on_hub(&copy.at, since, &hub.rules, &hub.objects)
            .await?
        {
            return Ok(SyncResult::Stale);
        }
        removal.run(action, may_delay).await
    }

    fn finish(
        &self,
        key: &S::Key,
        at: &CopyRef,
        request: &SyncRequest,
        result: Result<SyncResult, DeliveryError>,
    ) {
        let result = result.unwrap_or_else(SyncResult::Failed);
        tracing::debug!(copy = %at.key, action = ?request.action, result = result.name(), "synced");
        // A member that has accepted a write of a kind may now allow a watch of it too.
        if let (SyncResult::Wrote, Some(member)) = (&result, at.cluster.member())
            && matches!(
                self.context.watches.lookup(member, &at.key),
                CacheLookup::Unwatched
            )
        {
            self.context.watches.recheck_capabilities(member);
        }
        self.with_tracker(key, at, |tracker| tracker.finish_sync(request, result));
    }

    /// Asks the member for whichever of the copy's lookups are due.
    async fn look_up(
        &self,
        key: &S::Key,
        writer: Option<&ClusterWriter>,
        at: &CopyRef,
        manifest: &Manifest,
    ) {
        // The tracker has other lookups by now if the manifest has changed.
        let with_lookups = |with: &mut dyn FnMut(&mut Lookups)| {
            self.with_tracker(key, at, |tracker| {
                if let Some(lookups) = tracker
                    .lookups
                    .as_mut()
                    .filter(|lookups| lookups.hash == manifest.hash)
                {
                    with(lookups);
                }
            });
        };
        let (mut classes_are_due, mut diagnosis_is_due) = (false, false);
        with_lookups(&mut |lookups| {
            classes_are_due = lookups.classes_due_in(manifest) == Some(Duration::ZERO);
            diagnosis_is_due = lookups.diagnosis_due_in() == Some(Duration::ZERO);
        });
        if let Some(writer) = writer {
            if classes_are_due {
                let missing = writer.missing_classes(manifest).await;
                with_lookups(&mut |lookups| {
                    lookups.missing_classes = Some((missing.clone(), Instant::now()))
                });
            }
            if diagnosis_is_due
                && let CacheLookup::Synced(Some(copy)) =
                    self.context.watches.lookup(writer.name(), &at.key)
            {
                let diagnosis = writer.diagnose(manifest, &copy).await;
                with_lookups(&mut |lookups| {
                    lookups.diagnosis = Some((diagnosis.clone(), Instant::now()))
                });
            }
        }
        self.with_tracker(key, at, CopyTracker::finish_lookup);
    }

    fn with_tracker<T>(
        &self,
        key: &S::Key,
        at: &CopyRef,
        with: impl FnOnce(&mut CopyTracker) -> T,
    ) -> Option<T> {
        self.source.handle().tracker.with_copy(key, at, with)
    }
}

async fn read(
    writer: &ClusterWriter,
    at: &CopyRef,
    request: &SyncRequest,
) -> Result<Option<LiveObject>, DeliveryError> {
    let read = writer.read(&request.kind.resource, &request.kind.kind_config, &at.key);
    // A deletion gives up on a slow cluster in time, and leaves it a tombstone.
    if matches!(
        request.action,
        Action::Delete | Action::MarkOrphan | Action::HandOver
    ) {
        return writer.with_timeout(read).await;
    }
    read.await
}

/// Whether the read alone shows that there is nothing to remove, so that the hub need not be asked.
fn is_already_gone(request: &SyncRequest, live: Option<&LiveObject>) -> bool {
    match live {
        None => request.action.is_removal() || request.action == Action::CheckAbsent,
        Some(live) => request.action.is_removal() && live.copy.is_none(),
    }
}
