//! Two replicas of the server, which share nothing but the hub.

use crate::support::*;

#[test]
fn a_replica_that_does_not_lead_keeps_members_in_step_and_takes_over_when_the_leader_stops() {
    let fleet = private(1).proxied().start();
    let t = fleet.scope();
    let follower = fleet.planes.replica("follower").unwrap();
    follower.start().unwrap();
    fleet.front().retarget(follower.address());
    let leads = || follower.probes.read("/metrics").unwrap().lines().any(|line| line == "lockstep_leader 1");

    // The workload comes before its ConfigMap, and the edit right after both.
    let objects =
        [policy(&[DEPLOYMENT], json!({})), deployment_reading("web", &["settings"]), config_map("settings", "1")];
    t.hub.apply(file(&objects)).warns(&["ConfigMap", "settings"]);
    t.assert_copies(CONFIG_MAP, "settings", KEY, "1");
    t.hub.apply(config_map("settings", "2")).in_step();
    t.assert_copies(CONFIG_MAP, "settings", KEY, "2");

    // The leader learns of those writes from the copies alone, and has nothing to add.
    let written = t.fields(CONFIG_MAP, "settings", VERSION);
    t.await_synced(CONFIG_MAP, "settings");
    t.await_synced(DEPLOYMENT, "web");
    assert!(!leads());

    assert!(fleet.server.terminate().unwrap().success());
    eventually("the other replica leads", leads);
    assert_eq!(t.fields(CONFIG_MAP, "settings", VERSION), written);
    t.hub.kubectl("delete deployment web").ok();
    t.assert_nowhere(DEPLOYMENT, "web");
    t.await_holders(CONFIG_MAP, "settings", &[]);
}

#[test]
fn a_leader_that_is_cut_off_from_the_hub_stops_before_another_starts_and_leaves_nothing_running() {
    let fleet = private(1).proxied().start();
    let (t, system) = (fleet.scope(), fleet.hub.within("lockstep-system"));
    t.hub.apply(file(&[policy(&[SECRET], json!({})), secret("login", "1")])).in_step();
    t.await_synced(SECRET, "login");
    let (old, new) = (&*fleet.server, fleet.planes.replica_through("new", fleet.hub.plane.address()).unwrap());
    new.start().unwrap();
    fleet.front().retarget(new.address());
    let metric = |server: &Server, name| sum(&server.probes.read("/metrics").unwrap(), name, &[]);
    let leads = |server| metric(server, "lockstep_leader") == 1.0;
    // The new one is asked first, so two yeses mean that the terms overlapped.
    let new_leads = || {
        let answer = leads(&new);
        assert!(!(answer && leads(old)), "both replicas lead");
        answer
    };

    // Losing the Lease object is not losing the lease.
    system.delete(LEASE, "lockstep");
    assert!(system.awaited(LEASE, "lockstep").text("/spec/holderIdentity").ends_with(&old.address().to_string()));
    assert!(!new_leads());
    let (following, watches) = (metric(&new, "lockstep_informers"), t.members[0].watches(SECRET));
    assert!(metric(old, "lockstep_informers") > following);

    fleet.hub.proxy().stall();
    eventually("the other replica leads", new_leads);
    fleet.hub.proxy().restore();
    eventually_eq("the old leader runs only a follower's informers", following, || metric(old, "lockstep_informers"));
    assert_eq!(metric(old, "lockstep_queue_depth"), 0.0);

    // It reaches the hub and the member again, and leaves the repair to the new leader.
    let calls = metric(old, "lockstep_member_calls_total");
    t.members[0].delete(SECRET, "login");
    t.await_holders(SECRET, "login", &["member-1"]);
    eventually_eq("one replica watches the member", watches, || t.members[0].watches(SECRET));
    t.barrier();
    assert!(new_leads() && metric(old, "lockstep_member_calls_total") == calls);
}
