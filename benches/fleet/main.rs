//! The benchmark: the release build on real API servers, against the floor. docs/performance.md has the method.

mod api;
mod members;
mod objects;
mod plot;
mod report;
mod rig;
mod speed;
mod stand_in;
mod usage;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use report::Report;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Latency, throughput and cost with three members, against the floor
    Speed,
    /// Growth with the number of objects, and a restart
    Objects,
    /// Growth with the number of members, which are simulated
    Members,
}

#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// The numbers of objects at which growth is measured
    #[arg(long, value_delimiter = ',', default_value = "1000,3000,10000")]
    objects: Vec<usize>,
    /// The numbers of simulated members at which growth is measured
    #[arg(long, value_delimiter = ',', default_value = "10,100,1000")]
    members: Vec<usize>,
    /// cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode> {
    let mut args = Args::parse();
    args.objects.sort_unstable();
    lockstep::demo::allow_many_connections();
    let runs = |part| args.parts.is_empty() || args.parts.contains(&part);
    let mut report = Report::default();
    if runs(Part::Speed) {
        speed::measure(&mut report)?;
    }
    if runs(Part::Objects) {
        objects::measure(&args.objects, &mut report)?;
    }
    if runs(Part::Members) {
        members::measure(&args.members, &mut report)?;
    }
    println!("\n{report}");
    if !report.curves.is_empty() {
        let path = rig::folder().join("growth.svg");
        plot::draw(&report.curves, &path)?;
        println!("The curves are drawn in {}", path.display());
    }
    Ok(if report.holds() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
