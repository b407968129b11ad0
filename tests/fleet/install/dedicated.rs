//! `lockstep hub`, as far as it goes on a host that runs no container. `make e2e` runs the hub itself.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use lockstep::demo::Binaries;

use super::{
    manifests::{assert_same, objects, run},
    *,
};

const STORAGE_CLASS: Kind = cluster_scoped("storage.k8s.io/v1", "StorageClass", "storageclasses");
const EVERY_FLAG: [&str; 14] = [
    "--image=app:1",
    "--ha",
    "--address=hub.example.com:443",
    "--service-type=LoadBalancer",
    "--service-annotation=note=a: \"<$IMAGE>\"",
    "--agent-address=agents.example.com:8444",
    "--backup-schedule=0 */6 * * *",
    "--image-pull-secret=login",
    "--oidc-issuer-url=https://id.example.com",
    "--oidc-client-id=hub",
    "--oidc-groups-prefix=oidc:",
    "--api-server-flag=--v=2",
    "--server-flag=--log-format=text",
    "--hub-id=east",
];

fn dry_run(flags: &[&str]) -> Output {
    run(
        LOCKSTEP.as_ref(),
        &[&["hub", "create", "fleet", "--dry-run"], flags].concat(),
    )
}

fn create(host: &Cluster, name: &str, flags: &[&str]) -> Output {
    host.lockstep(&[&["hub", "create", name, "--timeout=0s"], flags].concat())
}

fn settings(host: &Cluster) -> Value {
    let stored = host.get(CONFIG_MAP, "hub-settings");
    serde_json::from_str(stored["data"]["settings.json"].text("")).unwrap()
}

#[test]
fn the_chart_applies_what_the_command_does() {
    let values = json!({
        "image": "app:1", "imagePullSecrets": ["login"], "hub": {"id": "east"}, "serverFlags": ["--log-format=text"],
        "agents": {"address": "agents.example.com:8444"},
        "controlPlane": {
            "create": true, "ha": true, "addresses": ["hub.example.com:443"], "serviceType": "LoadBalancer",
            "serviceAnnotations": {"note": "a: \"<$IMAGE>\""}, "backupSchedule": "0 */6 * * *", "apiServerFlags": ["--v=2"],
            "oidc": {"issuerUrl": "https://id.example.com", "clientId": "hub", "groupsPrefix": "oidc:"},
        },
    });
    let defaults = json!({"image": "app:1", "controlPlane": {"create": true}});
    let helm = Binaries::get(KubernetesVersion::default()).unwrap().helm;
    let file = scratch("hub-values").join("values.json");
    for (values, flags) in [(values, &EVERY_FLAG[..]), (defaults, &EVERY_FLAG[..1])] {
        fs::write(&file, values.to_string()).unwrap();
        let words = [
            "template",
            "fleet",
            CHART,
            "--namespace=fleet",
            "--values",
            file.to_str().unwrap(),
        ];
        let mut printed = dry_run(flags);
        printed.stdout.truncate(
            printed
                .stdout
                .find("---\n# The operator then makes")
                .unwrap(),
        );
        let mut ours = objects(printed);
        ours.remove("Namespace/fleet").unwrap();
        assert_same(objects(run(&helm, &words)), &ours);
    }
}

