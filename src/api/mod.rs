//! Resource types, marks and conditions. Nothing here does I/O.

mod app;
mod condition;
mod crds;
pub mod documents;
mod federated_type;
pub mod field_sets;
pub mod fleet;
#[cfg(test)]
mod fuzz;
pub mod json;
pub mod marks;
mod member_cluster;
mod mirror;
mod names;
mod override_policy;
mod policy;
mod record;
mod resource;
mod selector;
pub mod text;

pub use app::*;
pub use condition::{Condition, Conditions};
pub use crds::crds;
pub use federated_type::*;
pub use member_cluster::*;
pub use mirror::*;
pub use names::{GroupKind, MemberName, ObjectKey, ObjectRef};
pub use override_policy::*;
pub use policy::*;
pub use record::*;
pub use resource::Resource;
pub use selector::{LabelSelector, Labels, Requirement};

/// The API group of the stored kinds.
pub const GROUP: &str = "lockstep.dev";
/// Lockstep's own namespace, on the hub and on members.
pub const SYSTEM_NAMESPACE: &str = "lockstep-system";
/// The name of the server's account, Deployment, Service, Lease and webhook configurations.
pub const SERVER: &str = "lockstep";
/// A label, with the value [`SERVER`], on the hub's ConfigMap and on the server's account and Pods.
pub const APP_LABEL: &str = "app.kubernetes.io/name";
/// The field manager of every write.
pub const FIELD_MANAGER: &str = "lockstep";
/// The ConfigMap that holds the hub's id and settings. Its uid is the hub's epoch.
pub const HUB_CONFIG: &str = "lockstep-hub";

/// Whether the hub runs workloads itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum HubMode {
    /// An ordinary cluster: it runs the workloads too, and their status is its own.
    #[default]
    Shared,
    /// It runs no workload controllers, so Lockstep writes the fleet's summed status.
    Dedicated,
}

/// What the [`HUB_CONFIG`] ConfigMap says. `install` writes it and the server reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubConfig {
    pub id: String,
    pub mode: HubMode,
    /// `HOST:PORT` at which the hub's API server reaches a server that runs outside the hub.
    pub external: Option<String>,
    /// `HOST:PORT` at which members' agents reach the server. Without it the server accepts no agents.
    pub agent_address: Option<String>,
}

impl HubConfig {
    pub fn to_data(&self) -> serde_json::Value {
        let mode = if self.mode == HubMode::Dedicated { "dedicated" } else { "shared" };
        let [external, agents] = [&self.external, &self.agent_address].map(|address| address.as_deref().unwrap_or(""));
        serde_json::json!({"id": self.id, "mode": mode, "external": external, "agentAddress": agents})
    }

    pub fn from_data(data: &serde_json::Value) -> Result<Self, String> {
        let id = data["id"].as_str().unwrap_or("");
        if id.is_empty() || !text::is_label_value(id) {
            return Err(format!("the hub id {id:?} is not a valid label value"));
        }
        let mode = clap::ValueEnum::from_str(data["mode"].as_str().unwrap_or("shared"), true)
            .map_err(|_| format!("the hub mode {} is neither shared nor dedicated", data["mode"]))?;
        let address = |key: &str| data[key].as_str().filter(|address| !address.is_empty()).map(String::from);
        Ok(Self { id: id.into(), mode, external: address("external"), agent_address: address("agentAddress") })
    }
}

/// A field that cannot work, by its path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct FieldError {
    pub path: String,
    pub problem: String,
}

impl FieldError {
    pub fn new(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { path: path.into(), problem: problem.into() }
    }
}

/// Reads a typed value, naming the field that does not fit.
pub fn parse<T: serde::de::DeserializeOwned>(value: &serde_json::Value) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(value).map_err(|e| FieldError::new(e.path().to_string(), e.inner().to_string()))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
