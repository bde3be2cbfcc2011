//! How far one reader's blocks have been asked for.
//!
//! The window doubles each time that its reader has to wait, so a slow reader keeps a small one. It is
//! filled by several requests side by side, which grow with it.

use std::sync::Arc;

use crate::quota::{Hold, ReaderQuota};
use crate::sizing::SLACK;

/// Where a reader starts that has said how much it wants.
const FIRST_WINDOW: u64 = 8 << 20;

/// How many requests fill a window, while their sizes stay within the bounds below. A full window has more.
const REQUESTS: u64 = 16;
/// A near origin has no latency to hide, and spends more on a short request than on its bytes.
const NEAR_REQUESTS: u64 = 3;
const MIN_REQUEST: u64 = 1 << 20;
/// From here on a request's latency matters little, and more connections gain more than longer requests.
const MAX_REQUEST: u64 = 8 << 20;

/// Bounds the work of one look where blocks are tiny.
const MAX_BLOCKS: u64 = 4096;

/// How many of a sequential reader's requests earn it [`SLACK`], which gets a reader of small ones going.
const SLACK_REQUESTS: u64 = 16;

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// The first byte that has not been considered.
    pub(crate) considered_to: u64,
    bytes: u64,
    /// What a sequential reader has asked for so far. Both are 0 for a single request.
    asked_bytes: u64,
    requests: u64,
    /// Whether the reader has had to wait for the disk. Until then, the kernel's read-ahead serves it well.
    pub(crate) is_disk_slow: bool,
    /// These two are made when first needed, so that a reader who only hits pays for neither.
    pub(crate) quota: Option<Arc<ReaderQuota>>,
    pub(crate) hold: Option<Hold>,
}

/// In blocks.
pub(crate) struct Sizes {
    pub(crate) window: u64,
    pub(crate) request: u64,
}

impl Window {
    pub(crate) fn for_request() -> Self {
        Self { bytes: FIRST_WINDOW, ..Self::default() }
    }

    pub(super) fn for_stream(bytes: u64) -> Self {
        Self { bytes, ..Self::default() }
    }

    pub(super) fn note_requests(&mut self, count: u64, bytes: u64) {
        self.requests += count;
        self.asked_bytes = self.asked_bytes.saturating_add(bytes);
    }

    /// How far beyond its request the reader is expected to go: as far again as it has come. So wherever it
    /// stops, about twice what it used has been fetched.
    pub(crate) fn reach(&self) -> u64 {
        self.asked_bytes.saturating_add(SLACK * self.requests.min(SLACK_REQUESTS))
    }

    /// Doubles the window, since the reader has caught up with it.
    pub(crate) fn grow(&mut self) {
        if let Some(quota) = &self.quota {
            self.bytes = self.bytes.saturating_mul(2).min(quota.share().max(self.bytes));
        }
    }

    /// The sizes for a reader that may be `limit` bytes ahead, unless its quota says less.
    pub(crate) fn sizes(&self, limit: u64, block_size: u64, can_seek: bool) -> Sizes {
        let share = self.quota.as_ref().map_or(limit, |quota| quota.share().min(limit));
        if !can_seek {
            // Half of the share, so that a lack of tickets does not cut the one request into many.
            let blocks = (share / 2 / block_size).clamp(1, MAX_BLOCKS);
            return Sizes { window: blocks, request: blocks };
        }
        let bytes = self.bytes.min(share);
        let window = bytes.div_ceil(block_size).min(MAX_BLOCKS);
        let is_near = self.quota.as_ref().is_some_and(|quota| quota.is_origin_near());
        let requests = if is_near { NEAR_REQUESTS } else { REQUESTS };
        let request = (bytes / requests).clamp(MIN_REQUEST, MAX_REQUEST) / block_size;
        Sizes { window, request: request.min(window / 2).max(1) }
    }
}
