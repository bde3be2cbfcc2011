//! How components show themselves to a dashboard without either depending on the other.
//!
//! A component implements [`Source`] and registers with the registry that holds its metrics. The
//! schemas are the dashboard's JSON, and are `#[non_exhaustive]`: start from `default()` and set fields.

mod cache;
mod request;
mod runtime;
mod search;
mod serving;

use serde::{Deserialize, Serialize};

pub use cache::*;
pub use request::*;
pub use runtime::*;
pub use search::Search;
pub use serving::*;

/// Something that a dashboard can look into. A snapshot must be quick and must not wait for I/O. A query or a
/// command may block for a second or so.
pub trait Source: Send + Sync {
    /// The state now, of a size that does not grow with the data.
    fn snapshot(&self) -> Snapshot;

    /// One page of a list that may be long.
    fn query(&self, query: &Query) -> Result<Page, Refusal> {
        let _ = query;
        Err(Refusal::Unsupported)
    }

    /// Changes something.
    fn command(&self, command: &Command) -> Result<(), Refusal> {
        let _ = command;
        Err(Refusal::Unsupported)
    }
}

/// The state of one source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a process has a few, and programs match on them")]
pub enum Snapshot {
    /// A cache and the origins behind it.
    Cache(CacheSnapshot),
    /// A tensor runtime and its input pipelines.
    Runtime(RuntimeSnapshot),
    /// A model server.
    Serving(ServingSnapshot),
}

/// Why a source did not answer a query or carry out a command.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The request is for another kind of source.
    #[error("this source does not support that request")]
    Unsupported,
    /// The request makes no sense, for the reason given.
    #[error("{0}")]
    Invalid(String),
}
