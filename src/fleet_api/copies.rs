//! `copies`: each record, spread out by member.
//!
//! Records are read from the hub and keep its resourceVersions, so a page or a watch can go on at any replica.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Answer, Asked, FleetApi, Outcome, Problem, query::Columns, wire};
use crate::{
    api::{
        self, ClusterPropagation, Propagation, PropagationSpec, PropagationStatus, Resource,
        fleet::{API_VERSION, CLUSTER_MARK, CopySpec, Standing},
        json::Object,
    },
    client::Call,
};

const COLUMNS: &Columns = &[
    ("Name", "/metadata/name"),
    ("Cluster", "/spec/cluster"),
    ("State", "/status/state"),
    ("Health", "/status/health"),
    ("Replicas", "/status/replicas"),
    ("Message", "/status/message"),
];
const FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "spec.cluster",
    "spec.resource.kind",
    "spec.resource.name",
    "status.state",
    "status.health",
];
const RECORDS_PER_PAGE: &str = "200";
const LONGEST_WATCH: Duration = Duration::from_secs(1800);

/// A place in a list.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    version: String,
    /// The hub's token for a page of records.
    page: String,
    /// How many of that page's copies were already sent.
    skip: usize,
}

impl Cursor {
    pub fn read(token: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()
    }
}

impl Asked {
    fn records(&self) -> Call {
        let records =
            if self.resource.namespaced { Resource::of::<Propagation>() } else { Resource::of::<ClusterPropagation>() };
        Call::collection(&records, self.namespace.as_deref())
    }

    /// The selected copies of a record, sorted by name. Neither a record's name nor a member's can hold an `@`.
    fn spread(&self, record: &Value) -> Vec<Value> {
        let Ok(spec) = api::parse::<PropagationSpec>(&record["spec"]) else { return Vec::new() };
        let status: PropagationStatus = api::parse(&record["status"]).unwrap_or_default();
        let copies = status.clusters.into_iter().map(|entry| {
            let mut metadata = json!({
                "name": format!("{}@{}", record.name(), entry.name), "labels": {CLUSTER_MARK: entry.name},
                "resourceVersion": record.resource_version(),
                "creationTimestamp": record.at("/metadata/creationTimestamp"),
            });
            record.namespace().into_iter().for_each(|namespace| metadata["namespace"] = namespace.into());
            let message = entry.message.or(entry.reason).unwrap_or_default();
            json!({
                "apiVersion": API_VERSION, "kind": self.resource.kind.kind, "metadata": metadata,
                "spec": CopySpec { resource: spec.resource.object.clone(), cluster: entry.name, policy: spec.policy.clone() },
                "status": Standing { state: entry.state, health: entry.health, replicas: entry.replicas, message },
            })
        });
        copies.filter(|copy| self.query.selects(copy)).collect()
    }

    fn event(&self, kind: &str, copy: Value) -> Value {
        json!({"type": kind, "object": self.query.one(COLUMNS, copy)})
    }

    fn bookmark(&self, metadata: Value) -> Value {
        let object = json!({"apiVersion": API_VERSION, "kind": self.resource.kind.kind, "metadata": metadata});
        json!({"type": "BOOKMARK", "object": object})
    }
}

impl FleetApi {
    pub(super) async fn copies(&self, asked: Asked) -> Outcome<Answer> {
        asked.query.allow_fields(FIELDS)?;
        match &asked.name {
            Some(name) => {
                let absent = || Problem::not_found(format!("{} {name:?}", asked.resource.qualified()));
                let (record, _) = name.split_once('@').ok_or_else(absent)?;
                let record = self.hub.client.find(asked.records().segment(record)).await?.ok_or_else(absent)?;
                let copy = asked.spread(&record).into_iter().find(|copy| copy.name() == name).ok_or_else(absent)?;
                wire::ok(&asked.query.one(COLUMNS, copy))
            }
            None if asked.query.watch => self.watch_copies(asked).await,
            None => self.list_copies(&asked).await,
        }
    }

    /// Reads the cursor's page of records, and fixes the cursor's version.
    async fn page(&self, asked: &Asked, cursor: &mut Cursor) -> Outcome<Value> {
        let call = asked.records().query("limit", RECORDS_PER_PAGE);
        let call = match (&*cursor.page, &*cursor.version) {
            ("", "") => call,
            ("", version) => call.query("resourceVersion", version).query("resourceVersionMatch", "Exact"),
            (page, _) => call.query("continue", page),
        };
        let page = self.hub.client.json(call).await?;
        cursor.version = page.resource_version().into();
        Ok(page)
    }

