//! The one way to write to a member: dry run, apply, remove, and the reading of members' answers.

mod adopt;
mod apply;
mod attach;
mod defaults;
mod failure;
mod forecast;
#[cfg(test)]
mod fuzz;
mod groundwork;
mod inspect;
mod lone;
mod owned;
mod release;
mod remove;
mod stage;
mod target;

pub use attach::Shortfall;
pub use failure::Failure;
pub use groundwork::Foundations;
pub use owned::{is_set_in_stone, strays};
pub use release::{Confirmations, Release};
pub use stage::{Change, Staged};
pub use target::{Live, Target};
