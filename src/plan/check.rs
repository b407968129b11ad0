//! What a CRD's schema cannot check, each problem with its field's path.

use json_patch::PatchOperation;
use serde_json::Value;

use super::{Selection, variables};
use crate::{
    api::{json::Pointer, *},
    kinds::Eligibility,
};

const MAX_PATCH_OPERATIONS: usize = 100;
/// It is written once for each container, so a long one would multiply a manifest.
const MAX_IMAGE_PART: usize = 512;

#[derive(Default)]
pub(super) struct Problems(pub Vec<FieldError>);

impl Problems {
    pub fn unless(&mut self, fine: bool, path: impl Into<String>, problem: impl Into<String>) {
        if !fine {
            self.0.push(FieldError::new(path, problem));
        }
    }

    pub fn members(&mut self, path: &str, members: &Members) {
        let both = members.clusters.is_some() && members.cluster_selector.is_some();
        self.unless(!both, format!("{path}.clusterSelector"), "give clusters or clusterSelector, not both");
        for (i, name) in members.clusters.iter().flatten().enumerate() {
            self.unless(
                text::is_dns_subdomain(name.as_str()),
                format!("{path}.clusters[{i}]"),
                "no member can have this name",
            );
        }
        self.0.extend(
            members.cluster_selector.iter().flat_map(|selector| selector.check(&format!("{path}.clusterSelector"))),
        );
    }

    fn variables(&mut self, path: &str, value: impl Into<Value>) {
        let known = |name: &str| variables::ClusterVariable::parse(name).map(|_| String::new());
        self.0.extend(
            variables::expand_all(&mut value.into(), &known).err().map(|problem| FieldError::new(path, problem)),
        );
    }

    /// `steps` lead to a field that an override sets, replaces or removes.
    fn touches(&mut self, path: &str, steps: &[&str]) {
        let allowed = match steps {
            [] | ["apiVersion" | "kind", ..] | ["metadata"] => false,
            ["metadata", "labels" | "annotations", rest @ ..] => {
                !rest.first().is_some_and(|key| key.starts_with(marks::PREFIX))
            }
            [first, ..] => *first != "metadata",
        };
        let field = Pointer::from_steps(steps.iter().copied());
        self.unless(
            allowed,
            path,
            format!("an override cannot touch \"{field}\": an object's identity and Lockstep's marks are fixed"),
        );
    }
}

pub(super) fn resources(resources: &[ResourceSelector]) -> Vec<FieldError> {
    let mut problems = Problems::default();
    problems.unless(!resources.is_empty(), "spec.resources", "at least one entry is needed");
    for (i, entry) in resources.iter().enumerate() {
        let path = format!("spec.resources[{i}]");
        let parts: Vec<&str> = entry.api_version.split('/').collect();
        let versioned = parts.len() <= 2 && parts.iter().all(|part| text::is_dns_subdomain(part));
        problems.unless(versioned, format!("{path}.apiVersion"), "must be a version or group/version, such as apps/v1");
        let worded = entry.kind.starts_with(char::is_alphabetic) && text::is_dns_subdomain(&entry.kind.to_lowercase());
        problems.unless(worded, format!("{path}.kind"), "must be a kind, such as Deployment");
        problems.unless(
            entry.name.as_deref().is_none_or(text::is_path_segment),
            format!("{path}.name"),
            "no object can have this name",
        );
        let any = ObjectKey::new(
            GroupKind::from_api_version(&entry.api_version, &entry.kind),
            None,
            entry.name.as_deref().unwrap_or(""),
        );
        if let Eligibility::Never(reason) = Eligibility::of_key(&any) {
            problems.unless(false, format!("{path}.kind"), format!("this is never propagated: {reason}"));
        }
        problems
            .0
            .extend(entry.label_selector.iter().flat_map(|selector| selector.check(&format!("{path}.labelSelector"))));
    }
    problems.0
}

pub(super) fn placement(placement: &Placement) -> Vec<FieldError> {
    let mut problems = Problems::default();
    problems.members("spec.placement", &placement.members);
    for (i, toleration) in placement.tolerations.iter().enumerate() {
        let path = format!("spec.placement.tolerations[{i}]");
        let exists = toleration.operator == TolerationOperator::Exists;
        let keyed = text::is_label_key(&toleration.key) || (exists && toleration.key.is_empty());
        problems.unless(keyed, format!("{path}.key"), "must be a label key, or empty with the operator Exists");
        problems.unless(
            !exists || toleration.value.is_empty(),
            format!("{path}.value"),
            "must be empty with the operator Exists",
        );
    }
    let Replicas { mode, weights } = &placement.replicas;
    let path = "spec.placement.replicas.weights";
    for (i, entry) in weights.iter().enumerate() {
        problems.members(&format!("{path}[{i}]"), &entry.members);
        for (field, value) in [("weight", Some(entry.weight)), ("min", entry.min), ("max", entry.max)] {
            problems.unless(
                value.is_none_or(|value| value >= 0),
                format!("{path}[{i}].{field}"),
                "must not be negative",
            );
        }
        problems.unless(
            entry.min.zip(entry.max).is_none_or(|(min, max)| min <= max),
            format!("{path}[{i}].min"),
            "must not exceed max",
        );
    }
    if !weights.is_empty() {
        problems.unless(*mode == ReplicaMode::Divide, path, "weights need the mode Divide");
        problems.unless(
            weights.iter().any(|entry| entry.weight != 0 || entry.min > Some(0)),
            path,
            "at least one weight must be above 0",
        );
    }
    problems.0
}

