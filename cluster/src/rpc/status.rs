//! Sorts gRPC's statuses by what the caller does next.

use std::error::Error as _;
use std::fmt::Display;
use std::sync::Arc;

use tensorweir_runtime_core::{Error, ErrorKind};
use tonic::{Code, Status};

use super::malformed;
use super::screen::is_from_server;

const MAX_MESSAGE_CHARS: usize = 1000;

/// The error for a status. [`code`] gives the status's code back.
pub(crate) fn to_error(status: &Status) -> Error {
    if !is_from_server(status) {
        return made_here(status);
    }
    let message = match one_line(status.message()) {
        message if message.is_empty() => status.code().description().to_owned(),
        message => message,
    };
    Error::new(kind(status.code()), message).with_original(Arc::new(status.code()))
}

/// A status that tonic made up. It says nothing of what the server has done, or is still doing.
fn made_here(status: &Status) -> Error {
    let failed =
        |cause: &dyn Display| Error::new(ErrorKind::Unavailable, format!("the connection failed: {cause}"));
    if let Some(mut cause) = status.source() {
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        return failed(&cause);
    }
    let message = one_line(status.message());
    // tonic tells these two from its other complaints by the text alone.
    if let Some(sizes) = message.strip_prefix("Error, decoded message length too large: ") {
        return Error::new(ErrorKind::OutOfRange, format!("the reply is too large: {sizes}"));
    }
    match status.code() {
        Code::Internal if message.starts_with("Unexpected EOF") => failed(&"the reply was cut short"),
        Code::Internal => malformed(message),
        code => Error::new(kind(code), message),
    }
}

fn kind(code: Code) -> ErrorKind {
    match code {
        Code::InvalidArgument => ErrorKind::Invalid,
        Code::NotFound => ErrorKind::NotFound,
        Code::AlreadyExists => ErrorKind::AlreadyExists,
        Code::PermissionDenied | Code::Unauthenticated => ErrorKind::Denied,
        Code::FailedPrecondition | Code::Internal => ErrorKind::FailedPrecondition,
        Code::OutOfRange | Code::ResourceExhausted => ErrorKind::OutOfRange,
        Code::Unimplemented => ErrorKind::Unsupported,
        Code::DataLoss => ErrorKind::Corrupt,
        Code::Ok
        | Code::Cancelled
        | Code::Unknown
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::Unavailable => ErrorKind::Unavailable,
    }
}

/// The code that the server answered with. `None` if it did not: the connection broke, time ran out, or the
/// reply was refused here.
pub(crate) fn code(error: &Error) -> Option<Code> {
    error.original().copied()
}

/// A server's text, short enough and safe to print.
fn one_line(text: &str) -> String {
    // A worker adds that all later ops are cancelled, but this client sends them again.
    let text =
        text.split("Encountered when executing an operation using EagerExecutor").next().unwrap_or(text);
    let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ").chars().take(MAX_MESSAGE_CHARS).collect()
}
