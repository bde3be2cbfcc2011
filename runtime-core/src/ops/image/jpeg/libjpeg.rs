//! A safe face for `libjpeg.c`, whose structs these mirror.

// Links the library, which only the C file calls.
use mozjpeg_sys as _;

use super::idct::{Block, Value, inverse_dct};
use crate::error::invalid;
use crate::ops::image::decode::undecodable;
use crate::tensor::filled;
use crate::{Error, Result, Shape, Tensor};

/// A C string of up to libjpeg's `JMSG_LENGTH_MAX` bytes.
type Message = [u8; 200];

/// What a file says of its image.
#[repr(C)]
#[derive(Default)]
pub(super) struct Header {
    pub(super) height: u32,
    pub(super) width: u32,
    pub(super) components: u32,
}

/// A part of the image, after it is scaled.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) top: u32,
    pub(super) left: u32,
    pub(super) height: u32,
    pub(super) width: u32,
}

#[repr(C)]
pub(super) struct Settings {
    pub(super) window: Window,
    /// 1 for grey, or 3 for RGB.
    pub(super) channels: u32,
    /// Each side shrinks by this factor, rounding up.
    pub(super) ratio: u32,
    pub(super) accurate_dct: bool,
    /// Whether subsampled colour is interpolated, and not repeated.
    pub(super) fancy_upscaling: bool,
    /// Whether a cut file is decoded as if it ended properly there.
    pub(super) recover_truncated: bool,
}

unsafe extern "C" {
    fn tensorweir_jpeg_header(
        file: *const u8,
        size: usize,
        header: &mut Header,
        message: &mut Message,
    ) -> bool;
    fn tensorweir_jpeg_decode(
        file: *const u8,
        size: usize,
        settings: &Settings,
        fast_idct: extern "C" fn(&Block<Value>, &mut Block<u8>),
        samples: *mut u8,
        rows: &mut u32,
        message: &mut Message,
    ) -> bool;
}

pub(super) fn header(file: &[u8]) -> Result<Header> {
    let (mut header, mut message) = (Header::default(), [0; _]);
    // SAFETY: it reads within `file` and keeps no pointer. Its `longjmp` crosses only frames of C.
    let succeeded = unsafe { tensorweir_jpeg_header(file.as_ptr(), file.len(), &mut header, &mut message) };
    if succeeded { Ok(header) } else { Err(failure(&message)) }
}

/// The window, and how many of its rows the file holds. The others are black.
pub(super) fn decode(file: &[u8], settings: &Settings) -> Result<(Tensor, u32)> {
    let Settings { window, channels, .. } = *settings;
    if !matches!(channels, 1 | 3) {
        return Err(invalid!("a JPEG image cannot have {channels} channels"));
    }
    let shape = Shape::from([window.height, window.width, channels].map(|length| length as usize));
    let (mut samples, mut rows, mut message) = (filled(&shape, 0_u8)?, 0, [0; _]);
    // SAFETY: as in `header`. For 1 or 3 channels it writes at most the window's samples, which `samples` holds.
    let succeeded = unsafe {
        tensorweir_jpeg_decode(
            file.as_ptr(),
            file.len(),
            settings,
            inverse_dct,
            samples.as_mut_ptr(),
            &mut rows,
            &mut message,
        )
    };
    if succeeded { Ok((Tensor::new(shape, samples)?, rows)) } else { Err(failure(&message)) }
}

fn failure(message: &Message) -> Error {
    undecodable("JPEG", String::from_utf8_lossy(message).trim_end_matches('\0'))
}
