//! Connections to API servers: raw requests, discovery and informers.

mod access;
mod cache;
mod call;
mod connect;
mod discovery;
mod error;
#[cfg(test)]
mod fuzz;
mod informer;
mod limits;
mod stream;
mod task;
mod token;

pub use access::{Access, User};
pub use cache::{Cache, Keeper};
pub use call::{Call, Reply};
pub use connect::{Client, Lane, crypto_provider, inline_config};
pub use discovery::{Catalog, Served};
pub use error::ApiError;
pub use informer::Source;
pub use limits::allow_many_connections;
pub use task::{Backoff, Listeners, Subscription, Task};
pub use token::{MIN_LIFETIME, RENEWAL_PAUSE, Token, own_account};
