//! What is known of one name, and the rules by which news changes that.

use std::sync::Arc;
use std::time::Duration;

use super::Stamp;
use crate::Metadata;

/// Headers give the time of a write in whole seconds, and listings more exactly.
const TIME_PRECISION: Duration = Duration::from_secs(1);

/// How a version came to be known, from the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// Enough for a stat, but not for a read: some stores list other ETags than their GETs send.
    Listing,
    /// A listing, and the cache holds bytes under that signature, so a GET has sent it too.
    CachedBytes,
    /// A HEAD or a GET, which also tells the attributes.
    Request,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// The file had this version.
    File,
    /// The file once had this version, but must be checked before it is used again.
    Doubted,
    /// No file had this name. So it is a folder for as long as a file below it is trusted too.
    Folder,
    /// Nothing is known. The row only keeps out answers to requests that began before it was made.
    Removed,
}

/// Who has come across a name, from the least to the most interested.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Interest {
    /// Nobody has had any use of it, as when it was merely on a page that was listed to renew others.
    Neighbour,
    /// An earlier process read it.
    Stored,
    /// A listing showed it to a caller.
    Listed,
    /// A caller asked for it by name.
    Asked,
}

/// All of a row but its key and version.
#[derive(Debug, Clone, Copy)]
pub(super) struct Status {
    /// When the request began that established the state.
    pub(super) at: Stamp,
    pub(super) state: State,
    pub(super) evidence: Evidence,
    pub(super) interest: Interest,
    /// Whether renewal has checked it since it was last used.
    pub(super) is_renewed: bool,
}

impl Status {
    pub(super) fn new(at: Stamp, state: State, evidence: Evidence, interest: Interest) -> Self {
        Self { at, state, evidence, interest, is_renewed: false }
    }

    pub(super) fn removed(at: Stamp) -> Self {
        Self::new(at, State::Removed, Evidence::Listing, Interest::Neighbour)
    }

    pub(super) fn is_file(&self) -> bool {
        matches!(self.state, State::File | State::Doubted)
    }

    /// Whether the dashboard may show and warm it. A job's neighbours are none of its business.
    pub(super) fn is_shown(&self) -> bool {
        self.is_file() && self.interest >= Interest::Listed
    }

    /// Whether it is likely to be asked for again.
    pub(super) fn is_wanted(&self) -> bool {
        self.state != State::Removed && (self.interest == Interest::Asked || self.is_worth_saving())
    }

    /// What only a listing said is not: a later process has to list again anyway.
    pub(super) fn is_worth_saving(&self) -> bool {
        self.is_file() && self.evidence > Evidence::Listing
    }
}

/// A row, unpacked.
#[derive(Debug, Clone)]
pub(super) struct Known {
    pub(super) version: Arc<Metadata>,
    pub(super) status: Status,
}

impl Known {
    /// When the origin last confirmed it, unless it has been in doubt since.
    pub(super) fn checked(&self) -> Option<Stamp> {
        matches!(self.status.state, State::File | State::Folder).then_some(self.status.at)
    }
}

/// What news does to a row.
pub(super) enum Update {
    Ignore,
    /// The version stays.
    Status(Status),
    Replace(Status),
}

/// Weighs the news of `version` against what is `known`. Answers arrive in any order.
pub(super) fn weigh(known: &Known, version: &Metadata, news: Status) -> Update {
    let old = known.status;
    let interest = old.interest.max(news.interest);
    let is_newer = news.at > old.at;
    if !old.is_file() || !news.is_file() {
        return if is_newer { Update::Replace(Status { interest, ..news }) } else { Update::Ignore };
    }
    let agrees = is_untouched(&known.version, version);
    let is_stronger = news.evidence > old.evidence;
    if !is_newer {
        return match agrees {
            // The older news adds the attributes to the newer check.
            true if is_stronger => Update::Replace(Status { evidence: news.evidence, interest, ..old }),
            // The request that began first may have been served last, so either version may be the newer.
            false if news.state == State::File => Update::Status(Status { state: State::Doubted, ..old }),
            _ => Update::Status(Status { interest, ..old }),
        };
    }
    if news.evidence == Evidence::Request || old.evidence == Evidence::Listing && !agrees {
        return Update::Replace(Status { interest, ..news });
    }
    // A listing never replaces what a request said. If it disagrees, the next request settles the matter.
    let state = if agrees { State::File } else { State::Doubted };
    Update::Status(Status { state, evidence: old.evidence, interest, ..news })
}

/// A write of the same bytes keeps the ETag, but may have changed the attributes.
fn is_untouched(a: &Metadata, b: &Metadata) -> bool {
    let apart = a.modified.zip(b.modified).map(|(a, b)| a.duration_since(b).unwrap_or_else(|b| b.duration()));
    !a.contradicts(b) && apart.is_none_or(|apart| apart <= TIME_PRECISION)
}
