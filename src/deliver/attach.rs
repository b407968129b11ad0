//! A copy's dependencies on a member: read, kept from leaving, and created where they lack.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::json;

use super::{
    Failure, Foundations, Live, Target,
    apply::{Fitted, Guard},
};
use crate::{
    api::marks,
    client::Call,
    plan::{Attachments, Manifest},
};

/// How a member stands with a copy's dependencies, each after what it needs itself.
#[derive(Default)]
pub struct Shortfall(Vec<(Arc<Manifest>, Stock)>);

enum Stock {
    Absent,
    /// The copy with this uid is there only because something needs it, so it may be on its way out.
    Attached(String),
    Present,
    Unusable(Failure),
}

impl Stock {
    fn of(manifest: &Manifest, live: Result<Option<Live>, Failure>, adopting: bool) -> Self {
        let copy = match live {
            Err(failure) => return Self::Unusable(failure),
            Ok(None) => return Self::Absent,
            Ok(Some(live)) => live.copy,
        };
        match copy {
            None if adopting => Self::Present,
            None => Self::Unusable(Failure::foreign()),
            Some(copy) if copy.deleting => Self::Unusable(Failure::Later("it is being deleted there".into())),
            Some(copy) if copy.hash == manifest.hash && copy.on_delete.is_none() && !copy.unmanaged => {
                Self::Attached(copy.uid)
            }
            // A copy that follows this manifest is ahead of the caller's view, not behind it.
            Some(copy) if copy.hash == manifest.hash || copy.follows.as_ref() == Some(&manifest.hash) => Self::Present,
            Some(_) => Self::Unusable(Failure::Later("it holds another version of it".into())),
        }
    }
}

impl Shortfall {
    /// Whether anything would be written before the copy itself, with or without a [claim](Target::claim).
    pub fn needs_writes(&self, claiming: bool) -> bool {
        self.0.iter().any(|(_, stock)| matches!((stock, claiming), (Stock::Absent, _) | (Stock::Attached(_), true)))
    }
}

impl Target {
    /// Reads which of the dependencies the member has.
    pub async fn take_stock(&self, attachments: &Attachments) -> Shortfall {
        let read = async |manifest: &Arc<Manifest>| {
            (manifest.clone(), Stock::of(manifest, self.read_for(manifest).await, attachments.adopting))
        };
        Shortfall(join_all(attachments.manifests.iter().map(read)).await)
    }

    /// Keeps dependencies from being withdrawn under the request that is about to need them. The new version fails a
    /// removal that is under way, and the mark puts off a later one.
    pub async fn claim(&self, shortfall: &mut Shortfall) {
        let claim = async |(manifest, stock): &mut (Arc<Manifest>, Stock)| {
            let (Stock::Attached(uid), key) = (&*stock, manifest.key()) else { return };
            let patch = json!({"metadata": {"uid": uid, "annotations": {marks::CLAIMED: marks::nonce()}}});
            let call = Call::object(&manifest.resource, key.namespace(), &key.name).merge(&patch);
            *stock = match self.send("patch", call).await {
                Ok(_) => Stock::Present,
                Err(error) if error.is_absent() => Stock::Absent,
                Err(error) => match Failure::read(&error, |text| manifest.redact(text)) {
                    // A member that forbids edits of it has it all the same.
                    Failure::Refused(_) => Stock::Present,
                    failure => Stock::Unusable(failure),
                },
            };
        };
        join_all(shortfall.0.iter_mut().map(claim)).await;
    }

    /// Creates the dependencies that the member lacks, in order, and never updates one: the caller's view may lag.
    /// Returns what went wrong, for a person.
    pub async fn attach(
        &self,
        shortfall: Shortfall,
        follows: Option<&str>,
        dry: bool,
        foundations: &Foundations<'_>,
    ) -> Vec<String> {
        let mut problems = Vec::new();
        for (manifest, stock) in shortfall.0 {
            let failure = match stock {
                Stock::Attached(_) | Stock::Present => continue,
                Stock::Unusable(failure) => failure,
                Stock::Absent => {
                    let fitted = Fitted::plain(&manifest, follows);
                    match self.apply_founded(&fitted, Guard::Absent, dry, (!dry).then_some(foundations)).await {
                        Ok(_) | Err(Failure::Raced) => continue,
                        Err(failure) => failure,
                    }
                }
            };
            problems.push(format!("member {} lacks the dependency {}: {failure}", self.name(), manifest.key()));
        }
        problems
    }
}
