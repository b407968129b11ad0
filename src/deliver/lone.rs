//! A write that waits for no other needs no dry run: the member's answer to the write itself says as much.

use super::{
    Change, Failure, Live, Staged, Target,
    apply::{Fitted, Guard},
    stage::Progress,
};
use crate::kinds;

impl Target {
    /// Reads what [`Target::venture`] needs to know. Anything but a plain create or update gets its dry run after all.
    pub async fn glance(&self, change: Change<'_>) -> Result<Staged, Failure> {
        let (manifest, kind) = (change.manifest, &change.manifest.key().kind);
        if kinds::only_a_dry_run_shows_the_risk(kind) {
            return self.check(change).await;
        }
        let live = if change.creating { None } else { self.read_for(manifest).await? };
        if let Some(live) = &live {
            if let Some(staged) = self.obstacle(change, live)? {
                return Ok(staged);
            }
            if live.copy.is_none() || kinds::irreversible(kind, Some(&live.object), &manifest.body) {
                return self.check(change).await;
            }
        }
        let (needs, live) = (Live::needs(live.as_ref()), live.map(|live| live.object));
        Ok(Staged { warnings: Vec::new(), needs, progress: Progress::Unasked, live })
    }

    /// Makes the write that `staged` has not asked about. If the member is not as expected, it gets a dry run instead.
    pub async fn venture(&self, change: Change<'_>, staged: Staged) -> Result<Staged, Failure> {
        if staged.progress != Progress::Unasked {
            return Ok(staged);
        }
        let attempt = change.attempt();
        let (manifest, follows) = (change.manifest, Some(attempt.as_str()));
        let (fitted, guard) = match &staged.live {
            None => (Fitted::plain(manifest, follows), Guard::Absent),
            Some(live) => {
                let fitted = self.fit(manifest, follows, live).await?;
                let guard = if fitted.is_carried() { Guard::Unchanged(live) } else { Guard::Same(live) };
                (fitted, guard)
            }
        };
        let mut asked = match self.apply_founded(&fitted, guard, false, Some(change.foundations)).await {
            Ok(reply) => {
                let warnings = self.remarks(change, fitted.autoscaled, &reply);
                Staged { warnings, needs: staged.needs, progress: Progress::Written, live: None }
            }
            Err(Failure::Raced) => self.check(change).await?,
            Err(failure) => return Err(failure),
        };
        asked.warnings.extend(staged.warnings);
        Ok(asked)
    }

    /// Asks what `staged` has not, when the write must wait after all.
    pub async fn ask_after_all(&self, change: Change<'_>, staged: Staged) -> Result<Staged, Failure> {
        if staged.progress != Progress::Unasked {
            return Ok(staged);
        }
        let mut asked = self.check(change).await?;
        asked.warnings.extend(staged.warnings);
        Ok(asked)
    }
}
