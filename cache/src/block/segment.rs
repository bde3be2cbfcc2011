//! One mapping of memory from the system.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};

/// A multiple of every system's page size, so that whole pages can be told without asking it.
pub(super) const PAGE: u64 = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };
const HUGE_PAGE: usize = 2 << 20;
/// In a smaller segment, the unused end of a huge page would be a noticeable part of the budget.
const LEAST_FOR_HUGE_PAGES: usize = 32 << 20;
/// A call to make the pages of a shorter block would cost more than their faults.
const POPULATED: usize = 32 << 10;

#[derive(Debug)]
pub(super) struct Segment {
    /// A little longer than the segment, which begins at its first multiple of [`HUGE_PAGE`].
    map: MmapRaw,
    lead: usize,
    length: usize,
    /// Memory from here on has never had pages. It gets huge ones, which are far cheaper to make, map and copy from.
    untouched: AtomicUsize,
    /// What another process would map, if the segment is shareable.
    file: Option<File>,
}

impl Segment {
    /// Takes address space only. A page takes memory once it is written.
    pub(super) fn new(length: usize, is_shareable: bool) -> io::Result<Self> {
        // This fails without a descriptor to spare, or under `ulimit -f`. A private segment caches just as well.
        #[cfg(target_os = "linux")]
        if is_shareable && let Ok(segment) = Self::private(length).and_then(Self::into_shareable) {
            return Ok(segment);
        }
        let _ = is_shareable;
        Self::private(length)
    }

    fn private(length: usize) -> io::Result<Self> {
        let map = MmapRaw::from(MmapOptions::new().len(length + HUGE_PAGE).no_reserve_swap().map_anon()?);
        let lead = map.as_ptr().addr().next_multiple_of(HUGE_PAGE) - map.as_ptr().addr();
        let untouched = AtomicUsize::new(if length < LEAST_FOR_HUGE_PAGES { length } else { 0 });
        Ok(Self { map, lead, length, untouched, file: None })
    }

    #[cfg(target_os = "linux")]
    fn into_shareable(self) -> io::Result<Self> {
        use rustix::fs::{MemfdFlags, memfd_create};
        use rustix::mm::{MapFlags, ProtFlags, mmap};
        use rustix::process::{Resource, getrlimit};

        // Growing a file past this limit would raise SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < self.length as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = File::from(memfd_create("weir-blocks", MemfdFlags::CLOEXEC)?);
        file.set_len(self.length as u64)?;
        let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: this replaces only a part of `self.map`, which nothing refers to yet, and which unmaps it on drop.
        unsafe { mmap(self.start().cast(), self.length, protection, flags, &file, 0) }?;
        // A forked child would see its blocks change as this process reuses them.
        self.map.advise(memmap2::Advice::DontFork)?;
        let segment = Self { file: Some(file), ..self };
        // Without `/proc`, it could not be handed to a client.
        segment.open_read_only().and(Ok(segment))
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.lead)
    }

    pub(super) fn is_shareable(&self) -> bool {
        self.file.is_some()
    }

    pub(super) fn open_read_only(&self) -> io::Result<File> {
        #[cfg(target_os = "linux")]
        if let Some(file) = &self.file {
            // A duplicate would keep the right to write.
            return File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)));
        }
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Where `bytes` begin in this segment, if they lie in it.
    pub(super) fn offset_of(&self, bytes: &[u8]) -> Option<usize> {
        let offset = bytes.as_ptr().addr().checked_sub(self.start().addr())?;
        (offset + bytes.len() <= self.length).then_some(offset)
    }

    /// Has the pages of `range` made ahead of their use, which costs less than a fault for each.
    pub(super) fn populate(&self, range: Range<usize>) {
        let end = range.end.next_multiple_of(HUGE_PAGE).min(self.length / HUGE_PAGE * HUGE_PAGE);
        let untouched = self.untouched.fetch_max(end, Relaxed);
        if untouched < end {
            self.make_huge_pages(untouched..end);
        }
        if range.len() >= POPULATED {
            self.make_pages(range);
        }
    }

    /// Gives the whole pages `range` back to the system. What they hold afterwards is up to it.
    ///
    /// # Safety
    /// No reference to any byte of `range` may exist.
    pub(super) unsafe fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        {
            use memmap2::UncheckedAdvice;

            let advice = match self.file {
                #[cfg(target_os = "linux")]
                Some(_) => UncheckedAdvice::Remove,
                #[cfg(target_os = "macos")]
                _ => UncheckedAdvice::Free,
                #[cfg(not(target_os = "macos"))]
                _ => UncheckedAdvice::DontNeed,
            };
            // SAFETY: this changes the bytes of `range` alone, which the caller says nobody looks at.
            let _ = unsafe { self.map.unchecked_advise_range(advice, self.lead + range.start, range.len()) };
        }
        let _ = range;
    }
}

/// An old kernel refuses these calls, and one that is short of memory may. Pages are then made as they are written.
#[cfg(target_os = "linux")]
impl Segment {
    fn make_pages(&self, range: Range<usize>) {
        self.advise(memmap2::Advice::PopulateWrite, &range);
    }

    fn make_huge_pages(&self, range: Range<usize>) {
        /// Since Linux 6.1.
        const MADV_COLLAPSE: libc::c_int = 25;
        /// About twice what its small pages would take.
        const SLOW_HUGE_PAGE: std::time::Duration = std::time::Duration::from_micros(1500);

        if self.file.is_none() {
            let began = std::time::Instant::now();
            self.advise(memmap2::Advice::HugePage, &range);
            self.make_pages(range.clone());
            // A hypervisor that takes free memory back takes it in huge pages, and is slow to return them. Small
            // ones are then the cheaper kind, so the next stretch gets those.
            if began.elapsed() > SLOW_HUGE_PAGE * (range.len() / HUGE_PAGE) as u32 {
                self.untouched.fetch_max(range.end + 32 * HUGE_PAGE, Relaxed);
            }
            // Or the kernel would fill in, behind our back, the pages that are released later.
            return self.advise(memmap2::Advice::NoHugePage, &range);
        }
        // Shared memory gets them at any price, since each new worker would fault all its small pages in again.
        // By default it gets them only by collapsing a range that has a small one.
        for start in range.clone().step_by(HUGE_PAGE) {
            self.make_pages(start..start + 1);
        }
        // SAFETY: the range lies within the mapping, and collapsing changes none of its bytes.
        unsafe { libc::madvise(self.start().wrapping_add(range.start).cast(), range.len(), MADV_COLLAPSE) };
    }

    fn advise(&self, advice: memmap2::Advice, range: &Range<usize>) {
        let _ = self.map.advise_range(advice, self.lead + range.start, range.len());
    }
}

#[cfg(not(target_os = "linux"))]
impl Segment {
    fn make_pages(&self, _: Range<usize>) {}

    fn make_huge_pages(&self, _: Range<usize>) {}
}
