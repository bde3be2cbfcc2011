//! One mapping of memory from the system.

use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};

/// A multiple of every system's page size, so that whole pages can be told without asking it.
pub(super) const PAGE: u64 = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

#[derive(Debug)]
pub(super) struct Segment {
    map: MmapRaw,
    /// What another process would map, if the segment is shareable.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    file: Option<std::fs::File>,
}

impl Segment {
    /// Takes address space only. A page takes memory once it is written.
    pub(super) fn new(length: usize, is_shareable: bool) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if is_shareable && let Ok(segment) = Self::shareable(length) {
            return Ok(segment);
        }
        let _ = is_shareable;
        Ok(Self { map: MmapOptions::new().len(length).no_reserve_swap().map_anon()?.into(), file: None })
    }

    /// This fails without a descriptor to spare, or under `ulimit -f`. A private segment caches just as well.
    #[cfg(target_os = "linux")]
    fn shareable(length: usize) -> io::Result<Self> {
        use rustix::fs::{MemfdFlags, memfd_create};
        use rustix::process::{Resource, getrlimit};

        // Growing a file past this limit would raise SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < length as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = std::fs::File::from(memfd_create("weir-blocks", MemfdFlags::CLOEXEC)?);
        file.set_len(length as u64)?;
        let map = MmapRaw::map_raw(&file)?;
        // A forked child would see its blocks change as this process reuses them.
        map.advise(memmap2::Advice::DontFork)?;
        Ok(Self { map, file: Some(file) })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    /// Has the pages of `range` made in one call, which costs a third less than a fault for each.
    pub(super) fn populate(&self, range: Range<usize>) {
        // Kernels before 5.14 refuse this, and the pages are then made as they are written.
        #[cfg(target_os = "linux")]
        let _ = self.map.advise_range(memmap2::Advice::PopulateWrite, range.start, range.len());
        let _ = range;
    }

    /// Gives the whole pages `range` back to the system. They read as zeros afterwards.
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
                _ => UncheckedAdvice::DontNeed,
            };
            // SAFETY: this changes the bytes of `range` alone, which the caller says nobody looks at.
            let _ = unsafe { self.map.unchecked_advise_range(advice, range.start, range.len()) };
        }
        let _ = range;
    }
}
