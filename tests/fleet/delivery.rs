//! When a write returns, every placed member has it.

use crate::support::*;

fn every_kind_of_write_is_in_step(fleet: &Fleet) {
    let t = fleet.scope();
    t.propagate(&[DEPLOYMENT], json!({}));

    t.hub.apply(deployment("web", "app:1")).in_step();
    t.assert_copies(DEPLOYMENT, "web", IMAGE, "app:1");
    let uids = t.fields(DEPLOYMENT, "web", "/metadata/uid");
    t.hub.apply(deployment("web", "app:2")).in_step();
    t.assert_copies(DEPLOYMENT, "web", IMAGE, "app:2");
    t.hub
        .kubectl("set image deployment/web main=app:3")
        .in_step();
    t.assert_copies(DEPLOYMENT, "web", IMAGE, "app:3");
    t.hub.kubectl("scale deployment/web --replicas 3").in_step();
    t.assert_copies(DEPLOYMENT, "web", REPLICAS, 3);
    t.hub.kubectl("label deployment/web tier=front").in_step();
    t.assert_copies(DEPLOYMENT, "web", "/metadata/labels/tier", "front");
    t.hub.kubectl("label deployment/web tier-").in_step();
    t.assert_copies(DEPLOYMENT, "web", "/metadata/labels/tier", Value::Null);
    // As on any cluster, a replace fails if a status is written between its read and its write.
    eventually("every member's last status has reached the hub", || {
        let generations = t.fields(DEPLOYMENT, "web", "/metadata/generation");
        t.members
            .iter()
            .zip(generations)
            .all(|(member, generation)| {
                let entry = t.entry(DEPLOYMENT, "web", member);
                entry.text("/version").parse().ok() == generation.as_u64()
                    && entry["health"] == "Healthy"
            })
    });
    t.hub.kubectl("rollout status deployment/web").ok();
    t.hub.send("replace", deployment("web", "app:4")).in_step();
    t.assert_copies(DEPLOYMENT, "web", IMAGE, "app:4");
    t.assert_copies(DEPLOYMENT, "web", REPLICAS, 1);
    t.hub
        .send(
            "apply --server-side --force-conflicts",
            deployment("web", "app:5"),
        )
        .in_step();
    t.assert_copies(DEPLOYMENT, "web", IMAGE, "app:5");

    t.await_synced(DEPLOYMENT, "web");
    t.assert_copies(DEPLOYMENT, "web", IMAGE, "app:5");
    assert_eq!(t.fields(DEPLOYMENT, "web", "/metadata/uid"), uids);
}

#[test]
fn create_update_patch_and_scale_are_in_step_on_a_dedicated_hub() {
    every_kind_of_write_is_in_step(shared());
}

#[test]
fn create_update_patch_and_scale_are_in_step_on_a_shared_hub() {
    every_kind_of_write_is_in_step(shared_hub());
}

fn the_first_file_is_in_step(fleet: &Fleet) {
    assert_eq!(
        fleet
            .hub
            .kubectl("get propagationpolicies,clusterpropagationpolicies -A -o name")
            .ok(),
        ""
    );
    let t = fleet.scope_named("shop");
    t.hub
        .apply(include_str!("../../examples/web.yaml"))
        .in_step();
    t.assert_copies(DEPLOYMENT, "web", IMAGE, "nginx:1.27");
}

#[test]
fn one_file_with_a_namespace_a_policy_and_a_deployment_is_in_step_on_a_hub_that_had_no_policy() {
    the_first_file_is_in_step(&private(2).start());
}

#[test]
fn one_such_file_is_in_step_on_a_shared_hub_that_had_no_policy() {
    the_first_file_is_in_step(&private(1).hub_runs(Controllers::All).start());
}

#[test]
fn a_write_follows_a_policy_that_the_watch_has_not_brought_yet() {
    let fleet = private(1).proxied().start();
    let t = fleet.scope();
    let policy_for = |name: &str| {
        let entry = DEPLOYMENT.selector().with(json!({"name": name}));
        policy(&[], json!({"resources": [entry]})).renamed(name)
    };
    // The first one starts the watches of Deployments, so that the others open none.
    t.hub
        .apply(file(&[
            policy_for("first"),
            deployment("first", "app:1"),
            deployment("updated", "app:1"),
        ]))
        .in_step();
    t.await_synced(DEPLOYMENT, "first");

    for name in ["created", "updated"] {
        fleet.hub.proxy().hold_watches();
        t.hub
            .apply(file(&[policy_for(name), deployment(name, "app:2")]))
            .in_step();
        let stored = t.hub.get(DEPLOYMENT, name);
        assert_eq!(
            (
                stored.at("/metadata/finalizers"),
                stored.annotation("lockstep.dev/policy")
            ),
            (&json!(["lockstep.dev/copies"]), Some(name))
        );
        t.assert_copies(DEPLOYMENT, name, IMAGE, "app:2");
        fleet.hub.proxy().restore();
        t.await_synced(DEPLOYMENT, name);
    }
}

