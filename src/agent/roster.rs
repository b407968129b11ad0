//! Which replicas an agent is connected to, and what they have told it.

use std::collections::{BTreeMap, BTreeSet};

use super::wire::News;

#[derive(Clone, Debug, Default)]
pub(super) struct Roster(BTreeMap<String, News>);

impl Roster {
    pub fn connected(&mut self, replica: &str) {
        self.told(replica, News::default());
    }

    pub fn told(&mut self, replica: &str, news: News) {
        self.0.insert(replica.into(), news);
    }

    pub fn lost(&mut self, replica: &str) {
        self.0.remove(replica);
    }

    pub fn held(&self) -> BTreeSet<String> {
        self.0.keys().cloned().collect()
    }

    /// Every replica that any of them knows of, since their caches lag differently.
    pub fn replicas(&self) -> BTreeSet<&String> {
        self.0.values().flat_map(|news| &news.replicas).collect()
    }

    pub fn is_incomplete(&self) -> bool {
        self.0.is_empty() || self.replicas().into_iter().any(|replica| !self.0.contains_key(replica))
    }

    /// A CA is trusted for as long as one replica names it. Empty if none has spoken.
    pub fn trust(&self) -> String {
        let bundles = self.0.values().map(|news| news.trust.as_str()).filter(|bundle| !bundle.is_empty());
        Vec::from_iter(BTreeSet::from_iter(bundles)).join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn news(replicas: &[&str], trust: &str) -> News {
        News { replicas: replicas.iter().map(|replica| replica.to_string()).collect(), trust: trust.into() }
    }

    #[test]
    fn the_agent_dials_until_it_holds_every_replica_that_one_of_them_names() {
        let mut roster = Roster::default();
        assert!(roster.is_incomplete());
        roster.told("a", news(&["a", "b"], ""));
        assert!(roster.is_incomplete());
        roster.connected("b");
        assert!(!roster.is_incomplete());
        roster.told("b", news(&["b", "c"], ""));
        assert!(roster.is_incomplete());
        roster.lost("b");
        roster.told("a", news(&["a"], ""));
        assert!(!roster.is_incomplete());
    }

    #[test]
    fn a_ca_is_trusted_until_no_replica_names_it() {
        let mut roster = Roster::default();
        roster.told("a", news(&[], "old"));
        roster.told("b", news(&[], "new"));
        roster.connected("c");
        assert_eq!(roster.trust(), "new\nold");
        roster.told("a", news(&[], "new"));
        assert_eq!(roster.trust(), "new");
    }
}
