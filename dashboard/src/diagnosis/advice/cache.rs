//! Advice for causes that lie in the cache's tiers.

use tensorweir_monitoring::jobs::Totals;

use super::{Advice, Facts};
use crate::diagnosis::data::Basis;
use crate::diagnosis::schema::{Cause, Change, Setting};
use crate::diagnosis::usage::ratio;
use crate::diagnosis::words::{counted, quoted, round_size, size, time};

/// Room for bookkeeping, read-ahead and the error of the working set's estimate.
const HEADROOM: f64 = 1.15;
/// Bytes a second from a disk tier that has not been measured.
const ASSUMED_DISK_RATE: f64 = 500e6;

impl Facts<'_> {
    pub(super) fn first_reads(&self) -> Advice {
        let Totals { missed, origin, shared, .. } = &**self.usage;
        let mut evidence = vec![
            self.bytes_that(missed.first, "had not been read before"),
            format!(
                "The origin gave {}/s, with {} in flight.",
                size(ratio(origin.bytes, origin.active)),
                counted(self.usage.in_flight(), "request")
            ),
        ];
        if shared.filled_leases > 0.0 {
            let blocks = counted(shared.filled_leases, "block");
            evidence.push(format!("Readers also waited for other nodes to download {blocks}."));
        }
        let advice = Advice {
            because: "the data is being read for the first time".into(),
            remedy: "Once it is cached,".into(),
            text: "Later epochs come from the cache. To spare the first one too, keep the data in a \
                   `--cache-dir`, or run `weir warm` before the job."
                .into(),
            evidence,
            change: None,
            seconds: self.without(Cause::FirstReads),
        };
        if self.working_set() > self.capacity() {
            self.with_larger_cache(Cause::FirstReads, advice)
        } else {
            advice
        }
    }

    pub(super) fn small_cache(&self) -> Advice {
        let Totals { missed, reads, .. } = &**self.usage;
        let mut advice = Advice {
            because: "data that left the cache is being downloaded again".into(),
            remedy: "Once it is back,".into(),
            text: "The cache has room for all that has been read, so this should pass.".into(),
            evidence: vec![self.bytes_that(missed.capacity, "had been downloaded before")],
            change: None,
            seconds: self.without(Cause::SmallCache),
        };
        if reads.memory_wait > reads.origin_wait {
            advice.because = "readers wait for room in the cache's memory".into();
            advice.evidence = vec![format!("Readers waited {} in all for memory.", time(reads.memory_wait))];
            advice.adopt(sized(Setting::CacheMemory, 4.0 * self.cache.memory.capacity_bytes as f64));
        } else if self.working_set() * HEADROOM > self.capacity() {
            let (data, cache) = (self.data_size(), size(self.capacity()));
            let evictor = self.evicted_by.iter().max_by_key(|&(_, bytes)| bytes).map(|(name, _)| name);
            let would_fit = self.data.bytes * HEADROOM <= self.capacity();
            advice.because = match evictor.or(self.data.neighbour.as_ref()).filter(|_| would_fit) {
                Some(other) => {
                    let verb = if evictor.is_some() { "pushes" } else { "keeps" };
                    format!("`{}` {verb} this job's data ({data}) out of the cache ({cache})", quoted(other))
                }
                None => format!("the dataset ({data}) does not fit the cache ({cache})"),
            };
            advice = self.with_larger_cache(Cause::SmallCache, advice);
            if self.shared_capacity() > 0.0 {
                let needed = size(self.working_set() * HEADROOM);
                advice.text += &format!(" Or give the shared tier's servers {needed} in all.");
            }
        }
        for (other, &bytes) in self.evicted_by {
            let (other, bytes) = (quoted(other), size(bytes as f64));
            advice.evidence.push(format!("`{other}` has pushed {bytes} of this job's data out of memory."));
        }
        advice
    }

    /// Advises the tier that can hold the working set: memory, if that leaves the job most of the machine's.
    fn with_larger_cache(&self, cause: Cause, mut advice: Advice) -> Advice {
        let (data, cache) = (self.data_size(), size(self.capacity()));
        let basis = match self.data.basis {
            Basis::Read | Basis::AtLeast => String::new(),
            Basis::Listed => ", going by its listing or lock".into(),
            Basis::Extrapolated => format!(", going by the {} that it has read so far", size(self.data.read)),
        };
        advice.evidence.push(format!("The job's data takes {data}{basis}, and the cache holds {cache}."));
        if self.data.beside > 0.0 {
            advice.evidence.push(format!("Other jobs are reading {} more.", size(self.data.beside)));
        }
        if self.data.basis == Basis::AtLeast {
            advice.remedy = "With a cache that holds all of it,".into();
            advice.text = format!(
                "Give the cache room for all the data, which is {data}. Its size will be known after an epoch."
            );
            return advice;
        }
        if let Some(change) = self.memory_for_all() {
            advice.adopt(change);
            return advice;
        }
        let reads = &self.usage.reads;
        let rate = match ratio(reads.disk_bytes, self.pace.cost(Cause::SlowDisk)) {
            0.0 => ASSUMED_DISK_RATE,
            measured => measured,
        };
        advice.evidence.push(format!("The prediction takes the disk to read {}/s.", size(rate)));
        let from_disk = self.usage.missed.total() / rate;
        advice.seconds = self.pace.total_without(cause, self.pace.cost(cause) - from_disk);
        let mut change = sized(Setting::CacheDisk, self.working_set() * self.disk_factor() * HEADROOM);
        if self.cache.disk.is_none() {
            change.flag = change.flag.map(|flag| format!("--cache-dir DIR {flag}"));
        }
        advice.adopt(change);
        advice
    }

    pub(super) fn slow_disk(&self) -> Advice {
        let (reads, damaged) = (&self.usage.reads, self.usage.damaged_on_disk());
        let rate = size(ratio(reads.disk_bytes, self.pace.cost(Cause::SlowDisk)));
        let mut evidence = vec![self.bytes_that(reads.disk_bytes, "came from the disk tier")];
        let mut because = format!("the disk tier gives only {rate}/s");
        if damaged > 0.0 {
            evidence.push(self.bytes_that(damaged, "were damaged there and downloaded again"));
        }
        if damaged > reads.disk_bytes {
            because = "the disk tier damages what it stores".into();
        }
        let (remedy, text) = ("On a disk four times as fast,", "Put `--cache-dir` on a faster, local disk.");
        let advice = self.plain(Cause::SlowDisk, &because, remedy, text, evidence);
        self.in_memory_or_faster(Cause::SlowDisk, advice, "Or put `--cache-dir` on a faster disk.")
    }

    /// For a slow tier: advises memory that holds everything, or else predicts a tier four times as fast.
    pub(super) fn in_memory_or_faster(&self, cause: Cause, mut advice: Advice, alternative: &str) -> Advice {
        match self.memory_for_all() {
            Some(change) if change.value > self.cache.memory.capacity_bytes as f64 => {
                advice.adopt(change);
                advice.text = format!("{} {alternative}", advice.text);
            }
            _ => advice.seconds = self.pace.total_without(cause, 0.75 * self.pace.cost(cause)),
        }
        advice
    }

    fn memory_for_all(&self) -> Option<Change> {
        let change = sized(Setting::CacheMemory, self.working_set() * HEADROOM);
        let is_affordable = change.value <= self.cache.machine_memory_bytes as f64 / 3.0;
        (is_affordable && self.data.basis != Basis::AtLeast).then_some(change)
    }

    /// The memory that the data of all running jobs takes.
    fn working_set(&self) -> f64 {
        self.data.bytes + self.data.beside
    }

    fn data_size(&self) -> String {
        format!(
            "{}{}",
            if self.data.basis == Basis::AtLeast { "at least " } else { "" },
            size(self.data.bytes)
        )
    }

    /// The disk's budget for each byte of memory. The disk tier also keeps room to write in.
    fn disk_factor(&self) -> f64 {
        let with_reserve =
            ratio(self.cache.working_set_disk_bytes as f64, self.cache.working_set_bytes as f64);
        self.data.disk_factor.max(with_reserve.min(2.0)).max(1.0)
    }

    fn capacity(&self) -> f64 {
        let disk = self.cache.disk.map_or(0.0, |disk| disk.capacity_bytes as f64 / self.disk_factor());
        (self.cache.memory.capacity_bytes as f64).max(disk).max(self.shared_capacity())
    }
}

fn sized(setting: Setting, bytes: f64) -> Change {
    let (value, typed) = round_size(bytes);
    let flag = if setting == Setting::CacheDisk { "--cache-disk" } else { "--cache-memory" };
    Change { setting, value, flag: Some(format!("{flag} {typed}")) }
}