    async fn list_copies(&self, asked: &Asked) -> Outcome<Answer> {
        let query = &asked.query;
        let mut cursor = match query.get("continue") {
            "" if query.get("resourceVersionMatch") == "Exact" => {
                Cursor { version: query.get("resourceVersion").into(), ..Cursor::default() }
            }
            "" => Cursor::default(),
            token => {
                Cursor::read(token).ok_or_else(|| Problem::bad("continue: this is not a token of an earlier page"))?
            }
        };
        let (mut items, limit) = (Vec::new(), if query.limit == 0 { usize::MAX } else { query.limit });
        let more = 'pages: loop {
            let page = self.page(asked, &mut cursor).await?;
            for copy in page.list("/items").iter().flat_map(|record| asked.spread(record)).skip(cursor.skip) {
                if items.len() == limit {
                    break 'pages BASE64_URL_SAFE_NO_PAD.encode(json!(cursor).to_string());
                }
                items.push(copy);
                cursor.skip += 1;
            }
            (cursor.page, cursor.skip) = (page.text("/metadata/continue").into(), 0);
            if cursor.page.is_empty() {
                break String::new();
            }
        };
        let metadata = json!({"resourceVersion": cursor.version, "continue": more});
        wire::ok(&query.many(&asked.resource, COLUMNS, metadata, &items))
    }

    async fn watch_copies(&self, asked: Asked) -> Outcome<Answer> {
        let (query, mut cursor) = (&asked.query, Cursor::default());
        let marks_end = query.is_set("sendInitialEvents");
        let from_scratch = marks_end || matches!(query.get("resourceVersion"), "" | "0");
        if !from_scratch {
            cursor.version = query.get("resourceVersion").into();
        }
        // The copies as they were at the start, to tell which of a changed record's have changed.
        let (mut known, mut first) = (HashMap::new(), Vec::new());
        loop {
            let page = self.page(&asked, &mut cursor).await?;
            for record in page.list("/items") {
                let copies = asked.spread(record);
                first.extend(copies.iter().filter(|_| from_scratch).map(|copy| asked.event("ADDED", copy.clone())));
                known.insert(record.uid().to_owned(), copies);
            }
            cursor.page = page.text("/metadata/continue").into();
            if cursor.page.is_empty() {
                break;
            }
        }
        let mut version = cursor.version;
        let end = json!({"resourceVersion": version, "annotations": {"k8s.io/initial-events-end": "true"}});
        first.extend(marks_end.then(|| asked.bookmark(end)));
        let bookmarks = query.is_set("allowWatchBookmarks").to_string();
        let call = asked.records().query("resourceVersion", &version).query("allowWatchBookmarks", &bookmarks);
        let timeout = tokio::time::sleep(query.timeout.unwrap_or(LONGEST_WATCH));
        let later = self.hub.client.events(call).await?.flat_map(move |event| {
            let record = &event["object"];
            let before = std::mem::replace(&mut version, record.resource_version().into());
            let changes = match event.text("/type") {
                "ERROR" => return stream::iter(vec![event]),
                "BOOKMARK" => return stream::iter(vec![asked.bookmark(json!({"resourceVersion": version}))]),
                "DELETED" => changes(&known.remove(record.uid()).unwrap_or_default(), &[]),
                _ => {
                    let new = asked.spread(record);
                    changes(&known.insert(record.uid().to_owned(), new.clone()).unwrap_or_default(), &new)
                }
            };
            // Only the last event of a record has its version, so a watch that breaks among them repeats them all.
            let count = changes.len();
            let events = changes.into_iter().enumerate().map(|(i, (kind, mut copy))| {
                copy["metadata"]["resourceVersion"] = json!(if i + 1 == count { &version } else { &before });
                asked.event(kind, copy)
            });
            stream::iter(events.collect::<Vec<_>>())
        });
        Ok(wire::lines(stream::iter(first).chain(later).take_until(timeout).take_until(self.stopped())))
    }
}

fn changes(old: &[Value], new: &[Value]) -> Vec<(&'static str, Value)> {
    let mut old: HashMap<&str, &Value> = old.iter().map(|copy| (copy.name(), copy)).collect();
    let mut changes = Vec::new();
    for copy in new {
        match old.remove(copy.name()) {
            None => changes.push(("ADDED", copy.clone())),
            Some(old) if old["spec"] == copy["spec"] && old["status"] == copy["status"] => {}
            Some(_) => changes.push(("MODIFIED", copy.clone())),
        }
    }
    changes.extend(old.into_values().map(|copy| ("DELETED", copy.clone())));
    changes
}
