//! Renews the ServiceAccount tokens that `join` stored. An agent keeps its own token, so none is asked for through one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{Context, queue::Queue};
use crate::{
    api::{KUBECONFIG_KEY, MemberName, Resource, SYSTEM_NAMESPACE, json::Object},
    client::{Call, Client, RENEWAL_PAUSE, Token},
    member::Link,
};

/// A long sleep is cut into pieces, since it does not count the time for which the machine was suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(20);

type Renewals = Mutex<HashMap<MemberName, Instant>>;

pub(super) async fn run(context: Arc<Context>) {
    let (queue, recent) = (Arc::new(Queue::new("tokens")), Renewals::default());
    let on_link = queue.clone();
    // A new credential makes a new link, and a member that comes back may have little time left.
    let _links = context.members.listeners.subscribe(move |name| on_link.add(name.clone(), Duration::ZERO));
    queue.resync(context.members.all().iter().map(|member| member.name.clone()));
    queue.run(8, |name| look(&context, &recent, name)).await;
}

async fn look(context: &Context, recent: &Renewals, name: MemberName) -> Option<Duration> {
    let Link::Up(contact) = context.members.get(&name)?.link() else { return None };
    let (secret, stored) = context.members.kubeconfig(&name)?;
    let kubeconfig = std::str::from_utf8(&stored).ok()?;
    let token = Token::of(kubeconfig)?;
    let left = token.due_in(jiff::Timestamp::now());
    if !left.is_zero() {
        return Some(left.min(LONGEST_SLEEP));
    }
    recent.lock().retain(|_, renewed| renewed.elapsed() < RENEWAL_PAUSE);
    if !recent.lock().contains_key(&name) {
        match renew(&context.hub.client, &secret, kubeconfig, &token, &contact.client).await {
            Ok(false) => {}
            Ok(true) => {
                tracing::info!(member = %name, "renewed the member's token");
                recent.lock().insert(name, Instant::now());
            }
            Err(error) => {
                let (error, expires) = (format!("{error:#}"), token.expires);
                tracing::warn!(member = %name, error, %expires, "cannot renew the member's token");
            }
        }
    }
    Some(RETRY)
}

/// Returns false if someone has stored another credential since the cache saw this one.
async fn renew(hub: &Client, secret: &str, kubeconfig: &str, token: &Token, member: &Client) -> anyhow::Result<bool> {
    let secret = Call::object(&Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE), secret);
    let current = hub.json(secret.clone()).await?;
    if current["data"][KUBECONFIG_KEY] != BASE64_STANDARD.encode(kubeconfig) {
        return Ok(false);
    }
    let renewed = BASE64_STANDARD.encode(token.renew(member, kubeconfig).await?);
    let patch = json!({"metadata": {"resourceVersion": current.resource_version()}, "data": {KUBECONFIG_KEY: renewed}});
    hub.send(secret.merge(&patch)).await?;
    Ok(true)
}
