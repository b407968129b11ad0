//! What only the leader does.

mod app;
mod bustle;
mod lanes;
mod member_status;
mod mirror;
mod owned;
mod propagation;
mod queue;
mod registration;
mod rotation;
mod rule_status;
mod tokens;
mod tombstones;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::{
    hub::{Events, Hub, Registration},
    member::{Members, Watches},
    render::Helm,
};

/// What the controllers share for one term of leadership.
pub struct Context {
    pub hub: Arc<Hub>,
    pub members: Arc<Members>,
    pub watches: Arc<Watches>,
    pub events: Events,
    bustle: Arc<bustle::Bustle>,
}

/// Runs every controller until it is dropped. It returns only if one has failed.
pub async fn run(hub: Arc<Hub>, members: Arc<Members>, registration: Arc<Registration>, helm: Arc<Helm>) {
    hub.confirm_installation().await;
    let (watches, events) = (Watches::new(hub.clone()), Events::new(hub.client.clone()));
    let context = Arc::new(Context { hub, members, watches, events, bustle: Arc::default() });
    let mut tasks = JoinSet::new();
    tasks.spawn(propagation::run(context.clone()));
    tasks.spawn(mirror::run(context.clone()));
    tasks.spawn(app::run(context.clone(), helm));
    tasks.spawn(tombstones::run(context.clone()));
    tasks.spawn(member_status::run(context.clone()));
    tasks.spawn(rule_status::run(context.hub.clone()));
    tasks.spawn(tokens::run(context.clone()));
    tasks.spawn(rotation::run(context.hub.clone(), registration.clone()));
    tasks.spawn(registration::run(context.hub.clone(), registration));
    tasks.spawn(context.watches.clone().run(context.members.clone()));
    tasks.join_next().await;
}
