//! S3's errors.

use http::{HeaderName, HeaderValue, StatusCode};
use tensorweir_filesystem::{Error, ErrorKind};

use super::reply::{Reply, Xml};

/// A refusal, as S3 would word it.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub(crate) status: StatusCode,
    pub(crate) code: &'static str,
    pub(crate) message: String,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Fault {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), header: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "InvalidArgument", message)
    }

    pub(crate) fn not_implemented(what: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, "NotImplemented", format!("{what} is not supported"))
    }

    pub(crate) fn with_header(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    pub(crate) fn into_reply(self) -> Reply {
        let mut reply = Xml::error().text("Code", self.code).text("Message", self.message).into_reply();
        *reply.status_mut() = self.status;
        reply.headers_mut().extend(self.header.map(|header| *header));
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
