//! Tombstones: deletions that some members have yet to hear of. They outlive the object's namespace.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::HubEvent;
use crate::{
    api::{Disposal, MemberName, ObjectKey, Resource, SYSTEM_NAMESPACE, json::Object},
    client::{ApiError, Cache, Call, Client, Keeper, Listeners, Source},
};

const LABEL: &str = "lockstep.dev/tombstone";
/// No member's name starts with an underscore.
const FAREWELL_KEY: &str = "_object";

/// A deleted hub object, and what is to become of its copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Farewell {
    pub key: ObjectKey,
    /// Of its copies. For an owner, such as a Mirror, that is another kind than its own.
    pub resource: Arc<Resource>,
    pub uid: String,
    pub on_delete: Option<Disposal>,
    /// Its copies are Jobs that are left to finish first.
    pub let_finish: bool,
}

/// One ConfigMap, named for the hub object's uid, with a key for each member.
#[derive(Debug)]
pub struct Tombstone {
    pub farewell: Farewell,
    pub members: BTreeSet<MemberName>,
    resource_version: String,
}

pub struct Tombstones {
    client: Client,
    cache: Cache<Tombstone>,
}

pub(super) struct TombstoneKeeper(pub Arc<Listeners<HubEvent>>);

impl Keeper for TombstoneKeeper {
    type Item = Tombstone;

    fn trim(&self, object: Value, _: Option<&Tombstone>, _: bool) -> Option<Tombstone> {
        let mut data = object.strings("/data");
        Some(Tombstone {
            farewell: serde_json::from_str(&data.remove(FAREWELL_KEY)?).ok()?,
            members: data.keys().map(|member| member.as_str().into()).collect(),
            resource_version: object.resource_version().into(),
        })
    }

    fn changed(&self, old: Option<&Arc<Tombstone>>, new: Option<&Arc<Tombstone>>) {
        new.or(old).into_iter().for_each(|tombstone| self.0.tell(&HubEvent::Tombstone(tombstone.clone())));
    }
}

fn name(uid: &str) -> String {
    format!("tombstone-{uid}")
}

fn call(uid: &str) -> Call {
    Call::object(&Resource::of::<ConfigMap>(), Some(SYSTEM_NAMESPACE), &name(uid))
}

impl Tombstones {
    pub(super) fn start(client: &Client, listeners: &Arc<Listeners<HubEvent>>) -> Self {
        let source = Source::all(Resource::of::<ConfigMap>()).within(Some(SYSTEM_NAMESPACE)).labelled(LABEL);
        Self { client: client.clone(), cache: Cache::start(client.clone(), source, TombstoneKeeper(listeners.clone())) }
    }

    pub(super) fn is_filled(&self) -> bool {
        self.cache.is_filled()
    }

    pub fn get(&self, uid: &str) -> Option<Arc<Tombstone>> {
        self.cache.get(Some(SYSTEM_NAMESPACE), &name(uid))
    }

    pub fn all(&self) -> Vec<Arc<Tombstone>> {
        self.cache.all()
    }

    pub fn covers(&self, uid: &str, member: &MemberName) -> bool {
        self.get(uid).is_some_and(|tombstone| tombstone.members.contains(member))
    }

    pub async fn store(&self, farewell: &Farewell, members: &[MemberName]) -> Result<(), ApiError> {
        let mut data: serde_json::Map<_, _> = members.iter().map(|member| (member.to_string(), json!(""))).collect();
        data.insert(FAREWELL_KEY.into(), json!(farewell).to_string().into());
        let metadata = json!({"name": name(&farewell.uid), "labels": {LABEL: "true"}});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.client.send(call(&farewell.uid).apply(&object)).await.map(drop)
    }

    /// Takes off the members that are done. The last takes the tombstone with it.
    pub async fn clear(&self, tombstone: &Tombstone, done: &BTreeSet<MemberName>) -> Result<(), ApiError> {
        let call = call(&tombstone.farewell.uid);
        let call = match tombstone.members.is_subset(done) {
            true => call.delete(json!({"resourceVersion": tombstone.resource_version})),
            false => call.merge(&json!({"data": done.iter().map(|member| (member.to_string(), Value::Null)).collect::<serde_json::Map<_, _>>()})),
        };
        self.client.find(call).await.map(drop)
    }
}
