//! Turns an app into objects for a target: its values, its chart, and the check of its author's rights.

mod archive;
#[cfg(test)]
mod fuzz;
mod helm;
mod rights;

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, json};

pub use helm::{Helm, Release};
pub use rights::check_author;

use crate::{
    api::{GroupKind, Resource, ValuesKind, documents, json::Object},
    client::{Call, Catalog},
    deliver::Failure,
    hub::Hub,
    member::Contact,
    plan::app::{App, Input, merge_values},
};

/// Reads `valuesFrom` afresh. An error never quotes what it read.
pub async fn read_input(hub: &Hub, app: &App) -> Result<Input, String> {
    let (mut values, mut secrets) = (json!({}), Vec::new());
    for (i, source) in app.spec.values_from.iter().enumerate() {
        let failure = |problem: &str| format!("spec.valuesFrom[{i}]: {:?} {}: {problem}", source.kind, source.name);
        let found =
            hub.client.find(Call::object(&values_resource(source.kind), app.key.namespace(), &source.name)).await;
        let object = found.map_err(|error| failure(&error.to_string()))?.unwrap_or_default();
        let bytes = match (object["data"][&source.key].as_str(), source.kind) {
            (None, _) if source.optional => continue,
            (None, _) => return Err(failure(&format!("it does not exist, or has no key {}", source.key))),
            (Some(text), ValuesKind::ConfigMap) => text.into(),
            (Some(text), ValuesKind::Secret) => BASE64_STANDARD.decode(text).unwrap_or_default(),
        };
        let not_a_map = || failure(&format!("its key {} does not hold a YAML map", source.key));
        for layer in documents::values(&source.key, &bytes)
            .map_err(|_| not_a_map())?
            .into_iter()
            .filter(|layer| !layer.is_null())
        {
            if !layer.is_object() {
                return Err(not_a_map());
            }
            if source.kind == ValuesKind::Secret {
                leaves(&layer, &mut secrets);
            }
            merge_values(&mut values, &layer);
        }
    }
    Ok(Input::new(app, values, secrets))
}

pub fn values_resource(kind: ValuesKind) -> Resource {
    if kind == ValuesKind::Secret { Resource::of::<Secret>() } else { Resource::of::<ConfigMap>() }
}

fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| leaves(item, found)),
        Value::Object(map) => map.values().for_each(|item| leaves(item, found)),
        Value::String(text) => found.extend([text.clone(), BASE64_STANDARD.encode(text)]),
        Value::Number(number) => found.push(number.to_string()),
        _ => {}
    }
}

/// What a member serves, as a chart may ask.
pub struct Capabilities {
    catalog: Catalog,
    version: String,
}

impl Capabilities {
    pub async fn read(contact: &Contact) -> Result<Self, Failure> {
        let catalog = Catalog::discover(&contact.client, &Catalog::default()).await.map_err(|error| error.to_string());
        Ok(Self { catalog: catalog.map_err(Failure::Unreachable)?, version: contact.version.clone() })
    }

    pub fn resource(&self, kind: &GroupKind, api_version: &str) -> Option<Arc<Resource>> {
        self.catalog
            .versions(kind)
            .iter()
            .find(|served| served.resource.api_version() == api_version)
            .map(|served| served.resource.clone())
    }

    /// Equal for members that a chart cannot tell apart.
    pub fn fingerprint(&self) -> Value {
        json!([self.version, self.api_versions()])
    }

    fn api_versions(&self) -> std::collections::BTreeSet<String> {
        let both = |resource: &Resource| {
            [resource.api_version(), format!("{}/{}", resource.api_version(), resource.kind.kind)]
        };
        self.catalog.all().flat_map(|served| both(&served.resource)).collect()
    }
}

/// The values of a repository's Secret.
async fn read_login(hub: &Hub, app: &App, name: &str) -> Result<impl Fn(&str) -> Option<String> + use<>, String> {
    let found = hub.client.json(Call::object(&Resource::of::<Secret>(), app.key.namespace(), name)).await;
    let data = found.map_err(|error| format!("spec.helm.secretRef: {error}"))?.strings("/data");
    Ok(move |key: &str| String::from_utf8(BASE64_STANDARD.decode(data.get(key)?).ok()?).ok())
}
