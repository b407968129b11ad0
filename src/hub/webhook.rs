//! The webhook endpoints that the server offers.

use std::time::Duration;

use crate::client::User;

/// The name of both webhook configurations.
pub const CONFIGURATION: &str = "lockstep";
/// The impersonation extra that marks Lockstep's own dry run of a request on the hub. Released
/// webhook configurations match on this name.
pub const HUB_DRY_RUN: &str = "lockstep.dev/rehearsal";
/// The FlowSchema in manifests/flowcontrol.yaml finds such a dry run by this group.
const DRY_RUN_GROUP: &str = "lockstep.dev:dry-runs";
/// How long the hub waits for the review of one of Lockstep's own kinds.
pub const CONFIG_TIMEOUT: Duration = Duration::from_secs(25);
/// This and the validating webhook's timeout together stay under the 34 s that a request lives,
/// even if the server hangs.
pub const MUTATE_TIMEOUT: Duration = Duration::from_secs(4);

/// The user to impersonate for a dry run on the hub. Lockstep's own webhooks pass that request, and
/// it does not queue behind the user's other requests.
pub fn for_hub_dry_run(user: &User) -> User {
    let mut user = user.clone();
    user.extra.insert(HUB_DRY_RUN.into(), vec!["true".into()]);
    user.groups.push(DRY_RUN_GROUP.into());
    user
}

/// One endpoint for admission reviews. Each has its own secret in its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Webhook {
    Mutate,
    Validate,
    /// Validates Lockstep's own kinds. It fails closed.
    ValidateConfig,
    /// Records the author of an app. It fails closed.
    MutateApp,
    /// Records the propagation policy of a delete that is under way. It fails closed.
    Cascade,
    /// Responds with the revision in its path, which shows which registration the hub is using.
    Probe,
}

impl Webhook {
    pub const ALL: [Self; 6] = [
        Self::Mutate,
        Self::Validate,
        Self::ValidateConfig,
        Self::MutateApp,
        Self::Cascade,
        Self::Probe,
    ];

    pub fn fails_closed(self) -> bool {
        matches!(self, Self::ValidateConfig | Self::MutateApp | Self::Cascade)
    }

    /// The first segment of its path.
    pub fn route(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
            Self::ValidateConfig => "validate-own",
            Self::MutateApp => "mutate-own",
            Self::Cascade => "cascade",
            Self::Probe => "probe",
        }
    }
}
