//! The signatures inside a signed `aws-chunked` body, each of which covers the one before.

use std::sync::Arc;

use aws_lc_rs::digest::{self, Context, SHA256};
use aws_lc_rs::hmac;

use super::claim::Claim;
use super::{ALGORITHM, matches, mismatch};
use crate::s3::error::Fault;

const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/// Checks chunks in order, without holding their bytes.
pub(crate) struct Chain {
    key: Arc<hmac::Key>,
    time_and_scope: String,
    previous: String,
    chunk: Context,
}

impl Chain {
    pub(super) fn new(key: Arc<hmac::Key>, seed: &Claim<'_>) -> Self {
        Self {
            key,
            time_and_scope: format!("{}\n{}", seed.timestamp, seed.scope),
            previous: seed.signature.to_owned(),
            chunk: Context::new(&SHA256),
        }
    }

    /// Takes more of the current chunk.
    pub(crate) fn update(&mut self, data: &[u8]) {
        self.chunk.update(data);
    }

    /// Checks the current chunk and starts the next.
    pub(crate) fn end_chunk(&mut self, signature: &str) -> Result<(), Fault> {
        let data = hex::encode(std::mem::replace(&mut self.chunk, Context::new(&SHA256)).finish());
        self.link("PAYLOAD", &format!("{EMPTY_SHA256}\n{data}"), signature)
    }

    /// Checks the trailers, given as `name:value` with a newline after each.
    pub(crate) fn end_trailers(&mut self, trailers: &str, signature: &str) -> Result<(), Fault> {
        self.link("TRAILER", &hex::encode(digest::digest(&SHA256, trailers.as_bytes())), signature)
    }

    fn link(&mut self, kind: &str, hashes: &str, signature: &str) -> Result<(), Fault> {
        let text = format!("{ALGORITHM}-{kind}\n{}\n{}\n{hashes}", self.time_and_scope, self.previous);
        if !matches(&self.key, &text, signature) {
            return Err(mismatch(&kind.to_lowercase()));
        }
        signature.clone_into(&mut self.previous);
        Ok(())
    }
}
