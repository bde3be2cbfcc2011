//! The one error type of Tensorweir's libraries.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, io};

/// A result whose error is Tensorweir's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms of what to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The version being read is gone. Open the file again.
    Changed,
    /// Nothing has that name.
    NotFound,
    /// Credentials are missing or were refused.
    Denied,
    /// The other side failed or did not answer. Try later.
    Unavailable,
    /// The data is damaged or cut short.
    Corrupt,
    /// The request is wrong, and repeating it will not help.
    Invalid,
    /// Something has that name already.
    AlreadyExists,
    /// The target is not in the state that the operation needs, such as a folder where a file belongs.
    FailedPrecondition,
    /// A position lies beyond the end.
    OutOfRange,
    /// The other side cannot do this.
    Unsupported,
    /// The origin turned the request down for a reason of its own, which the message gives. This says nothing
    /// about whether the file exists.
    Refused,
}

/// A kind and a one-line message. Clones are cheap, since one failed fetch has many waiters.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    original: Option<Arc<dyn Any + Send + Sync>>,
}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into().into(), original: None }
    }

    /// The same error, carrying the foreign one that it stands for, so that an adapter can give that back.
    #[must_use]
    pub fn with_original(self, original: Arc<dyn Any + Send + Sync>) -> Self {
        Self { original: Some(original), ..self }
    }

    /// What [`with_original`](Self::with_original) was given, if that is a `T`.
    pub fn original<T: Any>(&self) -> Option<&T> {
        self.original.as_ref()?.downcast_ref()
    }

    /// What to do next.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same error, with `context` and a colon before its message.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..self }
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message == other.message
    }
}

impl Eq for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    /// Gives back an [`Error`] that travelled through `Read` or `Write`, and sorts any other by its kind.
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Io;
        if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let kind = match error.kind() {
            Io::StaleNetworkFileHandle => ErrorKind::Changed,
            Io::NotFound => ErrorKind::NotFound,
            Io::PermissionDenied | Io::ReadOnlyFilesystem => ErrorKind::Denied,
            Io::InvalidData | Io::UnexpectedEof => ErrorKind::Corrupt,
            Io::InvalidInput | Io::InvalidFilename => ErrorKind::Invalid,
            Io::AlreadyExists => ErrorKind::AlreadyExists,
            Io::IsADirectory | Io::NotADirectory | Io::DirectoryNotEmpty => ErrorKind::FailedPrecondition,
            Io::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        use io::ErrorKind as Io;
        let kind = match error.kind {
            ErrorKind::Changed => Io::StaleNetworkFileHandle,
            ErrorKind::NotFound => Io::NotFound,
            ErrorKind::Denied => Io::PermissionDenied,
            ErrorKind::Corrupt => Io::InvalidData,
            ErrorKind::Invalid | ErrorKind::OutOfRange => Io::InvalidInput,
            ErrorKind::AlreadyExists => Io::AlreadyExists,
            ErrorKind::Unsupported => Io::Unsupported,
            ErrorKind::Unavailable | ErrorKind::FailedPrecondition | ErrorKind::Refused => Io::Other,
        };
        Self::new(kind, error)
    }
}

impl From<tensorweir_monitoring::Error> for Error {
    fn from(error: tensorweir_monitoring::Error) -> Self {
        Self::new(ErrorKind::Invalid, error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_a_trip_through_std_io() {
        let error = Error::new(ErrorKind::OutOfRange, "past the end").context("s3://b/k");
        assert_eq!(error.to_string(), "s3://b/k: past the end");
        assert_eq!(Error::from(io::Error::from(error.clone())), error);
    }
}