#[test]
fn a_namespace_is_made_with_the_hubs_labels_and_one_that_is_there_is_used_as_it_is() {
    let t = shared().scope();
    t.hub.merge(
        NAMESPACE,
        &t.namespace,
        json!({"metadata": {"labels": {"team": "a"}}}),
    );
    t.members[0].ensure_namespace();
    let theirs = t.members[0].get(NAMESPACE, &t.namespace);
    t.hub
        .apply(file(&[
            policy(&[CONFIG_MAP], json!({})),
            config_map("settings", "1"),
        ]))
        .in_step();
    t.await_synced(CONFIG_MAP, "settings");
    assert_eq!(
        t.fields(NAMESPACE, &t.namespace, "/metadata/labels/team"),
        [Value::Null, json!("a"), json!("a")]
    );
    assert_eq!(t.members[0].get(NAMESPACE, &t.namespace), theirs);
}

#[test]
fn objects_that_came_before_their_policy_are_delivered() {
    let t = shared().scope();
    t.hub
        .apply(file(&[
            deployment("web", "app:1"),
            policy(&[DEPLOYMENT], json!({})),
        ]))
        .ok();
    t.await_copies(DEPLOYMENT, "web", IMAGE, "app:1");
    eventually_eq(
        "the hub object has the finalizer",
        json!(["lockstep.dev/copies"]),
        || t.hub.field(DEPLOYMENT, "web", "/metadata/finalizers"),
    );
}

#[test]
fn copies_go_to_the_members_that_a_list_or_a_selector_names() {
    for (placement, expected) in [
        (
            json!({"clusters": ["member-1", "member-3"]}),
            &["member-1", "member-3"][..],
        ),
        (
            json!({"clusterSelector": {"matchLabels": {"stage": "prod"}}}),
            &["member-2", "member-3"],
        ),
        (
            json!({"clusterSelector": {"matchExpressions": [{"key": "region", "operator": "In", "values": ["eu"]}]}}),
            &["member-1"],
        ),
        (json!({"clusters": []}), &[]),
    ] {
        let t = shared().scope();
        t.hub
            .apply(file(&[
                policy(&[CONFIG_MAP], json!({"placement": placement})),
                config_map("settings", "1"),
            ]))
            .ok();
        assert_eq!(t.holders(CONFIG_MAP, "settings"), expected, "{placement}");
        t.barrier();
        assert_eq!(t.holders(CONFIG_MAP, "settings"), expected, "{placement}");
    }
}

#[test]
fn only_what_a_policy_selects_leaves_the_hub() {
    let t = shared().scope();
    let resources = [
        json!({"name": "named"}),
        json!({"labelSelector": {"matchLabels": {"send": "yes"}}}),
    ];
    t.propagate(
        &[],
        json!({"resources": resources.map(|rest| CONFIG_MAP.selector().with(rest))}),
    );
    let labelled =
        |name| config_map(name, "1").with(json!({"metadata": {"labels": {"send": "yes"}}}));
    let withheld = labelled("withheld")
        .with(json!({"metadata": {"annotations": {"lockstep.dev/propagate": "false"}}}));
    t.hub
        .apply(file(&[
            config_map("named", "1"),
            labelled("labelled"),
            config_map("other", "1"),
            withheld,
        ]))
        .ok();
    t.barrier();
    assert_eq!(
        ["named", "labelled", "other", "withheld"].map(|name| t.holders(CONFIG_MAP, name).len()),
        [3, 3, 0, 0]
    );
    assert_eq!(
        t.hub.field(CONFIG_MAP, "other", "/metadata/finalizers"),
        Value::Null
    );
}

