//! Takes a member's own object over, in place.

use serde_json::{Value, json};

use super::{Failure, Target, apply::Guard};
use crate::{
    api::{FIELD_MANAGER, json::Object},
    client::Call,
    kinds,
    plan::Manifest,
};

impl Target {
    /// An apply removes only fields that its manager owns alone. So whoever wrote most of the object hands its fields
    /// to Lockstep first; what others added, such as the annotation of a `rollout restart`, stays theirs.
    pub async fn adopt(&self, manifest: &Manifest, live: &Value) -> Result<(), Failure> {
        let fitted = self.fit(manifest, None, live).await?;
        self.apply(&fitted, Guard::Unchanged(live), true).await?;
        let mut managers = live.list("/metadata/managedFields").to_vec();
        let handed_over =
            managers.iter().any(|entry| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply");
        let is_author = |entry: &&mut Value| {
            entry.is_object()
                && entry["subresource"].is_null()
                && !entry.text("/manager").ends_with("-controller-manager")
        };
        let author = managers.iter_mut().filter(is_author).max_by_key(|entry| entry["fieldsV1"].to_string().len());
        // Dropping a field of a claim or a volume could undo its binding.
        let Some(author) = author.filter(|_| !handed_over && !kinds::holds_data(&manifest.key().kind)) else {
            return self.apply(&fitted, Guard::Unchanged(live), false).await.map(drop);
        };
        author["manager"] = FIELD_MANAGER.into();
        author["operation"] = "Apply".into();
        // Its finalizers and owners are no part of any manifest, and must not go with the rest.
        crate::api::json::retain(author, "/fieldsV1/f:metadata", |field| matches!(field, "f:labels" | "f:annotations"));
        let patch = json!({"metadata": {"resourceVersion": live.resource_version(), "managedFields": managers}});
        let call = Call::object(&manifest.resource, manifest.key().namespace(), &manifest.key().name).merge(&patch);
        let handed = self.ask("patch", call).await?.ok_or(Failure::Raced)?;
        self.apply(&fitted, Guard::Unchanged(&handed), false).await.map(drop)
    }
}
