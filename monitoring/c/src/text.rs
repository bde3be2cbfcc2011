//! Strings that C passes in.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

/// A `const char*` argument. Only C can make one, and the header has it be null or NUL-terminated.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Null reads as empty.
    pub(crate) fn bytes(self) -> &'a [u8] {
        if self.is_null() {
            return &[];
        }
        // SAFETY: not null, so by the header's contract a C string that outlives the call.
        unsafe { CStr::from_ptr(self.0) }.to_bytes()
    }

    /// For names, where the replacement character gets invalid UTF-8 refused.
    pub(crate) fn lossy(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes())
    }

    /// For values: a byte that is not UTF-8 becomes `\xNN`, so values that differ in one stay apart.
    pub(crate) fn escaped(self) -> Cow<'a, str> {
        let bytes = self.bytes();
        if let Ok(text) = str::from_utf8(bytes) {
            return text.into();
        }
        let escape =
            |chunk: std::str::Utf8Chunk<'_>| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
        bytes.utf8_chunks().map(escape).collect()
    }
}
