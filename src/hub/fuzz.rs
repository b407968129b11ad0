//! No damage to what Lockstep stores on the hub makes its reading panic.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    api::ObjectKey,
    client::Keeper,
    fuzz::{self, survives},
};

#[test]
fn tombstones() {
    let farewell = json!({"key": ObjectKey::for_namespace("a"), "resource": Resource::of::<Secret>(), "uid": "1", "letFinish": true});
    let whole = |farewell: &[u8]| json!({"data": {"_object": String::from_utf8_lossy(farewell), "member": ""}});
    let maps = fuzz::json(&[whole(farewell.to_string().as_bytes())]);
    let keeper = tombstones::TombstoneKeeper(Arc::default());
    survives(prop_oneof![maps, fuzz::json_bytes(&[farewell]).prop_map(move |bytes| whole(&bytes))], |map| {
        keeper.trim(map, None, false).is_some()
    });
}

#[test]
fn registrations() {
    let kind = json!({"group": "", "kind": "Secret", "version": "v1", "plural": "secrets", "everywhere": true});
    let reach =
        json!({"kinds": {"Secret": kind}, "namespaces": ["a"], "selector": [{"key": "a", "operator": "Exists"}]});
    survives(fuzz::json_bytes(&[json!({"reach": reach, "asked": reach, "revision": 5, "digest": "a"})]), |state| {
        let annotations = json!({"lockstep.dev/registration": String::from_utf8_lossy(&state)});
        let mut state = registration::Registered::read(&json!({"metadata": {"annotations": annotations}}));
        state.revise("b".into());
        !state.reach.widened(&state.asked).kinds.is_empty()
    });
}

#[test]
fn blobs() {
    let stored = |packed: &[u8]| json!({"data": {"content": BASE64_STANDARD.encode(packed)}});
    let packed = apps::pack(b"content");
    survives(
        prop_oneof![fuzz::json(&[stored(&packed)]), fuzz::bytes(&[packed]).prop_map(move |it| stored(&it))],
        |secret| apps::unpack(&apps::content(&secret)).inspect(|bytes| assert_eq!(bytes, b"content")).is_some(),
    );
}

#[test]
fn registered_bundles() {
    survives(fuzz::pem(), |pem| {
        let _ = Trust::registered(&json!({"spec": {"caBundle": BASE64_STANDARD.encode(&pem)}})).ends();
        Trust::parse(&pem).inspect(|trust| assert_eq!(Trust::parse(trust.pem().as_bytes()).as_ref(), Ok(trust))).is_ok()
    });
}
