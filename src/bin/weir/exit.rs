//! Turns a command's outcome into an exit code and at most one line on stderr.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

/// A mistake in the command line that only shows once the flags are put together.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// 0 for success or a closed pipe, 2 for a [`Usage`] error, and 1 for any other.
pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Err(error) if !error.chain().any(is_closed_pipe) => {
            note(format_args!("weir: {}", one_line(&format!("{error:#}"))));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Prints a line on stderr. Unlike `eprintln!`, it does not panic if stderr is closed.
pub(crate) fn note(line: fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// An origin's broken connection arrives as the filesystem's error type, so it is never mistaken for this.
fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    let from_json = || error.downcast_ref::<serde_json::Error>()?.io_error_kind();
    error.downcast_ref().map(io::Error::kind).or_else(from_json) == Some(io::ErrorKind::BrokenPipe)
}

/// Escapes control characters, so that a key can neither add a line nor steer the terminal.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}
