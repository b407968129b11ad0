//! What Lockstep knows of each kind. The built-in knowledge is data, with code where data cannot say it.

mod cel;
mod eligible;
#[cfg(test)]
mod fuzz;
mod health;
mod knowledge;
mod needs;
mod risk;
mod strip;
mod sum;

pub use cel::Expression;
pub use eligible::{Eligibility, eligibility};
pub use health::{Assessment, job_is_finished};
pub use knowledge::{Kinds, Knowledge, check_pointers};
pub use needs::{Need, parse_requires};
pub use risk::{holds_data, irreversible, only_a_dry_run_shows_the_risk, runs_once};
pub use strip::strip_generated;
pub use sum::{Report, status_differs};
