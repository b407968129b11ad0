//! One `lockstep serve` process.

use std::{net::SocketAddr, path::PathBuf, process::ExitStatus, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{Endpoint, Port, Site, process::Process};

/// A replica, which keeps its addresses and its log across restarts.
pub struct Server {
    /// Probes and metrics.
    pub probes: Endpoint,
    pub log: PathBuf,
    kubeconfig: PathBuf,
    flags: Vec<String>,
    process: Mutex<Option<Process>>,
    listen: Port,
    metrics: Port,
    site: Arc<Site>,
}

impl Server {
    /// It is not started yet.
    pub(super) fn new(site: &Arc<Site>, name: &str, kubeconfig: PathBuf, flags: Vec<String>) -> Result<Self> {
        let (listen, metrics) = (Port::reserve()?, Port::reserve()?);
        let probes = Endpoint::anonymous(&format!("http://{}", metrics.address()), &site.authority.pem())?;
        let (log, process) = (site.log(name), Mutex::default());
        Ok(Self { probes, log, kubeconfig, flags, process, listen, metrics, site: site.clone() })
    }

    /// With further flags for `lockstep serve`.
    pub fn with_flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    pub fn address(&self) -> SocketAddr {
        self.listen.address()
    }

    pub fn metrics_address(&self) -> SocketAddr {
        self.metrics.address()
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.lock().as_ref().map(Process::id)
    }

    /// Starts the process, unless it runs, and does not wait for it.
    pub fn spawn(&self) -> Result<()> {
        let mut process = self.process.lock();
        if process.is_none() {
            let mut command = self.site.lockstep(&self.kubeconfig);
            command.arg("serve").arg(format!("--listen={}", self.address()));
            command.arg(format!("--metrics-listen={}", self.metrics_address())).args(&self.flags);
            command.arg("--helm").arg(&self.site.binaries.helm);
            *process = Some(Process::spawn(&mut command, &self.log)?);
        }
        Ok(())
    }

    /// Starts the process, unless it runs, and returns when its webhooks are in force.
    pub fn start(&self) -> Result<()> {
        self.spawn()?;
        let mut process = self.process.lock();
        let process = process.as_mut().context("the server was stopped while it started")?;
        process.wait_until(|| self.probes.read("/readyz/webhooks").map(drop)).context("cannot start `lockstep serve`")
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&self) -> Result<ExitStatus> {
        self.process.lock().take().context("the server is not running")?.terminate()
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        self.process.lock().take();
    }
}
