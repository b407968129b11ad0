//! A member that can be written to, or for owned copies the hub, and reading what it has.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use serde_json::Value;

use super::Failure;
use crate::{
    api::{MemberName, ObjectKey, Resource},
    client::{ApiError, Call, Reply},
    hub::Hub,
    kinds::Knowledge,
    member::{Contact, Member, Members},
    metrics::MemberCall,
    plan::{CopyView, Manifest, Seen, Site},
};

/// How long one stage of a delivery to the hub may take.
const HUB_DEADLINE: Duration = Duration::from_secs(10);

pub struct Target {
    pub(super) hub: Arc<Hub>,
    pub(super) site: Site,
    /// `None` for the hub.
    member: Option<Arc<Member>>,
    pub(super) contact: Arc<Contact>,
}

/// An object on a member, read just now.
#[derive(Debug)]
pub struct Live {
    pub object: Value,
    /// `None` if it is not ours.
    pub copy: Option<CopyView>,
}

impl Live {
    pub(super) fn needs(live: Option<&Live>) -> Vec<ObjectKey> {
        live.and_then(|live| live.copy.as_ref()).map(|copy| copy.needs.clone()).unwrap_or_default()
    }
    pub fn seen(live: Option<&Live>) -> Seen<'_> {
        live.map_or(Seen::Absent, |live| live.copy.as_ref().map_or(Seen::Foreign, Seen::Copy))
    }
}

impl Target {
    /// Fails at once for a member that is known to be down.
    pub async fn reach(hub: &Arc<Hub>, members: &Members, name: &MemberName) -> Result<Self, Failure> {
        let member = members.get(name).ok_or_else(|| Failure::Unreachable("it is not connected yet".into()))?;
        let contact = member.contact().await.map_err(Failure::Unreachable)?;
        Ok(Self { hub: hub.clone(), site: Site::Member(name.clone()), member: Some(member), contact })
    }

    pub async fn at(hub: &Arc<Hub>, members: &Members, site: &Site) -> Result<Self, Failure> {
        if let Site::Member(name) = site {
            return Self::reach(hub, members, name).await;
        }
        let contact =
            Contact { client: hub.client.clone(), id: Some(hub.stamp.cluster.clone()), version: String::new() };
        Ok(Self { hub: hub.clone(), site: Site::Hub, member: None, contact: Arc::new(contact) })
    }

    fn suspect(&self) {
        self.member.iter().for_each(|member| member.suspect());
    }

    pub fn contact(&self) -> &Contact {
        &self.contact
    }

    pub fn name(&self) -> &MemberName {
        static HUB: LazyLock<MemberName> = LazyLock::new(|| "(hub)".into());
        self.site.member().unwrap_or(&HUB)
    }

    /// Gives one stage of a delivery the member's deadline, however many requests it takes.
    pub fn in_time<T>(
        &self,
        stage: impl Future<Output = Result<T, Failure>>,
    ) -> impl Future<Output = Result<T, Failure>> {
        let deadline = self.member.as_ref().map_or(HUB_DEADLINE, |member| member.deadline);
        let stage = Box::pin(stage);
        async move {
            tokio::time::timeout(deadline, stage).await.unwrap_or_else(|_| {
                self.suspect();
                Err(Failure::Unreachable(ApiError::Timeout(deadline).to_string()))
            })
        }
    }

    pub(super) async fn send(&self, verb: &'static str, call: Call) -> Result<Reply, ApiError> {
        let counted = MemberCall::start(verb);
        let answer = self.contact.client.send(call).await;
        let outcome = match &answer {
            Ok(_) => "ok",
            Err(ApiError::Status { code: 400 | 402..500, .. }) => "client_error",
            Err(error) => {
                self.suspect();
                if error.code().is_some() { "server_error" } else { "no_answer" }
            }
        };
        counted.end(outcome);
        answer
    }

    /// The answer to a request that carries no manifest. An absent object is `None`.
    pub(super) async fn ask(&self, verb: &'static str, call: Call) -> Result<Option<Value>, Failure> {
        match self.send(verb, call).await.and_then(|reply| reply.json()) {
            Err(error) if error.is_absent() => Ok(None),
            answer => answer.map(Some).map_err(|error| Failure::read(&error, str::to_owned)),
        }
    }

    /// A member that does not serve the kind has no such object.
    pub async fn read(
        &self,
        resource: &Resource,
        knowledge: &Knowledge,
        key: &ObjectKey,
    ) -> Result<Option<Live>, Failure> {
        let object = match self.ask("get", Call::object(resource, key.namespace(), &key.name)).await {
            Err(Failure::KindNotServed) => None,
            found => found?,
        };
        Ok(object.map(|object| Live { copy: CopyView::read(&object, &self.hub.stamp.hub, knowledge, false), object }))
    }

    pub async fn read_for(&self, manifest: &Manifest) -> Result<Option<Live>, Failure> {
        self.read(&manifest.resource, &manifest.knowledge, manifest.key()).await
    }
}
