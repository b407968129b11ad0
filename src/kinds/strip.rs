//! Takes off a hub object what must not reach a copy.

use serde_json::Value;

use super::Knowledge;
use crate::api::{
    GroupKind, field_sets,
    json::{Object, Pointer, retain},
    marks,
};

const JOB_LABELS: [&str; 4] =
    ["controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name"];
const CA_INJECTORS: [&str; 4] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
];

impl Knowledge {
    /// Reduces a hub object, with its `managedFields`, to what its copies share.
    pub fn strip(&self, kind: &GroupKind, object: &mut Value) {
        let owners = Owners(object.pointer_mut("/metadata/managedFields").map(Value::take).unwrap_or_default());
        retain(object, "", |field| field != "status");
        retain(object, "/metadata", |field| matches!(field, "name" | "namespace" | "labels" | "annotations"));
        retain(object, "/metadata/labels", |key| !key.starts_with(marks::PREFIX));
        retain(object, "/metadata/annotations", |key| !key.starts_with(marks::PREFIX) && key != marks::LAST_APPLIED);
        self.strip.iter().for_each(|pointer| pointer.remove(object));
        match kind.parts() {
            ("", "Service") => service(object, &owners),
            ("batch", "Job") => job(object),
            ("", "Pod") => pod(object),
            ("", "ServiceAccount") => service_account(object, &owners),
            ("", "Secret") if object["type"] == "kubernetes.io/service-account-token" => {
                retain(object, "/data", |key| !matches!(key, "token" | "ca.crt" | "namespace"));
                retain(object, "/metadata/annotations", |key| key != "kubernetes.io/service-account.uid");
                retain(object, "/metadata/labels", |key| !key.starts_with("kubernetes.io/legacy-token-"));
            }
            ("", "PersistentVolumeClaim") => retain(object, "/spec", |field| {
                !matches!(field, "volumeName" | "storageClassName") || owners.chose(&["f:spec", &format!("f:{field}")])
            }),
            ("rbac.authorization.k8s.io", "ClusterRole") if !object["aggregationRule"].is_null() => {
                retain(object, "", |field| field != "rules");
            }
            ("admissionregistration.k8s.io" | "apiextensions.k8s.io" | "apiregistration.k8s.io", _) => {
                ca_bundles(object)
            }
            _ => {}
        }
        // An empty map and a missing one must give the same hash.
        for (parent, field) in [("/metadata", "labels"), ("/metadata", "annotations"), ("", "data")] {
            let built_in = !parent.is_empty() || kind.group.is_empty();
            if built_in && object.at(parent)[field].as_object().is_some_and(|map| map.is_empty()) {
                retain(object, parent, |key| key != field);
            }
        }
    }
}

/// Takes off what the hub allocated or generated for a request that is under way, so that it can be asked again.
pub fn strip_generated(kind: &GroupKind, object: &mut Value) {
    match kind.parts() {
        ("", "Service") => allocations(object, |_| false, false),
        ("batch", "Job") => job(object),
        _ => {}
    }
}

struct Owners(Value);

impl Owners {
    /// Whether a person or a tool set this field, and not the cluster itself.
    fn chose(&self, path: &[&str]) -> bool {
        self.managers(path).any(|manager| !manager.ends_with("-controller-manager"))
    }

    fn managers(&self, path: &[&str]) -> impl Iterator<Item = &str> {
        let owns = move |entry: &&Value| !path.iter().fold(&*field_sets::of(entry), |set, step| &set[step]).is_null();
        self.0.list("").iter().filter(owns).map(|entry| entry.text("/manager"))
    }
}

fn service(object: &mut Value, owners: &Owners) {
    let chose = |field: &str| owners.chose(&["f:spec", &format!("f:{field}")]);
    let chose_port = |port: &Value| {
        let key = format!("k:{{\"port\":{},\"protocol\":{}}}", port["port"], port["protocol"]);
        owners.chose(&["f:spec", "f:ports", &key, "f:nodePort"])
    };
    allocations(object, chose_port, chose("healthCheckNodePort"));
    retain(object, "/spec", |field| !matches!(field, "ipFamilies" | "ipFamilyPolicy") || chose(field));
}

