//! What a model server reports.

use serde::{Deserialize, Serialize};

/// A model server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ServingSnapshot {
    /// Its models, by name.
    pub served: Vec<ServedModel>,
}

/// A name that clients ask for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ServedModel {
    /// The name.
    pub name: String,
    /// Where its versions are, without secrets.
    pub url: String,
    /// Why the last look for versions failed, if it did.
    pub error: Option<String>,
    /// The versions that are served, and the newer ones that cannot be. The newest is first.
    pub versions: Vec<ServedVersion>,
}

/// One version of a model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ServedVersion {
    /// Its number.
    pub number: i64,
    /// Why it is not served, if it is not.
    pub error: Option<String>,
    /// The ways to call it.
    pub signatures: Vec<ServedSignature>,
}

/// The requests for one signature of a version, since that was loaded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ServedSignature {
    /// Its name.
    pub name: String,
    /// Why it cannot run, if it cannot.
    pub error: Option<String>,
    /// Whether requests share runs.
    pub is_batched: bool,
    /// Requests that have ended.
    pub requests: u64,
    /// Those of them that got no result.
    pub failures: u64,
    /// The median time of a request.
    pub median_seconds: f64,
    /// The time within which 99% of requests ended.
    pub p99_seconds: f64,
    /// Runs of the model.
    pub runs: u64,
    /// Requests that wait for a run.
    pub queued: u64,
}
