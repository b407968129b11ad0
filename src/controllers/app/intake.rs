//! Turns a changed spec, changed values or a request for a rollback into a new revision.

use std::{collections::HashMap, time::Duration};

use serde_json::json;
use tokio::time::Instant;

use super::pass::Pass;
use crate::{
    api::text,
    deliver::Failure,
    plan::app::{App, Revision, Stage, TargetId},
    render,
};

/// Fetching, rendering and dry-running are costly, so what failed waits this long unless the app changes.
pub(super) const PAUSE: Duration = Duration::from_secs(15);

/// By what was tried: the app's generation and requests at the time, the time, and the failure.
#[derive(Default)]
pub(super) struct Setbacks(HashMap<String, (String, Instant, Failure)>);

impl Pass<'_> {
    fn version(app: &App) -> String {
        format!("{} {} {}", app.generation, app.rollback, app.resume)
    }

    /// The failure of `what`, unless it is time to try again.
    pub fn setback(&mut self, what: &str) -> Option<Failure> {
        let version = self.app.map(Self::version).unwrap_or_default();
        let (left, failure) = self.apps.book(&self.ledger.uid, |book| {
            book.setbacks.0.retain(|_, (of, since, _)| *of == version && since.elapsed() < PAUSE);
            book.setbacks
                .0
                .get(what)
                .map(|(_, since, failure)| (PAUSE.saturating_sub(since.elapsed()), failure.clone()))
        })?;
        self.again(left);
        Some(failure)
    }

    pub fn set_back(&mut self, what: &str, failure: &Failure) {
        let entry = (self.app.map(Self::version).unwrap_or_default(), Instant::now(), failure.clone());
        self.apps.book(&self.ledger.uid, |book| book.setbacks.0.insert(what.into(), entry));
        self.again(PAUSE);
    }

    /// An error says why the spec has no revision. Whatever was being rolled out goes on.
    pub async fn take_in(&mut self, app: &App) -> Result<(), Failure> {
        let hub = &self.apps.context.hub;
        let author = app.author(&hub.stamp);
        let author = author.ok_or_else(|| {
            Failure::Refused(
                "it was written while Lockstep's webhook was not in force, so it has no author: change or recreate it"
                    .into(),
            )
        })?;
        if self.ledger.resume != app.resume {
            self.resume(app);
        }
        if self.ledger.rollback != app.rollback {
            if let Some(old) = app.rollback_to().and_then(|number| self.ledger.revived(number)) {
                let what = format!("rollback {}", app.rollback);
                self.setback(&what).map_or(Ok(()), Err)?;
                self.offer(Revision { author: author.clone(), ..old })
                    .await
                    .inspect_err(|failure| self.set_back(&what, failure))?;
            }
            self.ledger.rollback = app.rollback.clone();
        }
        if !app.spec.values_from.is_empty() {
            self.again(PAUSE);
        }
        let input = render::read_input(hub, app).await.map_err(Failure::Refused)?;
        let source = hub.stamp.digest(&json!([input, app.spec.helm]));
        if self.ledger.source.as_ref() == Some(&source) {
            return Ok(());
        }
        self.setback(&source).map_or(Ok(()), Err)?;
        let made = async {
            let uid = &app.uid;
            // The archive is pinned for as long as the source is the same, whatever the repository has since.
            let mut chart = self
                .ledger
                .goal()
                .and_then(|goal| goal.chart.clone())
                .filter(|chart| Some(&chart.source) == app.spec.helm.as_ref());
            if let (Some(helm), None) = (&app.spec.helm, &chart) {
                let (mut fetched, archive) = self.apps.helm.fetch(hub, app, helm).await.map_err(Failure::Refused)?;
                fetched.blob = hub.put_blob(uid, &archive).await.map_err(super::renderer::later)?;
                chart = Some(fetched);
            }
            let input = hub.put_blob(uid, json!(input).to_string().as_bytes()).await.map_err(super::renderer::later)?;
            let (number, time) = (self.ledger.next_number(), text::now());
            self.offer(Revision {
                number,
                author,
                time,
                rollback_to: None,
                input,
                chart,
                renderings: Default::default(),
            })
            .await
        };
        let made = made.await;
        self.littered = true;
        made.inspect_err(|failure| self.set_back(&source, failure))?;
        self.ledger.source = Some(source);
        Ok(())
    }

    /// Begins a revision, unless it cannot be rendered for a target that runs the app, or for any at all.
    async fn offer(&mut self, mut revision: Revision) -> Result<(), Failure> {
        let targets = self.targets.clone();
        let old = std::mem::take(&mut revision.renderings);
        let ledger = &self.ledger;
        // A rollback brings back the very objects, even if the member or the chart's dice have changed since.
        let (kept, fresh): (Vec<TargetId>, Vec<TargetId>) = targets.into_iter().partition(|id| old.contains_key(id));
        for blob in kept.iter().map(|id| &old[id].blob).collect::<std::collections::BTreeSet<_>>() {
            let rendering = self.apps.rendering(&ledger.uid, blob).await?;
            render::check_author(&self.apps.context.hub, &revision.author, &rendering)
                .await
                .map_err(Failure::Refused)?;
        }
        revision.renderings.extend(kept.into_iter().map(|id| (id.clone(), old[&id].clone())));
        let failures = self.apps.render(ledger, &mut revision, &self.rules, &fresh).await;
        let mut refusals = failures.iter().filter(|(_, failure)| !matches!(failure, Failure::Unreachable(_)));
        if let Some((id, failure)) =
            refusals.find(|(id, _)| ledger.targets.contains_key(id) || revision.renderings.is_empty())
        {
            return Err(Failure::Refused(format!("{id}: {failure}")));
        }
        self.tell(false, "Revision", format!("revision {} begins", revision.number));
        self.ledger.begin(revision);
        Ok(())
    }

    /// Goes on after a halt, or tries the spec again after an automatic rollback.
    fn resume(&mut self, app: &App) {
        let ledger = &mut self.ledger;
        ledger.resume = app.resume.clone();
        ledger.progress.halted = None;
        if ledger.progress.undoing.is_some() {
            ledger.source = None;
        }
        ledger.progress.batch.iter_mut().for_each(|(_, started)| *started = jiff::Timestamp::now());
        let reports = self.apps.book(&app.uid, |book| book.reports.clone());
        for (id, target) in
            ledger.targets.iter_mut().filter(|(_, target)| matches!(target.stage, Stage::Before | Stage::After))
        {
            target.attempt = target.attempt.wrapping_add(u32::from(
                reports
                    .get(id)
                    .is_some_and(|report| matches!(report.condition, crate::plan::app::Condition::Failed(_))),
            ));
        }
    }
}
