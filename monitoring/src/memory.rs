//! How much memory the process may use.

use std::fs::read_to_string;
use std::path::Path;

/// The least of the machine's memory and the limits of the process's control groups, in bytes.
/// `None` on a system that does not tell.
pub fn container_memory() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let machine = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
    Some(machine.min(cgroup_limit(|path| read_to_string(path).ok())))
}

/// `sysinfo` reads these limits too, but gives none unless the group also shows its usage and its statistics.
/// A limit that is missed would let the defaults run a container out of memory.
fn cgroup_limit(read: impl Fn(&Path) -> Option<String>) -> u64 {
    let mut least = u64::MAX;
    for line in read(Path::new("/proc/self/cgroup")).unwrap_or_default().lines() {
        // A line is `ID:CONTROLLERS:/GROUP`. That of cgroup v2 names no controllers.
        let Some((controllers, group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(":/"))
        else {
            continue;
        };
        let (mount, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => continue,
        };
        // A parent's limit binds too, and a container may see its own group at the root of the mount.
        for group in Path::new(group).ancestors() {
            let limit = read(&Path::new(mount).join(group).join(file));
            least = least.min(limit.and_then(|text| text.trim().parse().ok()).unwrap_or(u64::MAX));
        }
    }
    least
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `limits` are files below `/sys/fs/cgroup`.
    #[track_caller]
    fn check(groups: &str, limits: &[(&str, &str)], expected: u64) {
        let proc = [("/proc/self/cgroup", groups)];
        let read = |path: &Path| {
            let mut files = proc.iter().chain(limits);
            let (_, text) = files.find(|(name, _)| Path::new("/sys/fs/cgroup").join(name) == path)?;
            Some(format!("{text}\n"))
        };
        assert_eq!(cgroup_limit(read), expected);
    }

    #[test]
    fn the_tightest_limit_of_cgroup_v2_counts() {
        check("0::/", &[("memory.max", "100")], 100);
        check("0::/pod/job", &[("pod/job/memory.max", "max"), ("pod/memory.max", "200")], 200);
        check("0::/pod/job", &[("pod/job/memory.max", "100"), ("pod/memory.max", "200")], 100);
        check("0::/job", &[("job/memory.max", "max"), ("other/memory.max", "100")], u64::MAX);
    }

    #[test]
    fn the_tightest_limit_of_cgroup_v1_counts() {
        let (groups, none) = ("5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/", "9223372036854771712");
        check(groups, &[("memory/memory.limit_in_bytes", "100")], 100);
        check(
            groups,
            &[("memory/memory.limit_in_bytes", none), ("memory/slurm/memory.limit_in_bytes", "200")],
            200,
        );
        check(
            groups,
            &[("memory/memory.limit_in_bytes", none), ("memory/other/memory.limit_in_bytes", "100")],
            none.parse().unwrap(),
        );
    }
}
