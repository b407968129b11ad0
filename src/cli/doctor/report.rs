//! Findings, for a person and for a program.

use std::fmt;

use console::Style;
use serde::Serialize;

use super::Findings;
use crate::cli::fleet::output::{paint, safe};

const FAILED: u8 = 1;
/// Nothing is known to be wrong, and not everything could be checked.
pub const UNKNOWN: u8 = 2;

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Check {
    Installation,
    Server,
    Registration,
    Certificates,
    Rights,
    Members,
}

/// The worst comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    #[default]
    Ok,
    Warning,
    Unchecked,
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    state: State,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
}

impl State {
    pub fn because(self, message: impl Into<String>) -> Finding {
        Finding { state: self, message: message.into(), fix: None, command: None }
    }
}

impl Finding {
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// One call of kubectl or lockstep on the hub, which carries the fix out.
    pub fn run(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }
}

#[derive(Serialize)]
struct Entry {
    check: Check,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
pub struct Report {
    hub: String,
    state: State,
    findings: Vec<Entry>,
    /// What makes a command reach this hub, and not the current context's.
    #[serde(skip)]
    flags: String,
}

impl Report {
    pub fn new(hub: String, flags: String) -> Self {
        Self { hub, state: State::Ok, findings: Vec::new(), flags }
    }

    pub fn add(&mut self, check: Check, subject: &str, findings: Findings) {
        let unchecked = |error: crate::client::ApiError| {
            let fix = if error.is(403) {
                "Run this again as someone who has that right."
            } else {
                "Run this again once that is solved."
            };
            vec![State::Unchecked.because(format!("cannot check {subject}: {error}")).fix(fix)]
        };
        for mut finding in findings.unwrap_or_else(unchecked) {
            finding.command.iter_mut().for_each(|command| command.push_str(&self.flags));
            self.state = self.state.max(finding.state);
            self.findings.push(Entry { check, finding });
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self.state {
            State::Ok | State::Warning => 0,
            State::Unchecked => UNKNOWN,
            State::Failed => FAILED,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Hub {}", self.hub)?;
        for entries in self.findings.chunk_by(|a, b| a.check as u8 == b.check as u8) {
            writeln!(f, "\n{}", paint(Style::new().bold(), &format!("{:?}", entries[0].check)))?;
            for Entry { finding, .. } in entries {
                let (word, style) = match finding.state {
                    State::Ok => ("ok", Style::new().green()),
                    State::Warning => ("warning", Style::new().yellow()),
                    State::Unchecked => ("unchecked", Style::new().yellow()),
                    State::Failed => ("FAILED", Style::new().red()),
                };
                writeln!(f, "  {}  {}", paint(style, &format!("{word:9}")), safe(&finding.message))?;
                finding.fix.iter().try_for_each(|fix| writeln!(f, "{:13}{}", "", safe(fix)))?;
                finding.command.iter().try_for_each(|command| writeln!(f, "{:15}{}", "", safe(command)))?;
            }
        }
        let count = |state| self.findings.iter().filter(|entry| entry.finding.state == state).count();
        match (self.state, [State::Failed, State::Warning, State::Unchecked].map(count)) {
            (State::Ok, _) => write!(f, "\nNothing is wrong."),
            (_, [failed, warnings, unchecked]) => {
                write!(f, "\nFailed: {failed}. Warnings: {warnings}. Unchecked: {unchecked}.")
            }
        }
    }
}
