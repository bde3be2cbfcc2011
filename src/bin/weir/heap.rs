//! Keeping a server's resident memory near what it uses.

/// Has freed pages go back to the system from now on.
///
/// glibc gives each thread a heap, and shrinks one only from its end. The cache's blocks drift between the
/// heaps of the threads that fetch them, so each would stay as large as it ever was.
pub(crate) fn keep_trimmed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::thread;
        use std::time::Duration;

        const PERIOD: Duration = Duration::from_secs(10);

        let trimming = thread::Builder::new().name("weir-trim".into()).spawn(|| {
            loop {
                thread::sleep(PERIOD);
                // SAFETY: it touches only free memory, under the allocator's own locks.
                unsafe { libc::malloc_trim(0) };
            }
        });
        if let Err(error) = trimming {
            tracing::warn!("freed memory will not be returned to the system: {error}");
        }
    }
}
