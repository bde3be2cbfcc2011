//! Why a request got no result, in terms that both protocols have.

use std::fmt::Display;

use hyper::StatusCode;
use tensorweir_listener::Denial;
use tensorweir_runtime_core::{Error, ErrorKind};
use tonic::Code;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub(crate) fn too_large(limit: usize) -> Self {
        let message =
            format!("the request is over the limit of {limit} bytes (--max-request-size raises it)");
        Self::new(Code::ResourceExhausted, message)
    }

    pub(crate) fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    pub(crate) fn http_status(&self) -> StatusCode {
        match self.code {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl From<Error> for Failure {
    /// A version was planned when it was loaded, so what fails later nearly always fails on the request's values.
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Unsupported => Code::Unimplemented,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::FailedPrecondition => Code::FailedPrecondition,
            _ => Code::InvalidArgument,
        };
        Self::new(code, error.to_string())
    }
}

impl From<Denial> for Failure {
    fn from(Denial { status, reason }: Denial) -> Self {
        Self::new(
            if status == StatusCode::UNAUTHORIZED { Code::Unauthenticated } else { Code::PermissionDenied },
            reason,
        )
    }
}

impl From<Failure> for tonic::Status {
    fn from(Failure { code, mut message }: Failure) -> Self {
        // It travels percent-encoded in a header, and clients drop a reply whose headers are over 8 KiB.
        message.truncate(message.floor_char_boundary(2000));
        Self::new(code, message)
    }
}
