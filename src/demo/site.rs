//! What the processes of one fleet share: a folder, a process group, a CA and an etcd.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{
    Authority, Binaries, Endpoint, Port,
    process::{Group, Process},
    write_private,
};

/// Every process of the fleet ends, and its keys and data go, when this is dropped or the owner dies.
pub struct Site {
    /// Holds kubeconfigs, `logs/`, and for as long as the fleet runs, `state/`.
    pub dir: PathBuf,
    pub binaries: Binaries,
    /// The `lockstep` binary.
    pub lockstep: PathBuf,
    /// Signs API servers' and administrators' certificates.
    pub authority: Authority,
    _etcd: Process,
    /// For clients, and for peers.
    etcd_ports: [Port; 2],
    group: Group,
}

impl Site {
    pub fn start(dir: &Path, lockstep: &Path, binaries: Binaries) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        let state = dir.join("state");
        let made = fs::create_dir_all(dir.join("logs")).and_then(|()| fs::DirBuilder::new().mode(0o700).create(&state));
        made.with_context(|| format!("cannot create {}", state.display()))?;
        let group = Group::new(&state)?;

        let (authority, front) = (Authority::new("lockstep-demo")?, Authority::new("lockstep-demo-front-proxy")?);
        write_private(&state.join("ca.crt"), &authority.pem())?;
        write_private(&state.join("front-proxy-ca.crt"), &front.pem())?;
        for (name, identity) in [("server", authority.server()?), ("front-proxy", front.client("front-proxy", None)?)] {
            write_private(&state.join(format!("{name}.crt")), &identity.certificate)?;
            write_private(&state.join(format!("{name}.key")), &identity.key)?;
        }

        let etcd_ports = [Port::reserve()?, Port::reserve()?];
        let [clients, peers] = etcd_ports.each_ref().map(|port| format!("http://{}", port.address()));
        let mut command = group.command(&binaries.etcd);
        command.current_dir(&state).args(["--name=demo", "--data-dir=etcd"]).args([
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=demo={peers}"),
        ]);
        let knows = |flag: &&str| {
            group.command(&binaries.etcd).args([flag, "--version"]).output().is_ok_and(|run| run.status.success())
        };
        // An old etcd answers no progress requests, and watches with no resourceVersion then time out.
        let progress = ["--watch-progress-notify-interval=1s", "--experimental-watch-progress-notify-interval=1s"];
        command.args(progress.into_iter().find(knows)).args(Some("--unsafe-no-fsync").filter(knows));
        let mut etcd = Process::spawn(&mut command, &dir.join("logs/etcd.log"))?;
        let health = Endpoint::anonymous(&clients, &authority.pem())?;
        etcd.wait_until(|| health.read("/version").map(drop)).context("cannot start etcd")?;

        Ok(Self { dir, binaries, lockstep: std::path::absolute(lockstep)?, authority, _etcd: etcd, etcd_ports, group })
    }

    /// A command whose process ends with the fleet. All that it dials is on loopback, so it needs no proxy.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = self.group.command(program);
        for variable in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "KUBECONFIG"] {
            command.env_remove(variable);
        }
        // A whole fleet shares one machine's cores, and Go's collector would take much of them.
        command.env("GOGC", "300");
        command
    }

    /// A `lockstep` command for the hub that `kubeconfig` reaches.
    pub fn lockstep(&self, kubeconfig: &Path) -> Command {
        let mut command = self.command(&self.lockstep);
        command.arg("--kubeconfig").arg(kubeconfig);
        command
    }

    pub fn state(&self) -> PathBuf {
        self.dir.join("state")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.dir.join("logs").join(format!("{name}.log"))
    }

    pub fn etcd_url(&self) -> String {
        format!("http://{}", self.etcd_ports[0].address())
    }
}
