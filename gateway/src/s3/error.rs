//! S3's errors.

use http::header::CONTENT_RANGE;
use http::{HeaderValue, StatusCode};
use tensorweir_filesystem::{Error, ErrorKind};

use super::reply::{Reply, Xml};

/// A refusal, as S3 would word it.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub(crate) status: StatusCode,
    pub(crate) code: &'static str,
    pub(crate) message: String,
    /// Of the object whose range cannot be served.
    object_size: Option<u64>,
}

impl Fault {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), object_size: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "InvalidArgument", message)
    }

    pub(crate) fn not_implemented(what: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, "NotImplemented", format!("{what} is not supported"))
    }

    pub(crate) fn unsatisfiable(size: u64) -> Self {
        let message = format!("the range selects nothing of the object's {size} bytes");
        Self {
            object_size: Some(size),
            ..Self::new(StatusCode::RANGE_NOT_SATISFIABLE, "InvalidRange", message)
        }
    }

    pub(crate) fn into_reply(self) -> Reply {
        let xml = Xml::error().text("Code", self.code).text("Message", self.message);
        // The AWS CRT begins every read with a range, and learns from this that an object is empty.
        let mut reply = xml.optional("ActualObjectSize", self.object_size).into_reply();
        *reply.status_mut() = self.status;
        let range = self.object_size.and_then(|size| HeaderValue::try_from(format!("bytes */{size}")).ok());
        reply.headers_mut().extend(range.map(|range| (CONTENT_RANGE, range)));
        reply
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let (status, code) = match error.kind() {
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "NoSuchKey"),
            ErrorKind::Denied => (StatusCode::FORBIDDEN, "AccessDenied"),
            ErrorKind::Changed | ErrorKind::AlreadyExists => {
                (StatusCode::PRECONDITION_FAILED, "PreconditionFailed")
            }
            ErrorKind::Invalid => (StatusCode::BAD_REQUEST, "InvalidArgument"),
            // Not a 5xx, which clients would retry in vain.
            ErrorKind::Refused => (StatusCode::BAD_REQUEST, "InvalidRequest"),
            ErrorKind::FailedPrecondition => (StatusCode::CONFLICT, "InvalidObjectState"),
            ErrorKind::OutOfRange => (StatusCode::RANGE_NOT_SATISFIABLE, "InvalidRange"),
            ErrorKind::Unsupported => (StatusCode::NOT_IMPLEMENTED, "NotImplemented"),
            ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "InternalError"),
        };
        let is_ours = status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
        if is_ours || error.kind() == ErrorKind::Refused {
            tracing::warn!("{error}");
        }
        Self::new(status, code, error.to_string())
    }
}
