//! How much memory the process may use.

use std::sync::LazyLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The least of the machine's memory and the limits of the process's control groups, in bytes, as they were at
/// the first call. `None` on a system that does not tell.
pub fn container_memory() -> Option<u64> {
    static BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
        let mut system = System::new().ok()?;
        system.refresh_memory();
        // A container may see its own group only at the root of the hierarchy, where it has another name.
        let groups = [system.cgroup_limits(), own_cgroup_limits(&mut system)];
        let limits = groups.into_iter().flatten().map(|limits| limits.total_memory);
        limits.chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
    });
    *BYTES
}

fn own_cgroup_limits(system: &mut System) -> Option<sysinfo::CGroupLimits> {
    let pid = sysinfo::get_current_pid().ok()?;
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    system.process(pid)?.cgroup_limits()
}
