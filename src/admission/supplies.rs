//! What must travel with each copy of a request, and how much of it the members have.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};

use super::{
    Admission,
    intent::{Delivery, Intent},
};
use crate::{
    api::{Mode, ObjectKey},
    client::ApiError,
    deliver::{Failure, Shortfall, Target},
    plan::{Attachments, Overlay, Renderings, Rules},
};

/// How many rounds of fresh reads may follow a chain of dependencies that the cache lacks.
const READ_ROUNDS: usize = 8;

/// One delivery's dependencies.
pub(super) struct Supplies {
    pub attachments: Attachments,
    pub shortfall: Result<Shortfall, Failure>,
}

impl Supplies {
    /// Warnings about what cannot travel with `user`.
    pub fn unmet(&self, user: &ObjectKey) -> impl Iterator<Item = String> {
        let missing = self.attachments.missing.iter().filter(|need| !need.optional);
        let missing = missing.map(move |need| {
            format!("{user} needs {}, which is not on the hub; it is attached when it appears", need.key)
        });
        missing.chain(self.attachments.failures.iter().cloned())
    }
}

impl Admission {
    /// In the order of the intent's deliveries. It only reads, so it can run beside the dry runs.
    pub(super) async fn supplies(
        &self,
        rules: &Rules,
        intent: &Intent,
        overlay: &Overlay<'_>,
    ) -> Result<Vec<Supplies>, ApiError> {
        let take_stock = async |(delivery, attachments): (&Delivery, Attachments)| {
            let shortfall = async {
                if attachments.manifests.is_empty() || intent.plan.mode != Mode::Synchronous {
                    return Ok(Shortfall::default());
                }
                let target = Target::reach(&self.hub, &self.members, &delivery.member).await?;
                target.in_time(async { Ok(target.take_stock(&attachments).await) }).await
            };
            Supplies { shortfall: shortfall.await, attachments }
        };
        let all = self.resolve(rules, intent, overlay).await?;
        Ok(join_all(intent.deliveries.iter().zip(all).map(take_stock)).await)
    }

    /// What the cache lacks is read from the hub.
    async fn resolve(
        &self,
        rules: &Rules,
        intent: &Intent,
        overlay: &Overlay<'_>,
    ) -> Result<Vec<Attachments>, ApiError> {
        let mut fresh = Overlay::new(overlay);
        let mut rounds = 0..READ_ROUNDS;
        loop {
            let (snapshot, mut renderings) = (self.hub.snapshot(rules, &fresh), Renderings::default());
            let of = |delivery: &Delivery| match intent.plan.attaches && intent.consults() {
                true => snapshot.attachments(&delivery.manifest, &delivery.member, &mut renderings),
                false => Attachments::default(),
            };
            let all: Vec<Attachments> = intent.deliveries.iter().map(of).collect();
            let unread = |key: &&ObjectKey| !fresh.is_fresh(key) && self.hub.served(rules, &key.kind).is_some();
            let unread: BTreeSet<ObjectKey> =
                all.iter().flat_map(|each| &each.missing).map(|need| &need.key).filter(unread).cloned().collect();
            if unread.is_empty() || rounds.next().is_none() {
                return Ok(all);
            }
            let found = try_join_all(unread.iter().map(|key| self.hub.read(rules, key))).await?;
            unread.into_iter().zip(found).for_each(|(key, object)| fresh.put(key, object));
        }
    }
}
