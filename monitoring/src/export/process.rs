//! The standard `process_*` metrics.

use crate::{Component, Joined, Registry, Result};

/// CPU time, memory, threads, file descriptors and start time, read at each scrape.
/// Systems other than Linux export nothing.
///
/// ```
/// # use tensorweir_monitoring::{ProcessMetrics, Registry};
/// Registry::global().component::<ProcessMetrics>()?;
/// # Ok::<(), tensorweir_monitoring::Error>(())
/// ```
#[derive(Debug)]
pub struct ProcessMetrics {
    _joined: Option<Joined>,
}

impl Component for ProcessMetrics {
    #[cfg(target_os = "linux")]
    fn register(registry: &Registry) -> Result<Self> {
        Ok(Self { _joined: Some(registry.join(linux::Process)?) })
    }

    #[cfg(not(target_os = "linux"))]
    fn register(_: &Registry) -> Result<Self> {
        Ok(Self { _joined: None })
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs;
    use std::sync::LazyLock;

    use prometheus::core::{Collector, Desc};
    use prometheus::proto::MetricFamily;

    /// Read once, because it moves when the clock is set, which would look like a restart.
    static BOOT_TIME: LazyLock<Option<f64>> = LazyLock::new(|| number_after("/proc/stat", "btime"));

    pub(super) struct Process;

    impl Collector for Process {
        fn desc(&self) -> Vec<&Desc> {
            Vec::new()
        }

        /// Leaves out any figure that `/proc` does not give.
        fn collect(&self) -> Vec<MetricFamily> {
            let stat = fs::read("/proc/self/stat").unwrap_or_default();
            let stat = String::from_utf8_lossy(&stat);
            let field = |number| stat_field(&stat, number);
            // SAFETY: `sysconf` takes no pointer, and answers any name.
            let setting = |name| unsafe { libc::sysconf(name) } as f64;
            let (ticks, page) = (setting(libc::_SC_CLK_TCK), setting(libc::_SC_PAGESIZE));
            // The listing includes the descriptor that reads it.
            let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.skip(1).count() as f64);
            let limit = number_after("/proc/self/limits", "Max open files");
            let start = BOOT_TIME.zip(field(22)).map(|(boot, start)| boot + start / ticks);
            let resident = field(24).map(|pages| pages * page);
            let gauges = [
                ("process_max_fds", "The limit on open file descriptors.", limit),
                ("process_open_fds", "Open file descriptors.", open),
                ("process_resident_memory_bytes", "Resident memory.", resident),
                ("process_start_time_seconds", "When the process began, since the Unix epoch.", start),
                ("process_threads", "Threads of the process.", field(20)),
                ("process_virtual_memory_bytes", "Virtual memory.", field(23)),
            ];
            let gauges = gauges.into_iter().filter_map(|(name, help, value)| {
                let gauge = prometheus::Gauge::new(name, help).ok()?;
                gauge.set(value?);
                gauge.collect().pop()
            });
            let cpu = field(14).zip(field(15)).and_then(|(user, system)| {
                let help = "CPU time in user and system mode.";
                let counter = prometheus::Counter::new("process_cpu_seconds_total", help).ok()?;
                counter.inc_by((user + system) / ticks);
                counter.collect().pop()
            });
            gauges.chain(cpu).collect()
        }
    }

    /// Numbered as in proc_pid_stat(5). The second is the program's name, which may hold anything.
    fn stat_field(stat: &str, number: usize) -> Option<f64> {
        stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
    }

    fn number_after(path: &str, heading: &str) -> Option<f64> {
        let text = fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix(heading))?.split_whitespace().next()?.parse().ok()
    }

    #[cfg(test)]
    mod tests {
        use std::time::UNIX_EPOCH;

        use super::*;
        use crate::{ProcessMetrics, Registry};

        #[test]
        fn the_figures_agree_with_other_sources() {
            let registry = Registry::new();
            registry.component::<ProcessMetrics>().unwrap();
            let _files = [(); 50].map(|()| fs::File::open("/dev/null").unwrap());
            let families = registry.gather();
            let value = |name| families.iter().find(|f| f.name() == name).unwrap().metric[0].gauge.value();

            assert_eq!(families.len(), 7);
            assert!((50.0..value("process_max_fds")).contains(&value("process_open_fds")));
            let age = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - value("process_start_time_seconds");
            assert!((-2.0..3600.0).contains(&age), "{age}");
            let resident = value("process_resident_memory_bytes");
            assert!((1e6..value("process_virtual_memory_bytes")).contains(&resident), "{resident}");
            assert_eq!(stat_field("1 (a) 9 (b) S 7 8", 4), Some(7.0));
        }
    }
}
