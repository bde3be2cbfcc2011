//! What the standard library's threads cannot do, through pthreads.

use std::ffi::{CString, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::panic::{self, AssertUnwindSafe};
use std::{fs, io, ptr};

use super::{Body, Join};
use crate::Result;
use crate::error::invalid;

/// The standard library's default.
const DEFAULT_STACK_SIZE: usize = 2 << 20;

/// The most bytes of a name that the kernel keeps.
const NAME_BYTES: usize = 15;

/// A thread that has been neither joined nor detached.
struct Pthread(libc::pthread_t);

// SAFETY: any thread may join or detach another; only some C libraries make the id a pointer.
unsafe impl Send for Pthread {}
// SAFETY: a shared reference allows nothing.
unsafe impl Sync for Pthread {}

impl Pthread {
    fn join(self) {
        // SAFETY: the thread is joinable, and is not used again once it is joined.
        if unsafe { libc::pthread_join(self.0, ptr::null_mut()) } == 0 {
            mem::forget(self);
        }
    }
}

impl Drop for Pthread {
    fn drop(&mut self) {
        // SAFETY: the thread is joinable, and this is the last use of its id.
        unsafe { libc::pthread_detach(self.0) };
    }
}

pub(super) fn start_guarded(name: &str, stack: Option<usize>, guard: usize, body: Body) -> Result<Join> {
    extern "C" fn enter(body: *mut c_void) -> *mut c_void {
        // SAFETY: this is the box that `start_guarded` gave up to this thread.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        // The body reports its own panic; this stops one from the destructor of its result.
        let _ = panic::catch_unwind(AssertUnwindSafe(body));
        ptr::null_mut()
    }

    let name = CString::new(&name[..name.floor_char_boundary(NAME_BYTES)]).map_err(io::Error::from)?;
    let stack = stack.unwrap_or(DEFAULT_STACK_SIZE).max(libc::PTHREAD_STACK_MIN);
    let named: Body = Box::new(move || {
        // SAFETY: the name ends in a zero byte and is short enough.
        unsafe { libc::pthread_setname_np(libc::pthread_self(), name.as_ptr()) };
        body();
    });
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are initialized before their use and destroyed after it. The box belongs to
    // the new thread if there is one, and is taken back if not. `thread` is read only after success.
    let thread = unsafe {
        check(libc::pthread_attr_init(attributes))?;
        let body = Box::into_raw(Box::new(named));
        let created = check(libc::pthread_attr_setstacksize(attributes, stack))
            .and_then(|()| check(libc::pthread_attr_setguardsize(attributes, guard)))
            .and_then(|()| check(libc::pthread_create(thread.as_mut_ptr(), attributes, enter, body.cast())));
        libc::pthread_attr_destroy(attributes);
        if let Err(error) = created {
            drop(Box::from_raw(body));
            return Err(error.context(format_args!("a stack of {stack} bytes with a guard of {guard}")));
        }
        Pthread(thread.assume_init())
    };
    Ok(Box::new(move || thread.join()))
}

/// Keeps the calling thread on the CPUs of a NUMA node.
pub(super) fn bind_to_node(node: usize) -> Result<()> {
    let list = fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"))
        .map_err(|error| invalid!("this machine shows no NUMA node {node}: {error}"))?;
    // SAFETY: a set of CPUs is an array of integers, and all zeros is the empty one.
    let mut set: libc::cpu_set_t = unsafe { mem::zeroed() };
    for range in list.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse::<usize>()) else {
            return Err(invalid!("cannot read the CPUs of NUMA node {node}: {list:?}"));
        };
        for cpu in first..=last.min(8 * size_of_val(&set) - 1) {
            // SAFETY: the set has a bit for `cpu`.
            unsafe { libc::CPU_SET(cpu, &mut set) };
        }
    }
    // SAFETY: the size is that of the set, and 0 names the calling thread.
    match unsafe { libc::sched_setaffinity(0, size_of_val(&set), &set) } {
        0 => Ok(()),
        _ => Err(invalid!("cannot run on the CPUs of NUMA node {node}: {}", io::Error::last_os_error())),
    }
}

fn check(code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code).into()) }
}
