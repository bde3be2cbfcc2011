//! The endpoint's key pair, and the signing keys derived from it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use aws_lc_rs::hmac::{self, HMAC_SHA256};

/// Clients choose the scope, so only this many are kept: enough for a few regions across a week of URLs.
const CACHED_SCOPES: usize = 32;

/// The one access key and secret that the endpoint accepts.
#[derive(Clone)]
pub(crate) struct Keys {
    access: String,
    root: Arc<hmac::Key>,
    derived: Arc<RwLock<VecDeque<Derived>>>,
}

struct Derived {
    scope: String,
    key: Arc<hmac::Key>,
}

impl Keys {
    pub(crate) fn new(access: &str, secret: &str) -> Self {
        let root = hmac::Key::new(HMAC_SHA256, format!("AWS4{secret}").as_bytes());
        Self { access: access.to_owned(), root: Arc::new(root), derived: Arc::default() }
    }

    pub(super) fn access(&self) -> &str {
        &self.access
    }

    /// The key for `DATE/REGION/s3/aws4_request`. Deriving it costs more than the rest of a check.
    pub(super) fn signing_key(&self, scope: &str) -> Arc<hmac::Key> {
        let derived = self.derived.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = derived.iter().find(|known| known.scope == scope) {
            return known.key.clone();
        }
        drop(derived);
        let key = scope.split('/').fold(self.root.clone(), |key, part| {
            Arc::new(hmac::Key::new(HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref()))
        });
        let mut derived = self.derived.write().unwrap_or_else(PoisonError::into_inner);
        derived.truncate(CACHED_SCOPES - 1);
        derived.push_front(Derived { scope: scope.to_owned(), key: key.clone() });
        key
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signing_key_is_reused_until_newer_scopes_push_it_out() {
        let keys = Keys::new("me", "sesame");
        let key = |region: usize| keys.signing_key(&format!("20130524/{region}/s3/aws4_request"));
        let first = key(0);
        assert!(Arc::ptr_eq(&first, &key(0)));
        (1..=CACHED_SCOPES).for_each(|region| drop(key(region)));
        assert!(!Arc::ptr_eq(&first, &key(0)));
        assert_eq!(format!("{keys:?}"), "Keys { .. }");
    }
}
