//! The options of one run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Profile;

/// Stops runs from another thread. Clones are the same token.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// A token that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes each run that has this token fail before its next op, with `FailedPrecondition`.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The options of [`Session::run_with`](super::Session::run_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    pub(super) cancellation: Option<CancelToken>,
    pub(super) profile: Option<Profile>,
}

impl RunOptions {
    /// Lets `token` stop the run, even in an endless loop.
    pub fn cancellation(mut self, token: CancelToken) -> Self {
        self.cancellation = Some(token);
        self
    }

    /// Records each kernel's time in `profile`.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = Some(profile);
        self
    }
}
