//! A Mirror's finalizer. It comes off when the copies are gone from every site that answers, and a tombstone is
//! stored for the others.

use futures::future::join_all;
use serde_json::json;

use super::Mirrors;
use crate::{
    api::{Disposal, MemberName, json::Object, marks},
    client::Call,
    controllers::owned::Phase,
    deliver::{Failure, Target},
    hub::Farewell,
    plan::{MirrorRule, Rule, RuleKind, Site},
};

impl Mirrors {
    /// Puts the finalizer on, or takes it off.
    pub(super) async fn mark(&self, mirror: &MirrorRule, finalizer: bool) -> Result<(), String> {
        let client = &self.context.hub.client;
        let call = Call::object(&RuleKind::Mirror.resource(), mirror.key.namespace(), &mirror.key.name);
        let stored = client.find(call.clone()).await.map_err(|error| error.to_string())?;
        let Some(stored) = stored.filter(|stored| stored.uid() == mirror.uid) else { return Ok(()) };
        let before = stored.list("/metadata/finalizers");
        if before.contains(&json!(marks::FINALIZER)) == finalizer {
            return Ok(());
        }
        let finalizers = marks::finalizers(before.iter().filter_map(|name| name.as_str()), finalizer);
        let patch = json!({"metadata": {"resourceVersion": stored.resource_version(), "finalizers": finalizers}});
        client.find(call.merge(&patch)).await.map(drop).map_err(|error| error.to_string())
    }

    pub(super) async fn see_off(&self, rule: &Rule, mirror: &MirrorRule) -> Result<(), String> {
        let (hub, members) = (&self.context.hub, &self.context.members);
        if !mirror.has_finalizer {
            return Ok(());
        }
        // A job under way could create a copy behind the list. When it ends, it asks for a pass.
        if self.books.lock().get(&mirror.key).is_some_and(|book| book.tracks.values().any(|it| it.phase == Phase::Busy))
        {
            return Ok(());
        }
        let clear = async |site: Site| -> Result<(), Failure> {
            Target::at(hub, members, &site).await?.remove_owned(&mirror.resource, &mirror.key, &mirror.uid).await
        };
        let names: Vec<MemberName> = hub.rules().members.keys().cloned().collect();
        let (on_hub, on_members) =
            futures::join!(clear(Site::Hub), join_all(names.iter().cloned().map(Site::Member).map(clear)));
        on_hub.map_err(|failure| format!("cannot remove the copies of {} from the hub: {failure}", rule.id))?;
        let away: Vec<_> =
            names.into_iter().zip(on_members).filter(|(_, it)| it.is_err()).map(|(name, _)| name).collect();
        if !away.is_empty() {
            let farewell = Farewell {
                key: mirror.key.clone(),
                resource: mirror.resource.clone(),
                uid: mirror.uid.clone(),
                on_delete: Some(Disposal::Remove),
                let_finish: false,
            };
            hub.tombstones.store(&farewell, &away).await.map_err(|error| error.to_string())?;
        }
        self.mark(mirror, false).await
    }
}
