//! The inner store's errors, on their way through the cache and back.

use std::sync::Arc;

use object_store::Error as StoreError;
use object_store::path::Path;

use crate::{Error, ErrorKind};

const STORE: &str = "CachedStore";

/// Makes an error that the many waiters of one fetch can share.
pub(super) fn carry(error: StoreError) -> Error {
    let kind = match error {
        StoreError::NotFound { .. } => ErrorKind::NotFound,
        StoreError::Precondition { .. } => ErrorKind::Changed,
        StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => ErrorKind::Denied,
        StoreError::NotSupported { .. } | StoreError::NotImplemented { .. } => ErrorKind::Unsupported,
        StoreError::InvalidPath { .. } => ErrorKind::Invalid,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, error.to_string()).with_original(Arc::new(error))
}

/// Gives an error of the inner store its variant back, and finds one for the cache's own.
pub(super) fn restore(error: Error, location: &Path) -> StoreError {
    let Some(original) = error.original::<StoreError>() else {
        return match error.kind() {
            ErrorKind::Changed => {
                StoreError::Precondition { path: location.to_string(), source: error.into() }
            }
            _ => generic(error),
        };
    };
    // An error cannot be cloned, so its variant is built again around the text of its cause.
    macro_rules! rebuild {
        ($($variant:ident { $($field:ident),* }),*) => {
            match original {
                $(StoreError::$variant { $($field,)* source } => {
                    StoreError::$variant { $($field: Clone::clone($field),)* source: source.to_string().into() }
                })*
                StoreError::NotImplemented { operation, implementer } => {
                    StoreError::NotImplemented { operation: operation.clone(), implementer: implementer.clone() }
                }
                StoreError::UnknownConfigurationKey { store, key } => {
                    StoreError::UnknownConfigurationKey { store, key: key.clone() }
                }
                StoreError::InvalidPath { source } => match copy_path_error(source) {
                    Some(source) => StoreError::InvalidPath { source },
                    None => generic(error),
                },
                _ => generic(error),
            }
        };
    }
    rebuild!(
        Generic { store },
        NotFound { path },
        NotSupported {},
        AlreadyExists { path },
        Precondition { path },
        NotModified { path },
        PermissionDenied { path },
        Unauthenticated { path }
    )
}

fn copy_path_error(error: &object_store::path::Error) -> Option<object_store::path::Error> {
    use object_store::path::Error::{BadSegment, EmptySegment, InvalidPath};
    match error {
        InvalidPath { path } => Some(InvalidPath { path: path.clone() }),
        EmptySegment { path } | BadSegment { path, .. } => Path::parse(path).err(),
        _ => None,
    }
}

pub(super) fn generic(error: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    StoreError::Generic { store: STORE, source: Box::new(error) }
}

/// A range past the end has no variant of its own. Asking for the size after every failure would tell, but
/// would double the wait for a store that is down, so the text decides whether to ask.
pub(super) fn may_be_about_range(error: &StoreError) -> bool {
    let StoreError::Generic { source, .. } = error else { return false };
    let text = format!("{source} {source:?}").to_ascii_lowercase();
    text.contains("range") || text.contains("416")
}
