//! Takes Lockstep's finalizer and annotation off every object of the hub.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    api::{ClusterPropagation, GroupKind, ObjectKey, Propagation, Resource, json::Object, marks, text},
    client::{ApiError, Call, Catalog, Client, Source},
};

const AT_ONCE: usize = 16;
/// An API server goes on calling a webhook for a moment after its configuration was deleted.
const FRUITLESS_ROUNDS: usize = 5;
const PAUSE: Duration = Duration::from_secs(1);

/// Goes over the hub until it finds nothing, since a write that was under way may still bring a finalizer. Returns the
/// number of objects.
pub async fn release_all(client: &Client) -> Result<usize> {
    let mut resources = stored_kinds(client).await?;
    let (recorded, mut released, mut fruitless) = (recorded_kinds(client).await?, BTreeSet::new(), 0);
    loop {
        let marked = find_marked(client, &mut resources, &recorded).await?;
        if marked.is_empty() {
            return Ok(released.len());
        }
        let (before, mut failures) = (released.len(), Vec::new());
        let mut outcomes = stream::iter(&marked)
            .map(|(resource, object)| async move { (ObjectKey::of(object), release(client, resource, object).await) })
            .buffer_unordered(AT_ONCE);
        while let Some((key, outcome)) = outcomes.next().await {
            match outcome {
                Ok(()) => drop(released.insert(key)),
                // Another webhook's denial may quote the Secret.
                Err(ApiError::Status { code, .. }) if key.kind.is("", "Secret") => {
                    failures.push(format!("{key}: HTTP {code}"))
                }
                Err(error) => failures.push(format!("{key}: {error}")),
            }
        }
        if released.len() == before {
            fruitless += 1;
            if fruitless == FRUITLESS_ROUNDS {
                let keys =
                    marked.iter().map(|(_, object)| format!("{}: something puts it back", ObjectKey::of(object)));
                let why = if failures.is_empty() { text::some_of(keys) } else { text::some_of(failures) };
                bail!("cannot take the finalizer off {why}");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// Not only the kinds that policies select now: a finalizer outlasts its policy.
async fn stored_kinds(client: &Client) -> Result<Vec<Arc<Resource>>> {
    let catalog = Catalog::discover(client, &Catalog::default()).await.context("cannot read the hub's discovery")?;
    let stored = catalog.preferred().filter(|served| served.stored && &*served.resource.kind.kind != "Event");
    Ok(stored.map(|served| served.resource.clone()).collect())
}

async fn recorded_kinds(client: &Client) -> Result<BTreeSet<GroupKind>> {
    let mut kinds = BTreeSet::new();
    for records in [Resource::of::<Propagation>(), Resource::of::<ClusterPropagation>()] {
        let take = |record: Value| kinds.extend([GroupKind::of(record.at("/spec/resource"))]);
        match client.each(&Source::all(records), None, take).await {
            Err(error) if !error.is(404) => bail!("cannot list the records: {error}"),
            _ => {}
        }
    }
    Ok(kinds)
}

/// A kind that the hub fails to list, and of which Lockstep has no record, is dropped from `resources` with a warning.
async fn find_marked(
    client: &Client,
    resources: &mut Vec<Arc<Resource>>,
    recorded: &BTreeSet<GroupKind>,
) -> Result<Vec<(Arc<Resource>, Value)>> {
    let list = async |resource: Arc<Resource>| {
        let mut found = Vec::new();
        let take = |object: Value| {
            let held = object.list("/metadata/finalizers").contains(&json!(marks::FINALIZER));
            if held || object.annotation(marks::POLICY).is_some() {
                found.push((resource.clone(), object));
            }
        };
        let listed = client.each(&Source::all(resource.clone()).metadata_only(), None, take).await;
        (resource, listed.map(|_| found))
    };
    let (mut lists, mut marked) = (stream::iter(std::mem::take(resources)).map(list).buffered(AT_ONCE), Vec::new());
    while let Some((resource, listed)) = lists.next().await {
        match listed {
            Ok(found) => {
                marked.extend(found);
                resources.push(resource);
            }
            Err(error) if error.is(404) => {}
            Err(error) => {
                let (name, is_broken) = (resource.qualified(), error.code().is_some_and(|code| code >= 429));
                ensure!(is_broken && !recorded.contains(&resource.kind), "cannot list {name}: {error}");
                eprintln!("warning: {name} cannot be listed, and may keep the finalizer {}: {error}", marks::FINALIZER);
            }
        }
    }
    Ok(marked)
}

async fn release(client: &Client, resource: &Resource, listed: &Value) -> Result<(), ApiError> {
    let itself = Call::object(resource, listed.namespace(), listed.name());
    let patch = |object: &Value| {
        let others = Vec::from_iter(object.list("/metadata/finalizers").iter().filter(|it| *it != marks::FINALIZER));
        let version = object.resource_version();
        let metadata = json!({"resourceVersion": version, "finalizers": others, "annotations": {marks::POLICY: null}});
        itself.clone().merge(&json!({"metadata": metadata}))
    };
    let (mut call, mut attempts) = (patch(listed), 0..5);
    loop {
        match client.find(call).await {
            Err(error) if error.is(409) && attempts.next().is_some() => match client.find(itself.clone()).await? {
                Some(fresh) => call = patch(&fresh),
                None => return Ok(()),
            },
            outcome => return outcome.map(drop),
        }
    }
}