#[test]
fn every_pod_of_a_hub_meets_the_restricted_profile_and_nothing_leaves_its_namespace() {
    let t = shared().scope();
    let host = &t.members[0];
    host.ensure_namespace();
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    host.merge(NAMESPACE, &t.namespace, restricted);
    host.create(
        SERVICE_ACCOUNT,
        &SERVICE_ACCOUNT.named("operator", json!({})),
    );
    host.awaited(SERVICE_ACCOUNT, "default");
    let all = objects(dry_run(&EVERY_FLAG));
    let mut pods = Vec::new();
    for (name, object) in &all {
        assert!(
            object.namespace() == Some("fleet") || name == "Namespace/fleet",
            "{name}"
        );
        let templates = [
            "/spec/template/spec",
            "/spec/jobTemplate/spec/template/spec",
        ];
        if let Some(spec) = templates.iter().find_map(|at| object.pointer(at)) {
            assert_eq!(
                host.refusal(POD, &POD.named("trial", json!({"spec": spec}))),
                "",
                "{name}"
            );
            let has_token = spec["automountServiceAccountToken"] != false;
            pods.push((object.name(), object.int(REPLICAS), has_token));
        }
    }
    assert_eq!(
        pods,
        [
            ("backup", 0, true),
            ("kube-apiserver", 2, false),
            ("kube-controller-manager", 2, false),
            ("lockstep", 2, false),
            ("operator", 1, true),
            ("etcd-0", 1, false),
            ("etcd-1", 1, false),
            ("etcd-2", 1, false),
        ]
    );
    assert_eq!(all["PodDisruptionBudget/etcd"]["spec"]["minAvailable"], 2);
    assert_eq!(
        *all["Deployment/kube-apiserver"].at("/spec/template/spec/containers/0/args"),
        json!([
            "--oidc-issuer-url=https://id.example.com",
            "--oidc-client-id=hub",
            "--oidc-groups-prefix=oidc:",
            "--v=2"
        ])
    );
}

#[test]
fn flags_that_cannot_work_are_refused_with_their_cause() {
    for (flag, words) in [
        ("--address=https://hub.example.com", "with no scheme"),
        ("--kubernetes-version=1.29.0", "1.30 or later"),
        ("--kubernetes-version=1.34", "three numbers"),
        ("--certificate-lifetime=1m", "between 5m and 8760h"),
        ("--oidc-client-id=hub", "an issuer's URL"),
        ("--oidc-ca-file=/dev/null", "--oidc-ca-file /dev/null"),
        ("--server-flag=--nonsense", "--nonsense"),
        ("--api-server-flag=v=2", "--NAME=VALUE"),
    ] {
        dry_run(&["--image=app:1", flag]).fails(&[words]);
    }
    dry_run(&[]).fails(&["give --image"]);
}

#[test]
fn a_dedicated_hub_is_refused_as_a_host() {
    let hub = &shared().hub;
    create(hub, "nested", &["--image=app:1"]).fails(&["is a dedicated hub", "host's kubeconfig"]);
    assert_eq!(hub.find(NAMESPACE, "nested"), None);
}

