//! No FederatedType, expression or object makes this folder panic.

use serde_json::{Value, json};

use super::*;
use crate::{
    api::{GroupKind, ObjectKey, parse},
    fuzz::{self, survives},
};

/// Asks everything that is ever asked about an object and its copy.
fn examine(knowledge: &Knowledge, kind: &GroupKind, mut object: Value, copy: &Value) -> bool {
    let key = ObjectKey::of(&object);
    let _ = (eligibility(&key, &object), irreversible(kind, Some(copy), &object), knowledge.replicas_of(&object));
    let _ = (knowledge.needs(&key, &object, ""), knowledge.classes(kind, &object));
    let (member, assessment) = ("a".into(), knowledge.assess(kind, copy));
    let reports = [copy, copy].map(|copy| Report { member: &member, object: copy.clone(), assessment: &assessment });
    for complete in [true, false] {
        status_differs(&object, &knowledge.summed_status(kind, &object, &reports, complete));
    }
    strip_generated(kind, &mut object.clone());
    knowledge.each_image(kind, &mut object, String::clear);
    knowledge.strip(kind, &mut object);
    assert!(object.get("status").is_none());
    assessment.detail.is_none()
}

#[test]
fn objects_of_each_kind() {
    for valid in fuzz::objects() {
        let (kind, objects) = (GroupKind::of(&valid), fuzz::json(&[valid]));
        let knowledge = Kinds::default().get(&kind).clone();
        // Not every kind's sample is healthy.
        survives((objects.clone(), objects), |(object, copy)| {
            let named = GroupKind::of(&copy) == kind;
            examine(&knowledge, &kind, object, &copy) | named
        });
    }
}

#[test]
fn federated_types() {
    let spec = json!({
        "group": "example.com", "kind": "Widget", "strip": ["/spec/from/0"], "memberOwnedFields": ["/spec/*"],
        "replicas": "/spec/size", "podTemplates": ["/spec/pod"], "status": {"sum": ["/status/ready", "/status/a/b"]},
        "dependencies": [{"apiVersion": "v1", "kind": "Secret", "name": "/spec/from/*"}],
    });
    survives((fuzz::json(&[spec]), fuzz::json(&fuzz::objects())), |(spec, object)| {
        let knowledge = parse(&spec).ok().and_then(|spec| Knowledge::compile(&spec).ok());
        knowledge.is_some_and(|knowledge| examine(&knowledge, &GroupKind::of(&object), object.clone(), &object))
    });
}

#[test]
fn expressions() {
    let sources = fuzz::text(&[
        "object.metadata.generation * 2 - 1 >= 3 / object.metadata.generation",
        "has(object.status) && object.status.conditions.exists(c, c.type.matches('^A.*'))",
        "timestamp(object.metadata.creationTimestamp) + duration('1h') > timestamp('2020-01-01T00:00:00Z')",
        "!(size([object.kind, b'a', {'a': -1u}][0]) > 1 ? true : false)",
    ]);
    survives((sources, fuzz::json(&fuzz::objects())), |(source, object)| {
        Expression::compile(&source).is_ok_and(|expression| expression.holds_for(&object).is_ok())
    });
}

#[test]
fn requirements() {
    survives(fuzz::text(&["ConfigMap/a, Widget.example.com/b\nJob/c"]), |text| {
        let names = Vec::from_iter(parse_requires(&text).flatten().map(|(_, name)| name));
        assert!(names.iter().all(|name| crate::api::text::is_path_segment(name)));
        !names.is_empty()
    });
}
