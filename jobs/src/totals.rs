//! What a rank has done so far. The difference of two totals is what it did in between.

use std::collections::BTreeMap;

/// Numbers that are added, subtracted and interpolated field by field.
pub trait Figures: Default {
    /// Applies `op` to each figure and its counterpart in `other`.
    #[must_use]
    fn combine(&self, other: &Self, op: impl Fn(f64, f64) -> f64 + Copy) -> Self;

    /// What was added after `earlier`.
    #[must_use]
    fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, |now, then| (now - then).max(0.0))
    }

    /// The sum of both.
    #[must_use]
    fn plus(&self, other: &Self) -> Self {
        self.combine(other, |one, other| one + other)
    }
}

impl Figures for f64 {
    fn combine(&self, other: &Self, op: impl Fn(f64, f64) -> f64 + Copy) -> Self {
        op(*self, *other)
    }
}

impl<K: Ord + Clone> Figures for BTreeMap<K, f64> {
    fn combine(&self, other: &Self, op: impl Fn(f64, f64) -> f64 + Copy) -> Self {
        let value = |map: &Self, key| map.get(key).copied().unwrap_or(0.0);
        let keys = self.keys().chain(other.keys());
        keys.map(|key| (key.clone(), op(value(self, key), value(other, key)))).collect()
    }
}

macro_rules! figures {
    ($($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Figures for $name {
            fn combine(&self, other: &Self, op: impl Fn(f64, f64) -> f64 + Copy) -> Self {
                Self { $($field: self.$field.combine(&other.$field, op),)* }
            }
        }
    )*};
}

figures! {
    /// All the figures of a rank, or of one of its loaders. Times are in seconds.
    Totals {
        /// The time in which it did anything.
        seconds: f64,
        /// The processor time of its processes.
        cpu_seconds: f64,
        /// What its loops have marked.
        steps: Steps,
        /// What the consumers of its input pipelines waited.
        input_wait: f64,
        /// The time that each stage of those pipelines worked, on all its threads.
        stages: BTreeMap<Stage, f64>,
        /// What its readers got and waited for.
        reads: Reads,
        /// Why they got bytes from the origin.
        missed: Missed,
        /// The requests that were made for it.
        origin: Origin,
        /// Its use of the shared tier.
        shared: Shared,
        /// Its use of a tf.data service.
        service: Service,
    }

    /// The steps of a loop.
    Steps {
        /// How many have ended.
        count: f64,
        /// The time that they waited for input.
        waited: f64,
        /// The rest of their time.
        worked: f64,
        /// The part of `worked` in calls that wait for the other ranks, such as a backward pass.
        syncing: f64,
        /// The part of `worked` that saved checkpoints.
        saving: f64,
        /// The time of checkpoints that were saved between two passes.
        saving_between: f64,
    }

    /// What readers got and waited for. Waits are summed over readers.
    Reads {
        /// Bytes from memory.
        memory_bytes: f64,
        /// Bytes from the disk tier.
        disk_bytes: f64,
        /// Bytes from the shared tier.
        shared_bytes: f64,
        /// Bytes from the origin.
        origin_bytes: f64,
        /// The time in which at least one reader waited.
        stalled: f64,
        /// The time that requests for whole batches waited. Each counts once, however many of its files are late.
        blocked: f64,
        /// Waits for an origin.
        origin_wait: f64,
        /// Waits for the disk tier.
        disk_wait: f64,
        /// Waits for the shared tier.
        shared_wait: f64,
        /// Waits for room in memory.
        memory_wait: f64,
        /// Waits to hear that a file is unchanged.
        check_wait: f64,
        /// Checks that found a file unchanged.
        unchanged_checks: f64,
        /// Checks that found it changed.
        changed_checks: f64,
    }

    /// Bytes that came from the origin, by [why](crate::Miss).
    Missed {
        /// They had not been read before, or had been evicted on request.
        first: f64,
        /// The cache could not keep them.
        capacity: f64,
        /// Their file had changed.
        changed: f64,
        /// The stored copy failed its checks.
        damaged: f64,
        /// Their file has no signature.
        uncacheable: f64,
    }

    /// Requests to origins.
    Origin {
        /// Bytes downloaded.
        bytes: f64,
        /// Requests that have ended.
        requests: f64,
        /// Those that were throttled.
        throttled: f64,
        /// Those that failed otherwise.
        failed: f64,
        /// Those that were refused for want of rights.
        denied: f64,
        /// The time of reads, summed.
        busy: f64,
        /// The time in which at least one was under way.
        active: f64,
        /// The part of `busy` in failed attempts and back-off.
        retrying: f64,
        /// The part of `busy` before replies began.
        reply_seconds: f64,
        /// How many replies that were.
        replies: f64,
    }

    /// Requests to the shared tier, and waits for other nodes' downloads.
    Shared {
        /// Blocks that it had.
        hits: f64,
        /// Requests that failed or timed out.
        failed: f64,
        /// Fetches that passed it by, because it was down.
        skipped: f64,
        /// Waits that ended with the block.
        filled_leases: f64,
        /// Waits that came to nothing.
        expired_leases: f64,
    }

    /// Requests to a tf.data service. Those to remote devices are the steps' own work.
    Service {
        /// Waits for its workers.
        worker_wait: f64,
        /// Waits for its dispatcher.
        dispatcher_wait: f64,
        /// Requests that were answered.
        answered: f64,
        /// Requests that failed or timed out.
        failed: f64,
        /// The bytes that each worker has sent.
        received: BTreeMap<String, f64>,
    }
}

/// A stage of an input pipeline.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stage {
    /// Its pipeline's name.
    pub pipeline: std::sync::Arc<str>,
    /// Its place there, from 0 for the source.
    pub position: u64,
    /// What kind it is.
    pub name: &'static str,
}

impl Steps {
    /// The time of the steps, and of the checkpoints between them.
    pub fn seconds(&self) -> f64 {
        self.waited + self.worked + self.saving_between
    }

    /// The time of all checkpoints.
    pub fn checkpoint_seconds(&self) -> f64 {
        self.saving + self.saving_between
    }
}

impl Reads {
    /// Bytes from all sources.
    pub fn bytes(&self) -> f64 {
        self.memory_bytes + self.disk_bytes + self.shared_bytes + self.origin_bytes
    }

    /// Waits for all causes.
    pub fn wait(&self) -> f64 {
        self.origin_wait + self.disk_wait + self.shared_wait + self.memory_wait + self.check_wait
    }
}

impl Missed {
    /// Bytes that missed for any reason.
    pub fn total(&self) -> f64 {
        self.first + self.capacity + self.changed + self.damaged + self.uncacheable
    }
}

impl Totals {
    /// A number that grows whenever the rank reads, waits or ends a step.
    pub(crate) fn activity(&self) -> [f64; 4] {
        [
            self.steps.count + self.steps.saving_between,
            self.reads.bytes(),
            self.reads.stalled,
            self.input_wait,
        ]
    }
}
