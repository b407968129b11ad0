//! Nothing that a replica says, and nothing in the agent's Secret, makes the agent panic.

use serde_json::json;

use super::{Settings, dial, roster::Roster, wire::News};
use crate::fuzz::{self, survives};

#[test]
fn news() {
    let valid = json!({"replicas": ["a", "b"], "trust": fuzz::certificate().0});
    survives(fuzz::json_bytes(&[valid]), |bytes| {
        let Ok(news) = serde_json::from_slice::<News>(&bytes) else { return false };
        let mut roster = Roster::default();
        roster.connected("a");
        roster.told("a", news);
        dial::roots(&roster.trust()).is_ok()
    });
}

#[test]
fn bundles() {
    survives(fuzz::pem(), |bundle| dial::roots(&String::from_utf8_lossy(&bundle)).is_ok());
}

#[test]
fn settings() {
    let valid = Settings { address: "a:1".into(), member: "a".into(), credential: "b".into(), trust: "c".into() };
    survives(fuzz::json(&[valid.to_data()]), |data| Settings::from_data(&data).is_ok());
}
