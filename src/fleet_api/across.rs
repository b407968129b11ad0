//! `clusters/all/proxy`: one list, merged from every member.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use futures::{StreamExt, stream};
use http::{HeaderValue, Method, Response, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::client::Body;
use serde_json::{Value, json};

use super::{
    AT_ONCE, Answer, FleetApi, Outcome, Problem, proxy,
    query::{Query, accepts},
    wire,
};
use crate::{
    api::{
        fleet::CLUSTER_MARK,
        json::{Object, map_at},
        text,
    },
    client::{ApiError, Lane, User},
};

/// Of all members' answers together.
const MAX_BYTES: usize = 32 << 20;
const MAX_WARNINGS: usize = 50;
const PATIENCE: Duration = Duration::from_secs(15);
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";

/// The request that each member gets.
struct Question<'a> {
    user: &'a User,
    path: &'a str,
    query: String,
    accept: HeaderValue,
}

impl FleetApi {
    pub(super) async fn across(&self, user: &User, path: &str, head: &Parts) -> Outcome<Answer> {
        if head.method != Method::GET || Query::read(head)?.watch || path.split('/').take(5).any(|step| step == "watch")
        {
            return Err(Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "`all` only lists: name a member to watch or write",
            ));
        }
        // Versions and page tokens mean something to one member only.
        let own = ["limit", "continue", "resourceVersion", "resourceVersionMatch"];
        let pairs = form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
        let pairs = pairs.filter(|(key, _)| !own.contains(&&**key));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let accept = if accepts(head, &["as=Table", "v=v1"]) { TABLE } else { "application/json" };
        let mut question = Question { user, path, query, accept: HeaderValue::from_static(accept) };
        let names: Vec<String> = self.members.all().iter().map(|member| member.name.to_string()).collect();
        let nobody = || Problem::unavailable("no member has joined");

        let steps: Vec<&str> = path.split('/').filter(|step| !step.is_empty()).collect();
        if !matches!(steps[..], ["api", _, _, ..] | ["apis", _, _, _, ..]) {
            // Discovery and the like come from the first member that answers.
            question.accept = head.headers.get(header::ACCEPT).cloned().unwrap_or(question.accept);
            let mut problem = nobody();
            for name in &names {
                match tokio::time::timeout(PATIENCE, self.put(&question, name)).await {
                    Ok(Ok(response)) => return Ok(self.relay(response)),
                    Ok(Err(failed)) => problem = failed,
                    Err(_) => problem = proxy::unreachable(name, ApiError::Timeout(PATIENCE)),
                }
            }
            return Err(problem);
        }

        let (_turn, spent) = (self.sweeps.acquire().await, AtomicUsize::new(0));
        let lists: Vec<_> = names.iter().map(|name| self.list_on(&question, name, &spent)).collect();
        let lists: Vec<_> = stream::iter(lists).buffered(AT_ONCE).collect().await;
        if spent.into_inner() > MAX_BYTES {
            return Err(too_large());
        }
        let (mut merged, mut problems) = (Value::Null, Vec::new());
        for (name, list) in names.iter().zip(lists) {
            match list {
                Ok(list) => merge(&mut merged, name, list),
                Err(problem) => problems.push(problem),
            }
        }
        if merged.is_null() {
            let message = text::some_of(problems.iter().map(|problem| &problem.message));
            return Err(problems.first().map_or_else(nobody, |first| Problem::new(first.code, message)));
        }
        let mut answer = wire::ok(&merged)?;
        let rest = problems.len().checked_sub(MAX_WARNINGS + 1).map(|n| format!("{} more members are left out", n + 1));
        for warning in problems.into_iter().take(MAX_WARNINGS).map(|problem| problem.message).chain(rest) {
            let header = HeaderValue::from_bytes(format!("299 - {}", json!(text::clip(&warning, 400))).as_bytes());
            answer.headers_mut().extend(header.ok().map(|header| (header::WARNING, header)));
        }
        Ok(answer)
    }

    /// The right to `all` opens no member that is closed to the caller.
    async fn put(&self, question: &Question<'_>, name: &str) -> Outcome<Response<Incoming>> {
        self.require(question.user, proxy::right("get", name)).await?;
        let mut headers = question.user.impersonation()?;
        headers.insert(header::ACCEPT, question.accept.clone());
        let request = proxy::onward(question.path, &question.query, headers, Body::empty())?;
        proxy::send(&*self.impersonator(name).await?, name, request, Lane::Stream).await
    }

    async fn list_on(&self, question: &Question<'_>, name: &str, spent: &AtomicUsize) -> Outcome<Value> {
        let read = async {
            let (mut response, mut body) = (self.put(question, name).await?, Vec::new());
            while let Some(frame) = response.body_mut().frame().await {
                let data = frame.map_err(|error| proxy::unreachable(name, error))?.into_data().unwrap_or_default();
                if spent.fetch_add(data.len(), Ordering::Relaxed) + data.len() > MAX_BYTES {
                    return Err(too_large());
                }
                body.extend_from_slice(&data);
            }
            let status = response.status();
            if !status.is_success() {
                let error = ApiError::from_answer(status.as_u16(), &body);
                return Err(Problem::new(status, format!("member {name}: {error}")));
            }
            let list = serde_json::from_slice(&body).ok().filter(Value::is_object);
            list.ok_or_else(|| Problem::bad(format!("member {name} answered with something that is not a list")))
        };
        let late = |_| Err(proxy::unreachable(name, ApiError::Timeout(PATIENCE)));
        tokio::time::timeout(PATIENCE, read).await.unwrap_or_else(late)
    }
}

fn too_large() -> Problem {
    let message = format!("the members' lists exceed {} MiB: narrow them by namespace or selector", MAX_BYTES >> 20);
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// Adds a member's list, Table or single object.
pub(super) fn merge(merged: &mut Value, member: &str, mut list: Value) {
    let mark = |object: &mut Value| {
        map_at(object, &["metadata", "annotations"]).insert(CLUSTER_MARK.into(), member.into());
    };
    let field = if list["kind"] == "Table" { "rows" } else { "items" };
    if list.get(field).is_none() {
        list = json!({"apiVersion": "v1", "kind": "List", "items": [list]});
    }
    let mut entries = if let Value::Array(entries) = list[field].take() { entries } else { Vec::new() };
    entries.retain(Value::is_object);
    let columns: Vec<Value> = list.list("/columnDefinitions").into();
    if merged.is_null() {
        (list[field], list["metadata"]) = (json!([]), json!({}));
        if field == "rows" {
            let cluster = json!({"name": "Cluster", "type": "string", "format": "", "description": "", "priority": 0});
            list["columnDefinitions"] = [cluster].into_iter().chain(columns.iter().cloned()).collect();
        }
        *merged = list;
    }
    for entry in &mut entries {
        if field == "items" {
            mark(entry);
            continue;
        }
        // Members of different versions may have different columns.
        let cell = |wanted: &Value| {
            let position = columns.iter().position(|column| column["name"] == wanted["name"]);
            position.map_or(Value::Null, |position| entry["cells"][position].clone())
        };
        let cells = merged.list("/columnDefinitions").iter().skip(1).map(cell);
        entry["cells"] = [json!(member)].into_iter().chain(cells).collect();
        entry.get_mut("object").filter(|object| object.is_object()).map(mark);
    }
    if let Some(all) = merged[field].as_array_mut() {
        all.extend(entries);
    }
}
