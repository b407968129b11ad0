//! Asking the person at the terminal.

use std::io::{self, IsTerminal};

/// Anything but a yes is a no, and so is the end of the input.
pub fn agrees(question: &str) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !io::stdin().is_terminal() {
        eprintln!();
    }
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
