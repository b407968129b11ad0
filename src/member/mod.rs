//! Members: a connection to each on every replica, and watches on their copies on the leader.

mod link;
mod registry;
mod survey;
mod tunnel;
mod watches;

pub use link::{Contact, Link, Member};
pub use registry::Members;
pub use tunnel::Sender;
pub use watches::{CopyEvent, Sight, Watches};
