//! Who reads.

use std::sync::Arc;

/// On whose behalf a file is read. It goes from the open to every fetch and wait that the read causes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Caller {
    /// The name of the job, if it is known.
    pub job: Option<Arc<str>>,
    /// Whether anyone waits for the bytes.
    pub urgency: Urgency,
}

impl Caller {
    /// Work of no job that no reader waits for.
    pub fn background() -> Self {
        Self { job: None, urgency: Urgency::Background }
    }
}

/// Whether anyone waits for a read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Urgency {
    /// A reader does, and its waits are counted.
    #[default]
    Demand,
    /// Nobody does, as when a file is warmed or announced.
    Background,
}
