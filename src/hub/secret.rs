//! The Secrets of lockstep-system that all replicas share.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::{
    api::{Resource, SYSTEM_NAMESPACE},
    client::{Call, Client},
};

/// A Secret's keys and values. An absent Secret has none.
pub type SecretData = BTreeMap<String, String>;

const ATTEMPTS: usize = 20;

/// Reads a Secret afresh, applies `change`, and stores the outcome if it differs. Of callers that race, one wins, and
/// the others start again from what it stored.
pub async fn tend_secret(
    client: &Client,
    name: &str,
    mut change: impl FnMut(&mut SecretData) -> anyhow::Result<()>,
) -> anyhow::Result<SecretData> {
    let secrets = Resource::of::<Secret>();
    let (address, mut attempts) = (Call::object(&secrets, Some(SYSTEM_NAMESPACE), name), 0..ATTEMPTS);
    loop {
        let stored = client.find(address.clone()).await?;
        let before = stored.as_ref().map(secret_data).unwrap_or_default();
        let mut after = before.clone();
        change(&mut after)?;
        if after == before {
            return Ok(after);
        }
        let write = match stored {
            Some(stored) => address
                .clone()
                .replace(&json!({"metadata": stored["metadata"], "type": stored["type"], "stringData": after})),
            None => Call::collection(&secrets, Some(SYSTEM_NAMESPACE))
                .create(&json!({"metadata": {"name": name}, "stringData": after})),
        };
        match client.send(write).await {
            Err(error) if (error.is(409) || error.is_absent()) && attempts.next().is_some() => {}
            outcome => return Ok(outcome.map(|_| after)?),
        }
    }
}

pub fn secret_data(secret: &Value) -> SecretData {
    let text = |value: &Value| Some(String::from_utf8_lossy(&BASE64_STANDARD.decode(value.as_str()?).ok()?).into());
    secret["data"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.clone(), text(value)?)))
        .collect()
}
