//! The hub as every replica sees it: caches, live reads, and the state that Lockstep keeps there.
//!
//! [`Hub`] is the entry point. It is made of small parts that do not know it, each in its own file.

mod admission_chain;
mod apps;
mod ca_bundle;
mod decisions;
mod dependents;
mod discovery;
pub mod effects;
mod events;
mod facade;
#[cfg(test)]
mod fuzz;
mod installation;
mod keys;
mod lease;
mod mirrors;
mod notifier;
mod objects;
mod records;
mod registered;
mod registration;
mod replicas;
mod revision_store;
mod rollouts;
mod rule_freshness;
mod rule_status;
mod rules;
mod secret;
mod stored_rollout;
mod tombstones;
mod values;
mod webhook;
mod webhook_configs;
mod webhook_scope;

pub use ca_bundle::CaBundle;
pub use dependents::Dependents;
pub use events::Events;
pub use facade::{Hub, wait_until};
pub use installation::InstallationError;
pub use keys::{KEYS_SECRET, Keys, Rotation};
pub use lease::Lease;
pub use notifier::HubEvent;
pub use objects::ManagedKind;
pub use records::Record;
pub use registration::Registration;
pub use replicas::{Replica, ReplicaInfo, ReplicaLease};
pub use revision_store::secrets_without_revisions;
pub use rule_status::write_rule_status;
pub use secret::{SecretData, secret_data, update_secret};
pub use stored_rollout::StoredRollout;
pub use tombstones::{Tombstone, TombstoneSpec};
pub use webhook::{
    CONFIG_TIMEOUT, CONFIGURATION, HUB_DRY_RUN, MUTATE_TIMEOUT, Webhook, for_hub_dry_run,
};
