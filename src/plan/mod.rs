//! From an object and a snapshot to a manifest per member, and from a copy to the next step. Nothing here does I/O.

pub mod app;
mod check;
mod converge;
mod copy;
mod dependencies;
mod divide;
mod manifest;
mod mirror;
mod object;
mod overrides;
mod owned;
mod placement;
mod planner;
mod reach;
mod reasons;
mod rule;
mod rules;
mod variables;

#[cfg(test)]
mod tests;

pub use converge::{Confirmed, Facts, SETTLE, Seen, Step, Wish, decide, decide_for};
pub use copy::CopyView;
pub use dependencies::{Attachments, Renderings};
pub use manifest::{Manifest, Stamp, annotations_fit};
pub use mirror::{Bundle, Content, Inputs, MirrorPlan, MirrorRule};
pub use object::HubObject;
pub use owned::{Place, Site, Want};
pub use planner::{Objects, Overlay, Plan, Snapshot};
pub use reach::{Reach, ReachedKind};
pub use rule::{Body, MemberInfo, Policy, Rule, RuleId, RuleKind, Selection};
pub use rules::Rules;
