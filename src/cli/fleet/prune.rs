//! `lockstep prune`.

use anyhow::{Result, ensure};

use super::{
    Across, Fleet, HubArgs,
    output::{self, Output, heading, safe, table},
};
use crate::api::fleet::{Family, Orphan, PruneSpec, PruneStatus};

#[derive(clap::Args)]
pub struct Prune {
    /// Remove what is listed without asking
    #[arg(short, long)]
    yes: bool,
    /// Only list
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    across: Across,
    #[command(flatten)]
    output: Output,
}

impl Prune {
    pub async fn run(self, hub: &HubArgs) -> Result<()> {
        let fleet = Fleet::connect(hub).await?;
        let (scope, mut spec) = (fleet.scope(&self.across), PruneSpec::default());
        let found: PruneStatus =
            output::waiting("Searching the members", fleet.ask(Family::Prune, scope, &spec)).await?;
        self.output.print(&found, || render(&found.orphans))?;
        output::warn(&found.warnings);
        spec.remove = found.orphans.iter().filter(|it| it.obstacle.is_none()).map(|it| it.uid.clone()).collect();
        let count = spec.remove.len();
        if count == 0 || self.dry_run {
            return Ok(());
        }
        if !self.yes {
            let agreed = crate::cli::ask::agrees(&format!("Remove these orphans ({count}), with any data in them?"))?;
            ensure!(agreed, "nothing was removed: answer y, or pass --yes");
        }
        let done: PruneStatus = output::waiting("Removing", fleet.ask(Family::Prune, scope, &spec)).await?;
        output::warn(&done.warnings);
        let (removed, left): (Vec<_>, Vec<_>) =
            done.orphans.into_iter().filter(|it| spec.remove.contains(&it.uid)).partition(|it| it.removed);
        eprintln!("Removed {} of {count}.", removed.len());
        ensure!(left.is_empty(), "these were not removed:\n{}", render(&left).trim_end());
        ensure!(removed.len() == count, "the others are no longer orphans, or their member is away: run this again");
        Ok(())
    }
}

fn render(orphans: &[Orphan]) -> String {
    if orphans.is_empty() {
        return "No orphans found.".into();
    }
    let rows = orphans.iter().map(|orphan| {
        let stays = orphan.obstacle.as_ref().map(|why| format!("; it stays, because {why}")).unwrap_or_default();
        let copy = orphan.resource.key(orphan.namespace.as_deref()).to_string();
        vec![orphan.cluster.to_string(), safe(&copy), safe(&(orphan.reason.clone() + &stays))]
    });
    table(&Vec::from_iter([heading(&["member", "copy", "reason"])].into_iter().chain(rows)))
}
