//! One test's namespace, across a fleet.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

/// If the test fails, this shows what the server logged about the namespace.
pub struct Scope<'a> {
    pub namespace: String,
    pub hub: Cluster,
    pub members: Vec<Cluster>,
    pub fleet: &'a Fleet,
}

impl Scope<'_> {
    /// Applies [`policy`].
    #[track_caller]
    pub fn propagate(&self, kinds: &[Kind], spec: Value) {
        self.hub.apply(policy(kinds, spec)).ok();
    }

    /// The names of the members that have the object now.
    #[track_caller]
    pub fn holders(&self, kind: Kind, name: &str) -> Vec<&str> {
        self.members
            .iter()
            .filter(|member| member.has(kind, name))
            .map(|member| member.name.as_str())
            .collect()
    }

    #[track_caller]
    pub fn await_holders(&self, kind: Kind, name: &str, holders: &[&str]) {
        eventually_eq(
            &format!("the right members have {} {name}", kind.kind),
            holders,
            || self.holders(kind, name),
        );
    }

    /// Creates a CRD on the hub and on every member.
    #[track_caller]
    pub fn define(&self, kind: Kind, properties: Value) {
        [&self.hub]
            .into_iter()
            .chain(&self.members)
            .for_each(|cluster| cluster.define(kind, properties.clone()));
    }

    /// A field of each member's copy now. Null where it, or the copy, is absent.
    #[track_caller]
    pub fn fields(&self, kind: Kind, name: &str, pointer: &str) -> Vec<Value> {
        self.members
            .iter()
            .map(|member| member.field(kind, name, pointer))
            .collect()
    }

    /// Every member's copy has this value now, with no waiting.
    #[track_caller]
    pub fn assert_copies(&self, kind: Kind, name: &str, pointer: &str, value: impl Into<Value>) {
        let expected = vec![value.into(); self.members.len()];
        assert_eq!(
            self.fields(kind, name, pointer),
            expected,
            "{pointer} of {} {name} on each member",
            kind.kind
        );
    }

    #[track_caller]
    pub fn await_copies(&self, kind: Kind, name: &str, pointer: &str, value: impl Into<Value>) {
        let what = format!("each member has {pointer} of {} {name}", kind.kind);
        eventually_eq(&what, vec![value.into(); self.members.len()], || {
            self.fields(kind, name, pointer)
        });
    }

    /// Neither the hub nor any member has the object now.
    #[track_caller]
    pub fn assert_nowhere(&self, kind: Kind, name: &str) {
        assert!(
            !self.hub.has(kind, name),
            "the hub has {} {name}",
            kind.kind
        );
        assert_eq!(
            self.holders(kind, name),
            [""; 0],
            "members with {} {name}",
            kind.kind
        );
    }

    /// What a write would change, and no controller does, on the hub and then on each member.
    #[track_caller]
    pub fn snapshot(&self, kind: Kind, name: &str) -> Vec<Value> {
        let parts = [
            "/metadata/uid",
            "/metadata/generation",
            "/metadata/labels",
            "/metadata/annotations/lockstep.dev~1hash",
            "/spec",
            "/data",
        ];
        // When another policy comes to win, a Deployment gets its name in the background, and with it a
        // new generation.
        let on_hub = self
            .hub
            .find(kind, name)
            .map(|object| object.with(json!({"metadata": {"generation": 0}})));
        let copies = self.members.iter().map(|member| member.find(kind, name));
        let of = |object: Value| json!(parts.map(|part| object.pointer(part)));
        [on_hub]
            .into_iter()
            .chain(copies)
            .map(|object| object.map(of).into())
            .collect()
    }

    /// The record of a hub object.
    #[track_caller]
    pub fn record(&self, kind: Kind, name: &str) -> Option<Value> {
        let records = self.hub.list(if kind.namespaced {
            RECORD
        } else {
            CLUSTER_RECORD
        });
        records.into_iter().find(|record| {
            record["spec"]["resource"]["kind"] == kind.kind
                && record["spec"]["resource"]["name"] == name
        })
    }

    /// A member's entry in an object's record, or null.
    #[track_caller]
    pub fn entry(&self, kind: Kind, name: &str, member: &Cluster) -> Value {
        let record = self.record(kind, name).unwrap_or_default();
        record
            .list("/status/clusters")
            .iter()
            .find(|entry| entry["name"] == *member.name)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits for a member's state in the record, and returns its entry.
    #[track_caller]
    pub fn await_state(&self, kind: Kind, name: &str, member: &Cluster, state: &str) -> Value {
        let mut entry = Value::Null;
        eventually_eq(
            &format!("the record of {name} has the state of {}", member.name),
            state,
            || {
                entry = self.entry(kind, name, member);
                entry["state"].clone()
            },
        );
        entry
    }

    /// Waits for the record's Synced condition, and returns the record.
    #[track_caller]
    pub fn await_synced(&self, kind: Kind, name: &str) -> Value {
        let mut record = Value::Null;
        eventually_eq(&format!("the record of {name} is Synced"), "Synced", || {
            record = self.record(kind, name).unwrap_or_default();
            if record.is_true("Synced") {
                json!("Synced")
            } else {
                record["status"].clone()
            }
        });
        record
    }

    /// Waits for the record to show this health for each member.
    #[track_caller]
    pub fn await_health(&self, kind: Kind, name: &str, health: [&str; 3]) {
        eventually_eq("the record has each copy's health", health, || {
            Vec::from_iter(
                self.members
                    .iter()
                    .map(|member| self.entry(kind, name, member)["health"].clone()),
            )
        });
    }

    /// Waits for a condition of the record to have this status, and returns the condition.
    #[track_caller]
    pub fn await_condition(&self, kind: Kind, name: &str, condition: &str, status: &str) -> Value {
        let mut found = Value::Null;
        eventually_eq(
            &format!("the record of {name} has the condition {condition}"),
            status,
            || {
                found = self
                    .record(kind, name)
                    .and_then(|record| record.condition(condition).cloned())
                    .unwrap_or_default();
                found["status"].clone()
            },
        );
        found
    }

    /// Sends a LimitRange through the engine to every member. What was queued before has then had its turn.
    #[track_caller]
    pub fn barrier(&self) {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        if !self.hub.has(POLICY, "barrier") {
            let policy = policy(&[LIMIT_RANGE], json!({"mode": "Background"}));
            self.hub.create(
                POLICY,
                &policy.with(json!({"metadata": {"name": "barrier"}})),
            );
        }
        let name = format!("barrier-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        self.hub.create(
            LIMIT_RANGE,
            &LIMIT_RANGE.named(&name, json!({"spec": {"limits": []}})),
        );
        self.await_synced(LIMIT_RANGE, &name);
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.fleet.report(&self.namespace);
        }
    }
}
