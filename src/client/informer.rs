//! List, then watch, without end.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{ApiError, Backoff, Call, Client};
use crate::api::{Resource, field_sets, json::Object};

/// The server ends each watch after about this long. One that outlives it has stalled, and is opened anew.
const WATCH_SECONDS: std::ops::Range<u64> = 40..60;
const STALL_MARGIN: Duration = Duration::from_secs(5);
const RETRY_CEILING: Duration = Duration::from_secs(5);

/// What to list or watch.
#[derive(Clone, Debug)]
pub struct Source {
    pub resource: Arc<Resource>,
    /// Empty: all of them.
    pub namespaces: Vec<String>,
    pub label_selector: Option<String>,
    pub metadata_only: bool,
    /// Whether the objects' [`field_sets`] are folded.
    pub folded: bool,
}

impl Source {
    pub fn all(resource: impl Into<Arc<Resource>>) -> Self {
        Self {
            resource: resource.into(),
            namespaces: Vec::new(),
            label_selector: None,
            metadata_only: false,
            folded: false,
        }
    }

    pub fn within(mut self, namespace: Option<&str>) -> Self {
        self.namespaces = Vec::from_iter(namespace.map(String::from));
        self
    }

    pub fn labelled(mut self, selector: impl Into<String>) -> Self {
        self.label_selector = Some(selector.into());
        self
    }

    pub fn metadata_only(mut self) -> Self {
        self.metadata_only = true;
        self
    }

    pub fn folded(mut self) -> Self {
        self.folded = true;
        self
    }

    /// The namespaces to ask one by one.
    pub(super) fn scopes(&self) -> Vec<Option<&str>> {
        match self.namespaces.is_empty() || !self.resource.namespaced {
            true => vec![None],
            false => self.namespaces.iter().map(|namespace| Some(namespace.as_str())).collect(),
        }
    }

    fn call(&self, scope: Option<&str>, partial: &str) -> Call {
        let mut call = Call::collection(&self.resource, scope);
        if let Some(selector) = &self.label_selector {
            call = call.query("labelSelector", selector);
        }
        if self.metadata_only {
            call = call.header("accept", &format!("application/json;as={partial};g=meta.k8s.io;v=v1"));
        }
        call
    }

    /// Items of built-in lists carry no type, and partial ones the wrong one.
    fn read(&self, raw: &RawValue) -> Option<Value> {
        let read = if self.folded { field_sets::folded(raw) } else { Value::deserialize(raw) };
        let Ok(mut object @ Value::Object(_)) = read else {
            tracing::warn!(resource = self.resource.qualified(), "passing over an object that is nested too deeply");
            return None;
        };
        object["apiVersion"] = self.resource.api_version().into();
        object["kind"] = (*self.resource.kind.kind).into();
        Some(object)
    }
}

pub(super) enum Event {
    /// A list begins. What it does not mention before `Listed` has vanished.
    Listing,
    Item(Value),
    Listed,
    Changed(Value),
    Deleted(Value),
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Client {
    /// Reads every object of `source` afresh, page by page.
    pub async fn list(&self, source: &Source) -> Result<Vec<Value>, ApiError> {
        let mut items = Vec::new();
        for scope in source.scopes() {
            self.each(source, scope, |item| items.push(item)).await?;
        }
        Ok(items)
    }

    /// Like [`Client::list`] for one namespace or all, without holding the objects. Returns the list's version.
    pub async fn each(
        &self,
        source: &Source,
        scope: Option<&str>,
        mut take: impl FnMut(Value),
    ) -> Result<String, ApiError> {
        let mut token = String::new();
        loop {
            let call = source.call(scope, "PartialObjectMetadataList").query("limit", "500").query("continue", &token);
            let reply = self.send(call).await?;
            let page: Page = serde_json::from_slice(&reply.body).map_err(|_| unreadable())?;
            page.items.into_iter().flatten().filter_map(|raw| source.read(raw)).for_each(&mut take);
            token = page.metadata.text("/continue").into();
            if token.is_empty() {
                return Ok(page.metadata.text("/resourceVersion").into());
            }
        }
    }

    pub(super) async fn inform(&self, source: &Source, scope: Option<&str>, mut tell: impl FnMut(Event)) {
        let (mut version, mut backoff) = (String::new(), Backoff::default());
        loop {
            let started = tokio::time::Instant::now();
            let outcome = if version.is_empty() {
                tell(Event::Listing);
                self.each(source, scope, |item| tell(Event::Item(item))).await.map(|listed| {
                    version = listed;
                    tell(Event::Listed);
                })
            } else {
                let seconds = fastrand::u64(WATCH_SECONDS);
                let limit = Duration::from_secs(seconds) + STALL_MARGIN;
                let watch = self.watch(source, scope, seconds, &mut version, &mut tell);
                match tokio::time::timeout(limit, watch).await.unwrap_or(Err(ApiError::Timeout(limit))) {
                    Ok(()) if started.elapsed() < Duration::from_secs(1) => Err(ApiError::Transport("closed".into())),
                    outcome => outcome,
                }
            };
            if started.elapsed() > RETRY_CEILING {
                backoff = Backoff::default();
            }
            if let Err(error) = outcome {
                // 410: the version is too old. 504: it is too new, as after a restore. Either way only a list helps.
                if error.is(410) || error.is(504) {
                    version.clear();
                }
                if error.is(403) {
                    tracing::warn!(resource = source.resource.qualified(), %error, "watch refused");
                } else {
                    tracing::debug!(resource = source.resource.qualified(), %error, "watch interrupted");
                }
                tokio::time::sleep(backoff.next(RETRY_CEILING)).await;
            }
        }
    }

    pub(super) async fn watch(
        &self,
        source: &Source,
        scope: Option<&str>,
        seconds: u64,
        version: &mut String,
        tell: &mut impl FnMut(Event),
    ) -> Result<(), ApiError> {
        let call =
            source.call(scope, "PartialObjectMetadata").query("watch", "true").query("allowWatchBookmarks", "true");
        let call = call.query("resourceVersion", version).query("timeoutSeconds", &seconds.to_string());
        // The head holds the stream's place on its connection.
        let (_head, mut body) = self.open(call).await?.into_parts();
        let mut pending = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|error| ApiError::transport(&error))?.into_data() else { continue };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                pending.extend_from_slice(piece);
                if !piece.ends_with(b"\n") {
                    continue;
                }
                let whole = std::mem::take(&mut pending);
                let line: Line = serde_json::from_slice(&whole).map_err(|_| unreadable())?;
                let Some(object) = source.read(line.object) else { continue };
                if line.r#type == "ERROR" {
                    let code = object.int("/code").try_into().unwrap_or(500);
                    return Err(ApiError::from_answer(code, line.object.get().as_bytes()));
                }
                *version = object.resource_version().into();
                match line.r#type {
                    "ADDED" | "MODIFIED" => tell(Event::Changed(object)),
                    "DELETED" => tell(Event::Deleted(object)),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn unreadable() -> ApiError {
    ApiError::Transport("the answer is not a list or a watch event".into())
}
