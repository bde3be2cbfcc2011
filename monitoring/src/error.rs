//! The ways in which metrics can be misused.

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a metric could not be created or changed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A metric or label name cannot be exported.
    #[error("invalid name {name:?}: {reason}")]
    #[non_exhaustive]
    InvalidName {
        /// The name as given.
        name: String,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// The name, or one derived from it for export, is taken.
    #[error("cannot register {name:?}: {exported:?} is already exported by {holder:?}")]
    #[non_exhaustive]
    AlreadyExists {
        /// The name as given.
        name: String,
        /// The exported name that both would use.
        exported: String,
        /// The metric that has it.
        holder: String,
    },
    /// A bucket limit, percentile, scale or increment is out of range.
    #[error("{0}")]
    InvalidArgument(String),
}
