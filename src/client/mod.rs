//! Connections to API servers: requests, discovery and informers.

mod access;
mod backoff;
mod connect;
mod dial;
mod discovery;
mod error;
mod failure_log;
#[cfg(test)]
mod fuzz;
mod informer;
mod kubeconfig;
mod limits;
mod list_watch;
mod listeners;
pub mod messages;
mod pauses;
mod poll;
mod reflector;
mod request;
mod stream;
mod task;
mod token;
mod typed;

pub use access::{ResourceAttributes, User};
pub use backoff::Backoff;
pub use connect::{Client, ConnectionClass};
pub use dial::crypto_provider;
pub use discovery::{DiscoveredResource, Discovery};
pub use error::ApiError;
pub use informer::{EventHandler, Informer};
pub use kubeconfig::{inline_config, load_config};
pub use limits::allow_many_connections;
pub use list_watch::ListWatch;
pub use listeners::{Listeners, Subscription};
pub use pauses::Pauses;
pub use poll::{Polled, poll_until};
pub use request::{ApiRequest, ApiResponse};
pub use task::{Task, supervised};
pub use token::{MIN_LIFETIME, RENEWAL_PAUSE, Token, own_account};
