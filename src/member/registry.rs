//! Keeps a connection for each MemberCluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    link::{Credential, Member, Surroundings},
    tunnel::Pass,
};
use crate::{
    api::{
        AGENT_DIGEST_KEY, AGENT_STATE_KEY, Connection, KUBECONFIG_KEY, LEAVING, LEFT, MemberName, Resource,
        SYSTEM_NAMESPACE, json::Object,
    },
    client::{Cache, Call, Listeners, Source, Task},
    hub::{Hub, HubEvent, until},
    plan::{RuleId, RuleKind},
};

pub struct Members {
    /// Told when a member joins, leaves, comes up or goes down.
    pub listeners: Listeners<MemberName>,
    hub: Arc<Hub>,
    deadline: Duration,
    credentials: Cache<Stored>,
    connected: RwLock<BTreeMap<MemberName, Connected>>,
}

struct Connected {
    member: Arc<Member>,
    credential: Result<Credential, String>,
    _probing: Task,
}

/// What a Secret of lockstep-system holds for a member.
#[derive(PartialEq)]
struct Stored {
    kubeconfig: Option<Arc<Vec<u8>>>,
    pass: Option<Pass>,
}

impl Stored {
    fn read(secret: Value) -> Option<Self> {
        let entry = |key: &str| BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok();
        let leaving = entry(AGENT_STATE_KEY).is_some_and(|state| state == LEAVING.as_bytes());
        let pass = entry(AGENT_DIGEST_KEY).and_then(|digest| String::from_utf8(digest).ok());
        let (kubeconfig, pass) = (entry(KUBECONFIG_KEY).map(Arc::new), pass.map(|digest| Pass { digest, leaving }));
        (kubeconfig.is_some() || pass.is_some()).then_some(Self { kubeconfig, pass })
    }
}

impl Members {
    /// Returns once the credentials are read. The members are followed until the task is dropped.
    pub async fn start(hub: Arc<Hub>, deadline: Duration) -> (Arc<Self>, Task) {
        let stirred = Arc::new(Notify::new());

        let secrets = Source::all(Resource::of::<Secret>()).within(Some(SYSTEM_NAMESPACE));
        let [on_secret, on_rule] = [stirred.clone(), stirred.clone()];
        let credentials = Cache::simple(hub.client.clone(), secrets, Stored::read, move || on_secret.notify_one());
        let subscription = hub.listeners.subscribe(move |event| {
            if let HubEvent::Rule { old, new } = event
                && !old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.plans_like(new))
            {
                on_rule.notify_one();
            }
        });
        let members = Arc::new(Self {
            listeners: Listeners::default(),
            hub,
            deadline,
            credentials,
            connected: RwLock::default(),
        });
        until(|| members.credentials.is_filled()).await;
        members.adjust();
        let following = members.clone();
        let task = Task::spawn(async move {
            let _subscription = subscription;
            loop {
                stirred.notified().await;
                following.adjust();
            }
        });
        (members, task)
    }

    pub fn get(&self, name: &MemberName) -> Option<Arc<Member>> {
        Some(self.connected.read().get(name)?.member.clone())
    }

    pub fn all(&self) -> Vec<Arc<Member>> {
        self.connected.read().values().map(|connected| connected.member.clone()).collect()
    }

    /// The Secret that holds the credential of a member without an agent, and the kubeconfig in it.
    pub fn kubeconfig(&self, member: &MemberName) -> Option<(String, Arc<Vec<u8>>)> {
        let (secret, Credential::Kubeconfig(kubeconfig)) = self.stored(member).ok()? else { return None };
        Some((secret, kubeconfig))
    }

    fn stored(&self, member: &MemberName) -> Result<(String, Credential), String> {
        let rules = self.hub.rules();
        let spec = &rules.members.get(member).ok_or("it has left")?.spec;
        let secret = &spec.secret_ref.as_ref().ok_or("it has no secretRef")?.name;
        let stored = self.credentials.get(Some(SYSTEM_NAMESPACE), secret);
        let (key, found) = match spec.connection {
            Connection::Direct => {
                (KUBECONFIG_KEY, stored.and_then(|it| it.kubeconfig.clone()).map(Credential::Kubeconfig))
            }
            Connection::Agent => (AGENT_DIGEST_KEY, stored.and_then(|it| it.pass.clone()).map(Credential::Agent)),
        };
        let found =
            found.ok_or_else(|| format!("there is no Secret {SYSTEM_NAMESPACE}/{secret} with the key {key}"))?;
        Ok((secret.clone(), found))
    }

    /// How many members the leader calls Ready whose agents have not come to this replica.
    pub fn awaited_agents(&self) -> usize {
        let is_ready = |member: &Member| {
            let id = RuleId { kind: RuleKind::MemberCluster, namespace: None, name: member.name.to_string() };
            let is_it = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
            self.hub.rule(&id).is_some_and(|rule| rule.status.list("/conditions").iter().any(is_it))
        };
        let connected = self.connected.read();
        let with_agents = connected.values().filter(|known| matches!(known.credential, Ok(Credential::Agent(_))));
        with_agents.filter(|known| known.member.awaits_agent() && is_ready(&known.member)).count()
    }

    /// Tells `lockstep leave` that the member's agent has revoked its account.
    pub async fn note_left(&self, member: MemberName) {
        let Ok((secret, _)) = self.stored(&member) else { return };
        let secret = Call::object(&Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE), &secret);
        if let Err(error) = self.hub.client.find(secret.merge(&json!({"stringData": {AGENT_STATE_KEY: LEFT}}))).await {
            tracing::warn!(%member, %error, "cannot note that the agent has revoked its account");
        }
    }

    fn adjust(self: &Arc<Self>) {
        let rules = self.hub.rules();
        let mut changed = Vec::new();
        let mut connected = self.connected.write();
        for (name, gone) in connected.extract_if(.., |name, _| !rules.members.contains_key(name)) {
            gone.member.tunnels.admit(None);
            changed.push(name);
        }
        for name in rules.members.keys() {
            let credential = self.stored(name).map(|(_, credential)| credential);
            let known = connected.entry(name.clone()).or_insert_with(|| {
                changed.push(name.clone());
                let member = Arc::new(Member::new(name.clone(), self.deadline));
                let (probed, members) = (member.clone(), Arc::downgrade(self));
                let probing = Task::spawn(async move { probed.keep_probing(&members).await });
                Connected { member, credential: credential.clone(), _probing: probing }
            });
            known.member.tunnels.admit(if let Ok(Credential::Agent(pass)) = &credential {
                Some(pass.clone())
            } else {
                None
            });
            if known.credential != credential {
                known.credential = credential;
                known.member.suspect();
            }
        }
        drop(connected);
        changed.iter().for_each(|name| self.listeners.tell(name));
    }
}

impl Surroundings for Weak<Members> {
    fn credential(&self, member: &MemberName) -> Result<Credential, String> {
        Ok(self.upgrade().ok_or("the server is stopping")?.stored(member)?.1)
    }

    fn twin(&self, member: &MemberName, id: &str) -> Option<MemberName> {
        self.upgrade()?.hub.rules().first_to_join_as(id).filter(|first| *first != member).cloned()
    }

    fn changed(&self, member: &MemberName) {
        self.upgrade().inspect(|members| members.listeners.tell(member));
    }
}
