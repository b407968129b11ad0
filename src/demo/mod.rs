//! Real control planes on loopback, with Lockstep running on them: for `lockstep demo` and for the tests.
//!
//! Its interface is synchronous. No container runs: a simulator stands in for each cluster's node.

mod agent;
mod binaries;
mod cluster;
mod download;
mod endpoint;
mod fleet;
mod node;
mod pki;
mod port;
mod process;
mod server;
mod site;

use std::{fs, io::Write, os::unix::fs::OpenOptionsExt, path::Path, sync::LazyLock};

pub use agent::Agent;
use anyhow::{Context, Result};
pub use binaries::{Binaries, Version};
pub use cluster::{Cluster, ClusterSpec, Controllers};
pub use endpoint::Endpoint;
pub use fleet::{Fleet, FleetSpec};
pub use pki::{Authority, Identity};
pub use port::Port;
pub use server::Server;
pub use site::Site;

pub use crate::{
    api::json::Object,
    client::{allow_many_connections, crypto_provider},
};

/// Runs the connections and simulators behind the synchronous interface.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().expect("threads can be started"));
    &RUNTIME
}

/// Writes a file that only its owner can read, even if one with wider rights is there.
pub(crate) fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        if file.metadata()?.is_file() {
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        }
        file.write_all(text.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Does `work` for all items at once, and returns the results in their order.
fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
