//! Who reads.

use tensorweir_monitoring::jobs::Account;

/// On whose behalf a file is read. It goes from the open to every fetch and wait that the read causes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Caller {
    /// The job, unless that is this process itself or is not known.
    pub job: Option<Account>,
    /// Whether anyone waits for the bytes.
    pub urgency: Urgency,
}

impl Caller {
    /// A reader of `job`.
    pub fn of(job: Account) -> Self {
        Self { job: Some(job), urgency: Urgency::Demand }
    }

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
