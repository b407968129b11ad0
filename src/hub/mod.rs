//! The hub, as every replica sees it: caches and indexes, fresh reads, and Lockstep's own state there.

mod apps;
mod catalog;
mod changes;
mod events;
#[cfg(test)]
mod fuzz;
mod installation;
mod keys;
mod lease;
mod mirrors;
mod objects;
mod records;
mod registration;
mod replicas;
mod rules;
mod secret;
mod tombstones;
mod trust;
mod users;
mod vetoes;
mod webhooks;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use tokio::sync::Notify;

pub use events::Events;
pub use installation::Obstacle;
pub use keys::{KEYS_SECRET, Keys, Rotation};
pub use lease::Lease;
pub use objects::Watched;
pub use records::Record;
pub use registration::Registration;
pub use replicas::{Holds, Presence, Replica};
pub use secret::{SecretData, secret_data, tend_secret};
pub use tombstones::{Farewell, Tombstone};
pub use trust::Trust;
pub use webhooks::{CONFIGURATION, OWN_TIMEOUT, REHEARSAL, Webhook};

use crate::{
    api::{GroupKind, HubConfig, HubMode, Resource, json::Object},
    client::{Call, Client, Listeners, Task},
    plan::{HubObject, Objects, Rule, Rules, Snapshot, Stamp},
};

/// A change in one of the hub's caches.
pub enum HubEvent {
    Object {
        old: Option<Arc<HubObject>>,
        new: Option<Arc<HubObject>>,
    },
    /// The cache of this kind has its first list.
    Filled(GroupKind),
    /// Also for a change of status alone.
    Rule {
        old: Option<Arc<Rule>>,
        new: Option<Arc<Rule>>,
    },
    Record {
        old: Option<Arc<Record>>,
        new: Option<Arc<Record>>,
    },
    Tombstone(Arc<Tombstone>),
    /// The served or the watched kinds have changed.
    Kinds,
    /// One of Lockstep's webhook configurations has changed.
    Registration,
}

pub struct Hub {
    pub client: Client,
    pub config: HubConfig,
    pub stamp: Stamp,
    pub keys: Keys,
    /// The name under which the hub knows this server.
    pub username: String,
    pub listeners: Arc<Listeners<HubEvent>>,
    pub records: records::Records,
    pub tombstones: tombstones::Tombstones,
    pub vetoes: vetoes::Vetoes,
    catalog: catalog::LiveCatalog,
    rules: rules::RuleCaches,
    changes: changes::Changes,
    objects: objects::ObjectCaches,
    listings: users::Listings,
    /// Wakes the task that starts and stops object caches.
    demand: Arc<Notify>,
}

impl Hub {
    /// Reads the hub's identity and starts the caches that are always needed.
    pub async fn connect(client: Client) -> anyhow::Result<Arc<Self>> {
        let kube_system = client.json(Call::object(&Resource::of::<Namespace>(), None, "kube-system")).await;
        let kube_system = kube_system.context("cannot read the hub")?;
        let (config, epoch) = installation::load(&client, kube_system.uid()).await?;
        let keys = Keys::load(&client).await.context("cannot load Lockstep's keys")?;
        let stamp = Stamp { hub: config.id.clone(), epoch, cluster: kube_system.uid().into(), key: keys.hashing() };
        let (listeners, demand) = (Arc::<Listeners<HubEvent>>::default(), Arc::new(Notify::new()));
        Ok(Arc::new(Self {
            username: client.username().await.context("cannot learn this server's user name")?,
            catalog: catalog::LiveCatalog::start(&client).await.context("cannot read the hub's discovery")?,
            rules: rules::RuleCaches::start(&client, &listeners, &demand),
            records: records::Records::start(&client, &listeners, &demand),
            tombstones: tombstones::Tombstones::start(&client, &listeners),
            vetoes: vetoes::Vetoes::start(&client, &listeners, &demand),
            changes: Default::default(),
            objects: Default::default(),
            listings: Default::default(),
            client,
            config,
            stamp,
            keys,
            listeners,
            demand,
        }))
    }

    /// Waits for the fixed caches, then follows discovery and keeps a cache for each kind in use until the task is dropped.
    pub async fn follow(self: &Arc<Self>) -> Task {
        until(|| self.rules.is_filled() && self.tombstones.is_filled() && self.vetoes.is_filled()).await;
        // The objects are listed beside their records, which may then call for further kinds.
        self.adjust_caches();
        until(|| self.records.is_filled()).await;
        self.adjust_caches();
        let hub = self.clone();
        let task = Task::spawn(async move {
            let adjust = async {
                loop {
                    hub.demand.notified().await;
                    hub.adjust_caches();
                }
            };
            tokio::join!(adjust, hub.follow_catalog());
        });
        until(|| self.is_filled(&Resource::of::<Namespace>().kind)).await;
        // One kind whose list fails must not keep the server from serving the others.
        let _ = tokio::time::timeout(Duration::from_secs(20), until(|| self.all_filled())).await;
        task
    }

    pub fn is_dedicated(&self) -> bool {
        self.config.mode == HubMode::Dedicated
    }

    pub fn snapshot<'a>(&'a self, rules: &'a Rules, objects: &'a dyn Objects) -> Snapshot<'a> {
        Snapshot { rules, objects, stamp: &self.stamp, now: jiff::Timestamp::now() }
    }
}

/// Waits for a state that is about to come, such as a cache's first list.
pub async fn until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