pub(super) fn overrides(selection: &Selection, spec: &OverridePolicySpec) -> Vec<FieldError> {
    let mut problems = Problems::default();
    for (i, (kind, _)) in selection.resources.iter().enumerate() {
        let allowed = selection.id.namespace.is_none() || &*kind.group != "rbac.authorization.k8s.io";
        problems.unless(
            allowed,
            format!("spec.resources[{i}].kind"),
            "only a ClusterOverridePolicy may change RBAC kinds",
        );
    }
    for (i, rule) in spec.rules.iter().enumerate() {
        let path = format!("spec.rules[{i}]");
        problems.members(&path, &rule.members);
        for (i, image) in rule.images.iter().enumerate() {
            let path = format!("{path}.images[{i}]");
            let bare = !image.name.is_empty() && super::overrides::image_name(&image.name) == image.name;
            problems.unless(bare, format!("{path}.name"), "must be an image's name, without tag or digest");
            let changes = [&image.new_name, &image.new_tag, &image.digest];
            let useful = changes.iter().any(|change| change.is_some())
                && changes.iter().all(|change| change.as_deref() != Some(""));
            problems.unless(useful, &path, "give newName, newTag or digest, and leave none of them empty");
            let short = changes.into_iter().flatten().all(|change| change.len() <= MAX_IMAGE_PART);
            problems.unless(
                short,
                &path,
                format!("newName, newTag and digest may have at most {MAX_IMAGE_PART} characters"),
            );
            problems.variables(&path, serde_json::json!(image));
        }
        for (field, entries) in [("labels", &rule.labels), ("annotations", &rule.annotations)] {
            for (key, value) in entries {
                let path = format!("{path}.{field}[{key}]");
                problems.unless(text::is_label_key(&key.to_lowercase()), &path, "is not a valid key");
                problems.touches(&path, &["metadata", field, key]);
                problems.variables(&path, value.as_str());
            }
        }
        if let Some(merge) = &rule.merge {
            merge_touches(&mut problems, &format!("{path}.merge"), merge, &[]);
            problems.variables(&format!("{path}.merge"), merge.clone());
        }
        problems.unless(
            rule.patch.len() <= MAX_PATCH_OPERATIONS,
            format!("{path}.patch"),
            format!("may have at most {MAX_PATCH_OPERATIONS} operations"),
        );
        for (i, operation) in rule.patch.iter().enumerate() {
            patch_operation(&mut problems, &format!("{path}.patch[{i}]"), operation);
        }
    }
    problems.0
}

fn merge_touches(problems: &mut Problems, path: &str, merge: &Value, steps: &[&str]) {
    match (merge, steps) {
        (Value::Object(fields), [] | ["metadata"] | ["metadata", _]) => {
            fields.iter().for_each(|(key, value)| merge_touches(problems, path, value, &[steps, &[key]].concat()));
        }
        _ => problems.touches(path, steps),
    }
}

fn patch_operation(problems: &mut Problems, path: &str, operation: &Value) {
    for field in ["path", "from"] {
        let Some(text) = operation[field].as_str() else { continue };
        let only_read = operation["op"] == "test" || (field == "from" && operation["op"] == "copy");
        match text.parse::<Pointer>() {
            Err(problem) => return problems.unless(false, format!("{path}.{field}"), problem),
            Ok(_) if only_read => {}
            Ok(pointer) => problems
                .touches(&format!("{path}.{field}"), &pointer.steps().iter().map(String::as_str).collect::<Vec<_>>()),
        }
    }
    if let Err(error) = serde_json::from_value::<PatchOperation>(operation.clone()) {
        problems.unless(false, path, format!("is not a JSON patch operation: {error}"));
    }
    problems.variables(&format!("{path}.value"), operation["value"].clone());
}

pub(super) fn member(name: &str, spec: &MemberClusterSpec) -> Vec<FieldError> {
    let mut problems = Problems(spec.allowed_namespaces.check("spec.allowedNamespaces"));
    problems.unless(name != "all", "metadata.name", "the name all stands for every member");
    let named = spec.secret_ref.as_ref().is_some_and(|secret| text::is_dns_subdomain(&secret.name));
    problems.unless(named, "spec.secretRef.name", "must name a Secret in lockstep-system");
    for (i, taint) in spec.taints.iter().enumerate() {
        problems.unless(text::is_label_key(&taint.key), format!("spec.taints[{i}].key"), "must be a label key");
        problems.unless(text::is_label_value(&taint.value), format!("spec.taints[{i}].value"), "must be a label value");
    }
    for (i, namespace) in spec.only_namespaces.iter().enumerate() {
        problems.unless(
            text::is_dns_subdomain(namespace),
            format!("spec.onlyNamespaces[{i}]"),
            "must be a namespace's name",
        );
    }
    problems.0
}