#[test]
fn a_cluster_policy_reaches_selected_namespaces_and_cluster_scoped_kinds() {
    let (t, other) = (shared().scope(), shared().scope());
    let spec = json!({"resources": [CONFIG_MAP.selector()], "namespaceSelector": t.hub.namespace_selector()});
    t.hub
        .apply(CLUSTER_POLICY.named(&format!("{}-maps", t.namespace), json!({"spec": spec})))
        .ok();
    other.hub.apply(config_map("settings", "1")).ok();
    t.hub.apply(config_map("settings", "1")).in_step();
    t.assert_copies(CONFIG_MAP, "settings", "/data/key", "1");

    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let role = CLUSTER_ROLE.named(&t.namespace, json!({"rules": rules}));
    t.hub
        .apply(file(&[cluster_policy(CLUSTER_ROLE, &t.namespace), role]))
        .in_step();
    t.assert_copies(CLUSTER_ROLE, &t.namespace, "/rules", rules);
    t.await_synced(CLUSTER_ROLE, &t.namespace);
    assert_eq!(other.holders(CONFIG_MAP, "settings"), [""; 0]);
}

#[test]
fn a_copy_says_where_it_came_from_and_the_record_says_where_it_is() {
    let t = shared().scope();
    t.hub
        .apply(file(&[
            policy(&[DEPLOYMENT], json!({})),
            deployment("web", "app:1"),
        ]))
        .in_step();
    let original = t.hub.get(DEPLOYMENT, "web");
    assert_eq!(
        original["metadata"]["finalizers"],
        json!(["lockstep.dev/copies"])
    );
    assert!(
        original
            .annotation("lockstep.dev/policy")
            .unwrap()
            .contains("policy")
    );

    let settings = t
        .hub
        .within("lockstep-system")
        .get(CONFIG_MAP, "lockstep-hub");
    let record = t.await_synced(DEPLOYMENT, "web");
    assert_eq!(
        (record.name(), record.text("/spec/resource/uid")),
        ("deployment-web", original.uid())
    );
    assert_eq!(
        record["spec"]["policy"],
        json!({"kind": "PropagationPolicy", "name": "policy"})
    );
    for member in &t.members {
        let copy = member.get(DEPLOYMENT, "web");
        assert_eq!(copy.labels()["lockstep.dev/hub"], settings.text("/data/id"));
        let origin: Value =
            serde_json::from_str(copy.annotation("lockstep.dev/origin").unwrap()).unwrap();
        assert_eq!(
            (origin.text("/uid"), origin.text("/epoch")),
            (original.uid(), settings.uid())
        );
        let entry = t.await_state(DEPLOYMENT, "web", member, "Synced");
        assert_eq!(
            entry.text("/hash"),
            copy.annotation("lockstep.dev/hash").unwrap()
        );
        let fields = copy.list("/metadata/managedFields");
        assert!(
            fields
                .iter()
                .any(|entry| entry["manager"] == "lockstep" && entry["operation"] == "Apply")
        );
    }
}

#[test]
fn a_generated_name_is_the_same_everywhere() {
    let t = shared().scope();
    t.propagate(&[CONFIG_MAP], json!({}));
    let unnamed =
        config_map("", "1").with(json!({"metadata": {"name": null, "generateName": "run-"}}));
    let name = t
        .hub
        .send("create -o jsonpath={.metadata.name}", unnamed)
        .in_step();
    t.assert_copies(CONFIG_MAP, &name, "/data/key", "1");
    t.assert_copies(CONFIG_MAP, &name, "/metadata/generateName", Value::Null);
}

#[test]
fn the_longest_names_and_a_name_with_a_colon_propagate() {
    let t = shared().scope_named(&"n".repeat(63));
    t.hub.ensure_namespace();
    t.propagate(
        &[CONFIG_MAP, ROLE_BINDING],
        json!({"dependencies": "Ignore"}),
    );
    let long = "c".repeat(253);
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
        "subjects": [{"kind": "User", "name": "reader"}],
    });
    t.hub
        .apply(file(&[
            config_map(&long, "1"),
            ROLE_BINDING.named("a:b", binding),
        ]))
        .in_step();
    for (kind, name) in [(CONFIG_MAP, long.as_str()), (ROLE_BINDING, "a:b")] {
        t.assert_copies(kind, name, "/metadata/name", name);
        t.await_synced(kind, name);
        t.hub
            .kubectl(&format!("delete {} {name}", kind.plural))
            .ok();
        t.assert_nowhere(kind, name);
    }
}

#[test]
fn a_members_own_warning_reaches_the_user() {
    let t = shared().scope();
    t.members[1].create(
        NAMESPACE,
        &NAMESPACE.named(
            &t.namespace,
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}}),
        ),
    );
    t.propagate(&[DEPLOYMENT], json!({}));
    t.hub
        .apply(deployment("web", "app:1"))
        .warns(&["member-2", "PodSecurity"]);
    t.assert_copies(DEPLOYMENT, "web", IMAGE, "app:1");
}