#[test]
fn what_keeps_a_hub_from_starting_is_named_and_a_second_run_goes_on() {
    let fleet = private(0)
        .bare()
        .hub_runs(Controllers::Housekeeping)
        .start();
    let host = fleet.hub.within("fleet");
    let image = ["--image=app:1"];
    create(&host, "fleet", &image).fails(&["no default StorageClass", "--storage-class"]);
    host.create(
        STORAGE_CLASS,
        &STORAGE_CLASS.named("slow", json!({"provisioner": "example.com/none"})),
    );
    create(&host, "fleet", &[image[0], "--storage-class=fast"])
        .fails(&["no StorageClass \"fast\"", "It has slow"]);
    let flags = [image[0], "--storage-class=slow"];

    let taken = host.within("shop");
    taken.ensure_namespace();
    taken.create(DEPLOYMENT, &deployment("web", "app:1"));
    create(&host, "shop", &flags).fails(&["the name shop is taken", "Deployment web"]);

    // A namespace's administrator needs nothing more.
    let mut kubeconfig = host.kubectl("config view --raw -o json").json();
    kubeconfig["users"][0]["user"]["as"] = "ann".into();
    let path = fleet.planes.workspace.state().join("ann.kubeconfig");
    fs::write(&path, kubeconfig.to_string()).unwrap();
    let as_ann = || {
        let mut command = fleet.planes.workspace.lockstep(&path);
        Running::start(
            command
                .args(["hub", "create", "fleet", "--timeout=0s"])
                .args(flags),
            String::new(),
        )
        .wait()
    };
    as_ann().fails(&["you may not", "the role admin"]);
    assert!(!host.has(NAMESPACE, "fleet"));
    host.ensure_namespace();
    host.kubectl("create rolebinding ann --clusterrole=admin --user=ann")
        .ok();
    eventually("the role is in force", || {
        host.allows("ann", "create", SECRET)
    });
    as_ann().ok();

    // A setting that the host refuses is not stored, and the others keep their values.
    create(&host, "fleet", &["--backup-schedule=often"]).fails(&["CronJob", "schedule"]);
    create(&host, "fleet", &["--storage-size=large"]).fails(&["PersistentVolumeClaim"]);
    create(&host, "fleet", &["--ha"]).ok();
    let stored = settings(&host);
    assert_eq!(
        json!([
            stored["image"],
            stored["storageClass"],
            stored["ha"],
            stored["backupSchedule"]
        ]),
        json!(["app:1", "slow", true, ""])
    );

    // This is what an operator would have stored for a hub on 1.31.
    let member = json!({"claim": "etcd", "hasData": true});
    let state = json!({
        "keys": {"authorities": {}, "accounts": "", "encryption": ""}, "dataId": "a", "etcd": [member, member, member],
        "kubernetesVersion": "v1.31.2", "hubId": "east", "needsNewEpoch": false,
    });
    host.create(
        SECRET,
        &SECRET.named(
            "hub-state",
            json!({"data": {"state.json": BASE64_STANDARD.encode(state.to_string())}}),
        ),
    );
    let next = "--kubernetes-version=1.32.0";
    for (flags, words) in [
        (
            &["--kubernetes-version=1.33.0"][..],
            "a release of 1.32 first",
        ),
        (&["--kubernetes-version=1.30.9"], "cannot go back"),
        (&[next, "--ha=false"], "cannot be turned off"),
        (&[next, "--hub-id=west"], "id is east"),
    ] {
        create(&host, "fleet", flags).fails(&[words]);
    }
    assert_eq!(settings(&host), stored);
    create(&host, "fleet", &[next]).ok();
    let upgraded = settings(&host);
    host.lockstep(&["hub", "status", "fleet"]).fails(&[]);

    // With no answer nothing is deleted, and the data goes only when that is asked for.
    host.lockstep(&["hub", "delete", "fleet"])
        .fails(&["nothing was changed"]);
    host.lockstep(&["hub", "delete", "fleet", "--yes"]).ok();
    assert!(host.list(DEPLOYMENT).is_empty() && host.has(SECRET, "hub-state"));
    create(&host, "fleet", &[]).ok();
    assert_eq!(settings(&host), upgraded);

    // `helm uninstall` leaves the data and no settings.
    host.kubectl("delete configmap hub-settings").ok();
    create(&host, "fleet", &flags).ok();
    assert_eq!(
        json!([settings(&host)["kubernetesVersion"], settings(&host)["ha"]]),
        json!(["v1.31.2", true])
    );

    // An upgrade needs no new claim, so it does not depend on the StorageClass.
    host.kubectl("delete storageclass slow").ok();
    create(&host, "fleet", &["--image=app:2"]).ok();
    create(&host, "fleet", &["--backup-schedule=@daily"]).fails(&["no StorageClass \"slow\""]);
    host.lockstep(&["hub", "delete", "fleet", "--yes", "--delete-claims"])
        .ok();
    assert!(!host.has(CONFIG_MAP, "hub-kept-settings"));
    assert!(!host.has(SECRET, "hub-state") && !host.get(NAMESPACE, "fleet").is_deleting());
    host.lockstep(&["hub", "delete", "fleet", "--yes"])
        .fails(&["no hub named fleet"]);
    host.lockstep(&["hub", "kubeconfig", "fleet"])
        .fails(&["no hub named fleet"]);
}
