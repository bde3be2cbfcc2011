//! Turns a command's outcome into an exit code and one line on stderr for each failure.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use tensorweir::filesystem::{decode_path, display_url};
use tensorweir::monitoring::jobs::End;
use tracing::Level;

use crate::{export, logging, report};

/// A mistake in the command line that only shows once the flags are put together.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// The failures of a command that goes on after each.
#[derive(Debug, Default)]
pub(crate) struct Failures(AtomicBool);

impl Failures {
    pub(crate) fn report(&self, error: impl fmt::Display) {
        complain(error);
        self.0.store(true, Ordering::Relaxed);
    }

    /// The value of `outcome`, or `None` once its error has been reported.
    pub(crate) fn check<T>(&self, outcome: Result<T, impl fmt::Display>) -> Option<T> {
        outcome.map_err(|error| self.report(error)).ok()
    }

    /// An error, which [`report`] does not print again, if anything failed.
    pub(crate) fn finish(&self) -> anyhow::Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(anyhow::Error::msg(Reported)) } else { Ok(()) }
    }
}

#[derive(Debug)]
struct Reported;

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("some files failed")
    }
}

/// 0 for success or a closed pipe, 2 for a [`Usage`] error, and 1 for any other.
pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Err(error) if error.is::<Reported>() => ExitCode::FAILURE,
        Err(error) if !error.chain().any(is_closed_pipe) => {
            complain(&error);
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Writes what outlives the process, the report and the metrics, and says whether that worked.
pub(crate) fn write_records(end: End) -> bool {
    let outcomes = [report::write(end), export::finish().map_err(Into::into)];
    outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).for_each(complain);
    outcomes.iter().all(Result::is_ok)
}

/// Ends the process as clap does, but without the query string or password of a URL that the message quotes.
pub(crate) fn usage(error: &clap::Error) -> ! {
    let message = error.render().to_string();
    let redacted = tensorweir::dashboard::redact(&message);
    if !error.use_stderr() || redacted == message {
        error.exit();
    }
    note(format_args!("{}", redacted.trim_end()));
    std::process::exit(error.exit_code())
}

/// Prints a failure as one line on stderr.
pub(crate) fn complain(error: impl fmt::Display) {
    logging::print(Level::ERROR, &one_line(&format!("{error:#}")));
}

/// Prints a line on stderr.
pub(crate) fn note(line: fmt::Arguments<'_>) {
    logging::print(Level::INFO, &line.to_string());
}

/// An origin's broken connection arrives as the filesystem's error type, so it is never mistaken for this.
fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    let from_json = || error.downcast_ref::<serde_json::Error>()?.io_error_kind();
    error.downcast_ref().map(io::Error::kind).or_else(from_json) == Some(io::ErrorKind::BrokenPipe)
}

/// Prints a URL as a line of stdout. Scripts need a name as it is, even in bytes that are not UTF-8; a terminal
/// must not act on its control characters.
pub(crate) fn print_url(out: &mut impl Write, url: &str) -> io::Result<()> {
    if url.contains(char::is_control) && io::stdout().is_terminal() {
        return writeln!(out, "{}", display_url(url));
    }
    out.write_all(decode_path(url).as_os_str().as_encoded_bytes())?;
    writeln!(out)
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
