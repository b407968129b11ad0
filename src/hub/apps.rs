//! Apps' ledgers, and the blobs that they refer to: inputs, chart archives and renderings.
//!
//! All are compressed Secrets in lockstep-system. There an app's users can neither read nor change them, and they
//! outlive the app's namespace for as long as a member that is away has something to remove.

use std::io::{Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::Hub;
use crate::{
    api::{Resource, SYSTEM_NAMESPACE, json::Object},
    client::{ApiError, Call, Source},
    plan::app::Ledger,
};

/// Its value is the app's uid.
const OWNER: &str = "lockstep.dev/app";
const LEDGER: &str = "lockstep.dev/ledger";
/// A Secret holds 1 MiB, so a larger blob has several.
const PART: usize = 900 << 10;

fn secret(name: &str) -> Call {
    Call::object(&Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE), name)
}

fn secrets(selector: &str) -> Source {
    Source::all(Resource::of::<Secret>()).within(Some(SYSTEM_NAMESPACE)).labelled(selector).metadata_only()
}

fn unreadable(what: &str) -> ApiError {
    ApiError::Transport(format!("the Secret {SYSTEM_NAMESPACE}/{what} is damaged"))
}

pub(super) fn pack(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to memory cannot fail.
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}

pub(super) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(super) fn content(secret: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(secret.text("/data/content")).unwrap_or_default()
}

impl Hub {
    /// Stores bytes under their digest, which it returns. Equal content is stored once for each app.
    pub async fn put_blob(&self, app: &str, bytes: &[u8]) -> Result<String, ApiError> {
        let (blob, packed) = (self.stamp.digest_bytes(bytes), pack(bytes));
        let parts = packed.len().div_ceil(PART).to_string();
        for (i, part) in packed.chunks(PART).enumerate() {
            let object = json!({
                "metadata": {"name": format!("app-{app}.{blob}.{i}"), "labels": {OWNER: app}},
                "immutable": true,
                "data": {"content": BASE64_STANDARD.encode(part), "parts": BASE64_STANDARD.encode(&parts)},
            });
            match self
                .client
                .send(Call::collection(&Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE)).create(&object))
                .await
            {
                Err(error) if !error.is(409) => return Err(error),
                _ => {}
            }
        }
        Ok(blob)
    }

    pub async fn get_blob(&self, app: &str, blob: &str) -> Result<Vec<u8>, ApiError> {
        let (mut packed, name) = (Vec::new(), format!("app-{app}.{blob}"));
        for i in 0.. {
            let part = self.client.json(secret(&format!("{name}.{i}"))).await?;
            packed.extend(content(&part));
            if part.text("/data/parts") == BASE64_STANDARD.encode((i + 1).to_string()) {
                break;
            }
        }
        unpack(&packed).ok_or_else(|| unreadable(&name))
    }

    /// The uids of all apps that have a ledger.
    pub async fn ledgers(&self) -> Result<Vec<String>, ApiError> {
        Ok(self
            .client
            .list(&secrets(LEDGER))
            .await?
            .iter()
            .filter_map(|secret| secret.labels().remove(OWNER))
            .collect())
    }

    /// With its version.
    pub async fn get_ledger(&self, app: &str) -> Result<Option<(Ledger, String)>, ApiError> {
        let name = format!("app-{app}");
        let Some(stored) = self.client.find(secret(&name)).await? else { return Ok(None) };
        let ledger = unpack(&content(&stored)).and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(Some((ledger.ok_or_else(|| unreadable(&name))?, stored.resource_version().into())))
    }

    /// Replaces the ledger at `version`, so that a leader that has been replaced cannot. Returns the new version.
    pub async fn put_ledger(&self, ledger: &Ledger, version: Option<&str>) -> Result<String, ApiError> {
        let name = format!("app-{}", ledger.uid);
        let object = json!({
            "metadata": {"name": name, "resourceVersion": version, "labels": {OWNER: ledger.uid, LEDGER: "1"}},
            "data": {"content": BASE64_STANDARD.encode(pack(json!(ledger).to_string().as_bytes()))},
        });
        let write = match version {
            Some(_) => secret(&name).replace(&object),
            None => Call::collection(&Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE)).create(&object),
        };
        Ok(self.client.json(write).await?.resource_version().into())
    }

    /// Deletes the app's blobs that `ledger` does not refer to. Without one, everything goes, the ledger last.
    pub async fn sweep_blobs(&self, app: &str, ledger: Option<&Ledger>) -> Result<(), ApiError> {
        let needed = ledger.map(Ledger::blobs).unwrap_or_default();
        for stored in self.client.list(&secrets(&format!("{OWNER}={app}"))).await? {
            if stored.name().split('.').nth(1).is_some_and(|blob| !needed.contains(blob)) {
                self.client.find(secret(stored.name()).delete(json!({}))).await?;
            }
        }
        if ledger.is_none() {
            self.client.find(secret(&format!("app-{app}")).delete(json!({}))).await?;
        }
        Ok(())
    }
}