fn allocations(service: &mut Value, keep_node_port: impl Fn(&Value) -> bool, keep_health_port: bool) {
    let headless = service["spec"]["clusterIP"] == "None";
    retain(service, "/spec", |field| match field {
        "clusterIP" | "clusterIPs" => headless,
        "healthCheckNodePort" => keep_health_port,
        _ => true,
    });
    for port in Pointer::from_steps(["spec", "ports", "*"]).find_mut(service) {
        let keep = keep_node_port(port);
        retain(port, "", |field| field != "nodePort" || keep);
    }
}

fn job(object: &mut Value) {
    if object["spec"]["manualSelector"] != true {
        retain(object, "/spec", |field| field != "selector");
        // A Job with no labels of its own is given its template's.
        for labels in ["/spec/template/metadata/labels", "/metadata/labels"] {
            retain(object, labels, |key| !JOB_LABELS.contains(&key));
        }
    }
}

fn pod(object: &mut Value) {
    let lists: [&[&str]; 3] = [
        &["spec", "volumes"],
        &["spec", "containers", "*", "volumeMounts"],
        &["spec", "initContainers", "*", "volumeMounts"],
    ];
    for list in lists {
        for items in
            Pointer::from_steps(list.iter().copied()).find_mut(object).into_iter().filter_map(Value::as_array_mut)
        {
            items.retain(|item| !item.text("/name").starts_with("kube-api-access-"));
        }
    }
}

fn service_account(object: &mut Value, owners: &Owners) {
    let Some(Value::Array(secrets)) = object.get_mut("secrets") else { return };
    secrets.retain(|secret| {
        let path = ["f:secrets", &format!("k:{{\"name\":{}}}", secret["name"])];
        owners.chose(&path) || owners.managers(&path).next().is_none()
    });
    if secrets.is_empty() {
        retain(object, "", |field| field != "secrets");
    }
}

fn ca_bundles(object: &mut Value) {
    if CA_INJECTORS.iter().any(|annotation| object.annotation(annotation).is_some()) {
        let places: [&[&str]; 3] = [
            &["webhooks", "*", "clientConfig", "caBundle"],
            &["spec", "conversion", "webhook", "clientConfig", "caBundle"],
            &["spec", "caBundle"],
        ];
        places.into_iter().for_each(|steps| Pointer::from_steps(steps.iter().copied()).remove(object));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::Kinds, *};

    fn stripped(mut object: Value) -> Value {
        let kind = GroupKind::of(&object);
        Kinds::default().get(&kind).strip(&kind, &mut object);
        object
    }

    #[test]
    fn a_service_keeps_the_node_port_that_its_author_chose() {
        let fields = json!({"f:spec": {"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {"f:nodePort": {}}}}});
        let service = stripped(json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"name": "s", "uid": "u", "managedFields": [{"manager": "kubectl", "fieldsV1": fields}]},
            "spec": {"clusterIP": "10.0.0.1", "ipFamilies": ["IPv4"], "ports": [
                {"port": 80, "protocol": "TCP", "nodePort": 30080}, {"port": 81, "protocol": "TCP", "nodePort": 31234},
            ]},
            "status": {},
        }));
        let ports = json!([{"port": 80, "protocol": "TCP", "nodePort": 30080}, {"port": 81, "protocol": "TCP"}]);
        assert_eq!(
            service,
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": {"ports": ports}})
        );
    }

    #[test]
    fn an_account_loses_the_secrets_that_a_controller_added() {
        let owner = |manager, name| json!({"manager": manager, "fieldsV1": {"f:secrets": {format!(r#"k:{{"name":"{name}"}}"#): {}}}});
        let account = stripped(json!({
            "apiVersion": "v1", "kind": "ServiceAccount", "secrets": [{"name": "mine"}, {"name": "a-token-x"}],
            "metadata": {"managedFields": [owner("kubectl", "mine"), owner("kube-controller-manager", "a-token-x")]},
        }));
        assert_eq!(account["secrets"], json!([{"name": "mine"}]));
    }
}
