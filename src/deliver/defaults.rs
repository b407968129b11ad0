//! A newer hub fills in defaults for fields that an older member does not know. Those, and only those, are dropped.

use serde_json::{Value, json};

use super::Target;
use crate::{
    api::json::{Pointer, merge_diff},
    client::{ApiError, Call},
    plan::Manifest,
};

const UNKNOWN: &str = ": field not declared in schema";

impl Target {
    /// Takes the fields that `error` complains of out of `body`, if the hub would put the same values back by itself.
    pub(super) async fn drop_defaults(&self, manifest: &Manifest, error: &ApiError, body: &mut Value) -> bool {
        let fields = if error.is(500) { unknown_fields(&error.to_string()) } else { Vec::new() };
        let mut without = manifest.body.clone();
        fields.iter().for_each(|field| field.remove(&mut without));
        if fields.iter().all(|field| field.find(body).is_empty()) {
            return false;
        }
        let Ok(defaulted) = self.ask_hub(manifest, &without).await else { return false };
        let is_default = |field: &Pointer| field.find(&defaulted) == field.find(&manifest.body);
        if !fields.iter().all(is_default) {
            return false;
        }
        fields.iter().for_each(|field| field.remove(body));
        true
    }

    /// What the hub would make of `body`. `managedFields` cannot tell: after a POST it credits defaults to the author.
    async fn ask_hub(&self, manifest: &Manifest, body: &Value) -> Result<Value, ApiError> {
        let (resource, key) = (&manifest.resource, manifest.key());
        let update = Call::object(resource, key.namespace(), &key.name).merge(&merge_diff(&manifest.body, body));
        if let Some(updated) = self.hub.client.find(update.dry_run(true)).await? {
            return Ok(updated);
        }
        let mut plain = body.clone();
        plain["metadata"]["annotations"] = json!({});
        self.hub.client.json(Call::collection(resource, key.namespace()).create(&plain).dry_run(true)).await
    }
}

/// Reads paths such as `.spec.containers[name="a"].size` from the API server's message. An item stands for all items.
pub(super) fn unknown_fields(message: &str) -> Vec<Pointer> {
    let pointer = |line: &str| {
        let path = line.strip_suffix(UNKNOWN)?;
        let path = path.rsplit_once("): ").map_or(path, |(_, path)| path).trim().strip_prefix('.')?;
        let mut steps = Vec::new();
        for (i, part) in path.split('[').enumerate() {
            let names = if i == 0 { part } else { part.rsplit_once(']')?.1 };
            steps.extend((i > 0).then_some("*"));
            steps.extend(names.split('.').filter(|name| !name.is_empty()));
        }
        Some(Pointer::from_steps(steps))
    };
    message.lines().filter_map(pointer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_paths_of_unknown_fields_are_read_from_the_message() {
        let paths = |message: &str| unknown_fields(message).iter().map(Pointer::to_string).collect::<Vec<_>>();
        let start = "failed to create typed patch object (n/a; apps/v1, Kind=Deployment): ";
        assert_eq!(paths(&format!("{start}.spec.c[name=\"a.b\"].size{UNKNOWN}")), ["/spec/c/*/size"]);
        assert_eq!(
            paths(&format!("{start}errors:\n  .spec.a{UNKNOWN}\n  .spec.b[0].c{UNKNOWN}")),
            ["/spec/a", "/spec/b/*/c"]
        );
        assert!(paths(&format!("{start}.spec.env: duplicate entries for key")).is_empty());
    }
}
