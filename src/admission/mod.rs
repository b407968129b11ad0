//! The admission webhooks: from a review to a verdict.

mod answers;
mod app;
mod deletion;
#[cfg(test)]
mod fuzz;
mod give_up;
mod intent;
mod mirror_rule;
mod mirror_source;
mod mutate;
mod own;
mod recent;
mod rehearsal;
mod request;
mod review;
mod rights;
mod supplies;
mod trial;
mod validate;

use std::sync::Arc;

pub use review::{Review, Unreadable, Verdict};

use crate::{
    api::FIELD_MANAGER,
    hub::{Hub, REHEARSAL, Registration, Webhook},
    member::Members,
    render::Helm,
};
use review::Operation;

pub struct Admission {
    hub: Arc<Hub>,
    members: Arc<Members>,
    registration: Arc<Registration>,
    /// The most copies that one change of a policy or member may remove without confirmation.
    removal_guard: usize,
    helm: Arc<Helm>,
    recent: recent::Recent,
}

impl Admission {
    pub fn new(
        hub: Arc<Hub>,
        members: Arc<Members>,
        registration: Arc<Registration>,
        removal_guard: usize,
        helm: Arc<Helm>,
    ) -> Self {
        Self { hub, members, registration, removal_guard, helm, recent: Default::default() }
    }

    pub async fn answer(&self, webhook: Webhook, review: &Review) -> Verdict {
        let rehearsal = review.dry_run && review.user_info.extra.contains_key(REHEARSAL);
        // Boxed, so that a review carries the state of its own branch alone.
        let outcome = match webhook {
            Webhook::Author => Ok(self.sign_app(review)),
            Webhook::Own if review.is_of_app() => Box::pin(self.vet_app(review)).await,
            Webhook::Own => Box::pin(self.own(review)).await,
            Webhook::Probe => Ok(Verdict::default()),
            _ if rehearsal || self.is_own_write(review) => Ok(Verdict::default()),
            Webhook::Mutate => self.mutate(review).await,
            Webhook::Validate if review.is_of_app() => Box::pin(self.try_app(review)).await,
            Webhook::Validate if review.is_of_own_kind() => Box::pin(self.trial(review)).await,
            Webhook::Validate if review.operation == Operation::Delete => Ok(self.deletion(review)),
            Webhook::Validate => Box::pin(self.validate_and_mirror(review)).await,
        };
        outcome.unwrap_or_else(|error| self.give_up(webhook, review, &error.to_string()))
    }

    fn is_own_write(&self, review: &Review) -> bool {
        review.user_info.username == self.hub.username && review.options["fieldManager"] == FIELD_MANAGER
    }
}
