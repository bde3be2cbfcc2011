//! `TF_Buffer`, through which bytes reach C.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use crate::status::contain;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Buffer {
    data: *mut c_void,
    length: usize,
    deallocator: Option<unsafe extern "C" fn(*mut c_void, usize)>,
}

/// A buffer to fill. TensorFlow never reads it first, so its callers need not have initialized it.
pub(crate) type Output<'a> = Option<&'a mut MaybeUninit<Buffer>>;

/// Overwrites `output` with what `read` gives, followed by a NUL that the length leaves out.
pub(crate) fn fill(output: Output<'_>, read: impl FnOnce() -> Vec<u8>) {
    let Some(output) = output else { return };
    let mut bytes = contain(read);
    let length = bytes.len();
    bytes.push(0);
    let data = Box::into_raw(bytes.into_boxed_slice()).cast();
    output.write(Buffer { data, length, deallocator: Some(release) });
}

/// # Safety
/// `data` and `length` are as [`fill`] wrote them, and are released once.
unsafe extern "C" fn release(data: *mut c_void, length: usize) {
    // SAFETY: `fill` leaked a box of exactly these bytes and the NUL.
    drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(data.cast::<u8>(), length + 1)) });
}

#[unsafe(no_mangle)]
extern "C" fn TF_NewBuffer() -> Box<Buffer> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteBuffer(buffer: Option<Box<Buffer>>) {
    if let Some(&Buffer { data, length, deallocator: Some(deallocate) }) = buffer.as_deref() {
        // SAFETY: a buffer's deallocator is by contract the one for its data, and this is its last use.
        unsafe { deallocate(data, length) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_GetBuffer(buffer: Option<&Buffer>) -> Buffer {
    buffer.copied().unwrap_or_default()
}
