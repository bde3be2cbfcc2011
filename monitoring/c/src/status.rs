//! `TF_Status`, through which errors and panics reach C.

use std::ffi::{CString, c_char};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tensorweir_monitoring::Error;

/// The values of `TF_Code` that this library gives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub(crate) enum Code {
    #[default]
    Ok = 0,
    InvalidArgument = 3,
    AlreadyExists = 6,
    Internal = 13,
    Unavailable = 14,
}

#[derive(Debug, Default)]
pub(crate) struct Status {
    code: Code,
    message: CString,
}

impl Status {
    fn new(code: Code, message: &str) -> Self {
        Self { code, message: CString::new(message.replace('\0', "\\0")).unwrap_or_default() }
    }

    pub(crate) fn invalid(message: &str) -> Self {
        Self::new(Code::InvalidArgument, message)
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let taken = matches!(error, Error::AlreadyExists { .. });
        Self::new(if taken { Code::AlreadyExists } else { Code::InvalidArgument }, &error.to_string())
    }
}

impl From<io::Error> for Status {
    fn from(error: io::Error) -> Self {
        Self::new(Code::Unavailable, &error.to_string())
    }
}

/// Runs `body`, or gives zero, false or null if it panics: unwinding into C would abort the process.
#[inline]
pub(crate) fn contain<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

/// Builds an object for C to own, and writes the outcome to `status`.
pub(crate) fn create<T>(
    status: Option<&mut Status>,
    build: impl FnOnce() -> Result<T, Status>,
) -> Option<Box<T>> {
    let (object, outcome) = match contain(|| Some(build())) {
        Some(Ok(object)) => (Some(Box::new(object)), Status::default()),
        Some(Err(failure)) => (None, failure),
        None => (None, Status::new(Code::Internal, "a bug in Tensorweir; see the standard error stream")),
    };
    if let Some(status) = status {
        *status = outcome;
    }
    object
}

#[unsafe(no_mangle)]
extern "C" fn TF_NewStatus() -> Box<Status> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteStatus(_: Option<Box<Status>>) {}

#[unsafe(no_mangle)]
extern "C" fn TF_GetCode(status: Option<&Status>) -> Code {
    status.map_or(Code::InvalidArgument, |status| status.code)
}

#[unsafe(no_mangle)]
extern "C" fn TF_Message(status: Option<&Status>) -> *const c_char {
    status.map_or(c"the status is null", |status| &status.message).as_ptr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        let mut status = Status::default();
        assert_eq!(create::<u8>(Some(&mut status), || panic!("a bug")), None);
        assert_eq!(status.code, Code::Internal);
    }
}
