//! One `lockstep agent` process.

use std::{path::PathBuf, process::ExitStatus, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{Site, process::Process};

/// A member's agent, which keeps its kubeconfig and its log across restarts.
pub struct Agent {
    pub kubeconfig: PathBuf,
    pub log: PathBuf,
    process: Mutex<Option<Process>>,
    site: Arc<Site>,
}

impl Agent {
    /// It is not started yet.
    pub fn new(site: &Arc<Site>, name: &str) -> Self {
        let name = format!("{name}-agent");
        let kubeconfig = site.state().join(format!("{name}.kubeconfig"));
        Self { kubeconfig, log: site.log(&name), process: Mutex::default(), site: site.clone() }
    }

    /// The flags with which `lockstep join` sets this agent up.
    pub fn join_flags(&self) -> Vec<String> {
        vec!["--agent".into(), format!("--agent-kubeconfig={}", self.kubeconfig.display())]
    }

    /// Starts the process in the place of one that runs, and does not wait for it.
    pub fn start(&self, environment: &[(&str, &str)]) -> Result<()> {
        let mut command = self.site.command(&self.site.lockstep);
        command.args(["agent", "--agent-kubeconfig"]).arg(&self.kubeconfig).envs(environment.iter().copied());
        *self.process.lock() = Some(Process::spawn(&mut command, &self.log)?);
        Ok(())
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&self) -> Result<ExitStatus> {
        self.process.lock().take().context("the agent is not running")?.terminate()
    }
}
