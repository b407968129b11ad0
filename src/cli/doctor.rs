//! `lockstep doctor`: what is wrong with an installation, and how to fix it. It asks the hub alone, and stores nothing.

mod certificates;
mod installation;
mod members;
mod registration;
mod report;
mod rights;
mod server;

use anyhow::{Context, Result};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde_json::Value;

use self::report::{Check, Finding, Report};
use super::{
    fleet::{
        Exit,
        output::{self, Output},
    },
    hub::HubArgs,
};
use crate::{
    api::{HubConfig, Resource, SERVER, SYSTEM_NAMESPACE, fleet},
    client::{ApiError, Call, Client},
};

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    output: Output,
}

impl Doctor {
    pub async fn run(self, hub: &HubArgs) -> Result<()> {
        let examined = output::waiting("Looking at the hub", examine(hub)).await;
        let report = examined.map_err(|error| Exit(report::UNKNOWN, Some(error)))?;
        self.output.print(&report, || report.to_string())?;
        match report.exit_code() {
            0 => Ok(()),
            code => Err(Exit(code, None).into()),
        }
    }
}

/// The findings of one check, or what kept it from being made.
type Findings = Result<Vec<Finding>, ApiError>;

/// The hub under examination.
struct Patient<'a> {
    client: &'a Client,
    /// Unless the caller may not read them.
    config: Option<HubConfig>,
    /// The Helm release that manages the installation.
    release: Option<String>,
}

async fn examine(args: &HubArgs) -> Result<Report> {
    let hub = args.connect().await?;
    let (client, url) = (&hub.client, &hub.config.cluster_url);
    let version =
        client.json(Call::path("/version")).await.with_context(|| format!("cannot read from the hub at {url}"))?;
    let mut report = Report::new(url.to_string(), args.flags());
    let mut patient = Patient { client, config: None, release: None };
    let settings = patient.settings().await;
    let is_absent = settings.is_ok() && patient.config.is_none();
    report.add(Check::Installation, "the hub's settings", settings);
    if is_absent {
        report.add(Check::Registration, "what is left registered", patient.leftovers().await);
        return Ok(report);
    }
    report.add(Check::Installation, "the CRDs", patient.definitions().await);

    let (leader, replicas) = (patient.leader().await, patient.replicas().await);
    let leads = leader.as_ref().ok().map(Option::is_some);
    report.add(Check::Server, "the Deployment", patient.deployment().await);
    report.add(Check::Server, "the replicas", replicas.clone().map(|replicas| server::count(&replicas)));
    report.add(Check::Server, "the Lease", leader.map(|leader| patient.leadership(leader)));

    let webhooks = patient.webhooks().await;
    report.add(Check::Registration, "the webhooks", async { patient.calls(&webhooks.clone()?).await }.await);
    report.add(Check::Registration, "the policies", async { patient.coverage(&webhooks.clone()?).await }.await);
    report.add(Check::Registration, "the fleet API", patient.fleet_api().await);

    report.add(
        Check::Certificates,
        "the stored CA",
        async { patient.stored_authority(&replicas.clone()?).await }.await,
    );
    let trust = async { patient.trust(&webhooks.clone()?, &replicas.clone()?).await };
    report.add(Check::Certificates, "what the hub trusts", trust.await);
    report.add(Check::Certificates, "the serving certificates", replicas.map(|all| certificates::serving(&all)));

    report.add(Check::Rights, "the server's rights", patient.rights(webhooks.ok().as_deref()).await);
    report.add(Check::Members, "the members", patient.members(&version, leads).await);
    Ok(report)
}

impl Patient<'_> {
    /// An object of Lockstep's namespace, or of none.
    async fn find<K: kube::Resource<DynamicType = (), Scope: 'static>>(
        &self,
        name: &str,
    ) -> Result<Option<Value>, ApiError> {
        self.client.find(Call::object(&Resource::of::<K>(), Some(SYSTEM_NAMESPACE), name)).await
    }

    async fn api_service(&self) -> Result<Option<Value>, ApiError> {
        self.find::<APIService>(&format!("{}.{}", fleet::VERSION, fleet::GROUP)).await
    }

    /// Gives a finding the fix for anything that the installation brings.
    fn reinstall(&self, finding: Finding) -> Finding {
        match &self.release {
            Some(release) => finding.fix(format!("Upgrade the Helm release {release}, which puts it back.")),
            None => finding
                .fix("Install again, which keeps every setting, or apply your manifests again.")
                .run("lockstep install"),
        }
    }

    /// Gives a finding the fix for anything that a running server sees to.
    fn revive(&self, finding: Finding) -> Finding {
        match self.config.as_ref().and_then(|config| config.external.as_ref()) {
            Some(address) => finding.fix(format!(
                "Start `lockstep serve` where the hub reaches it as {address}. If it runs, its log says what it waits for."
            )),
            None => finding
                .fix("Get the server's Pods running. Their log says what they wait for.")
                .run(format!("kubectl --namespace {SYSTEM_NAMESPACE} logs deployment/lockstep --all-pods --tail 20")),
        }
    }
}
