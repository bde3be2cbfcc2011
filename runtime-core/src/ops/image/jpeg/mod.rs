//! JPEG, decoded by libjpeg-turbo with TensorFlow's settings, so that the pixels are the same.
//!
//! CMYK becomes RGB. As in TensorFlow, flaws that libjpeg can read past are accepted.
//!
//! | Attribute | Effect |
//! | --- | --- |
//! | `dct_method` | `INTEGER_FAST`, the default, or `INTEGER_ACCURATE` |
//! | `fancy_upscaling` | Subsampled colour is interpolated, by default, or repeated |
//! | `ratio` | Each side shrinks by 1, 2, 4 or 8. A crop window is counted in the smaller image |
//! | `acceptable_fraction` | A cut baseline file passes if it holds this share of the rows. The others are black |
//! | `try_recover_truncated` | A cut file passes. What it lacks is grey, where TensorFlow may repeat earlier data |

mod idct;
mod libjpeg;

use self::libjpeg::{Header, Settings, Window};
use super::decode::undecodable;
use crate::error::invalid;
use crate::op::Attrs;
use crate::{Result, Tensor, tensor_size_limit};

/// The attributes of `DecodeJpeg`.
pub(super) struct Options {
    ratio: u32,
    accurate_dct: bool,
    fancy_upscaling: bool,
    recover_truncated: bool,
    acceptable_fraction: f32,
}

impl Options {
    /// An op that lacks the attributes decodes with their defaults.
    pub(super) fn new(attrs: &Attrs) -> Result<Self> {
        Ok(Self {
            ratio: match attrs.int("ratio").unwrap_or(1) {
                ratio @ (1 | 2 | 4 | 8) => ratio as u32,
                other => return Err(invalid!("`ratio` must be 1, 2, 4 or 8, not {other}")),
            },
            // TensorFlow's default is the fast method, though libjpeg's is not.
            accurate_dct: attrs.string("dct_method").is_ok_and(|method| method == "INTEGER_ACCURATE"),
            fancy_upscaling: attrs.bool("fancy_upscaling").unwrap_or(true),
            recover_truncated: attrs.bool("try_recover_truncated").unwrap_or(false),
            acceptable_fraction: attrs.float("acceptable_fraction").unwrap_or(1.0),
        })
    }
}

/// `crop` is the input `crop_window`, for the op that has it.
pub(super) fn decode(
    file: &[u8],
    channels: Option<usize>,
    crop: Option<&Tensor>,
    options: &Options,
) -> Result<Tensor> {
    let Options { ratio, accurate_dct, fancy_upscaling, recover_truncated, acceptable_fraction } = *options;
    let header = libjpeg::header(file)?;
    check_size(&header)?;
    let (height, width) = (header.height.div_ceil(ratio), header.width.div_ceil(ratio));
    let window = match crop {
        Some(crop) => crop_window(crop, height, width)?,
        None => Window { top: 0, left: 0, height, width },
    };
    // CMYK becomes RGB.
    let channels = channels.map_or(header.components.min(3), |count| count as u32);
    let settings = Settings { window, channels, ratio, accurate_dct, fancy_upscaling, recover_truncated };
    let (image, rows) = libjpeg::decode(file, &settings)?;
    if (rows as f32 / window.height as f32) < acceptable_fraction.min(1.0) {
        let cause = format!("the file is cut short, after {rows} of {} rows", window.height);
        return Err(undecodable("JPEG", cause));
    }
    Ok(image)
}

/// The height, width and components that the header states.
pub(super) fn dims(file: &[u8]) -> Result<[u32; 3]> {
    libjpeg::header(file).map(|header| [header.height, header.width, header.components])
}

/// The decoder may hold two bytes for each sample of the whole image, however small the output.
fn check_size(&Header { height, width, components }: &Header) -> Result<()> {
    let (working, limit) =
        (2 * u64::from(width) * u64::from(height) * u64::from(components), tensor_size_limit());
    if working > limit {
        return Err(invalid!(
            "a JPEG image of {width} by {height} needs {working} bytes, over the tensor size limit of {limit} (--max-tensor-size raises it)"
        ));
    }
    Ok(())
}

fn crop_window(crop: &Tensor, image_height: u32, image_width: u32) -> Result<Window> {
    let (&[top, left, height, width], 1) = (crop.as_slice::<i32>()?, crop.shape().rank()) else {
        return Err(invalid!("`crop_window` must be [y, x, height, width], but has shape {}", crop.shape()));
    };
    let fits =
        |start: i32, length: i32, side: u32| start >= 0 && length > 0 && start as u32 + length as u32 <= side;
    if !fits(top, height, image_height) || !fits(left, width, image_width) {
        return Err(invalid!(
            "the crop window [{top}, {left}, {height}, {width}] is empty or not within the image's {image_height} rows and {image_width} columns"
        ));
    }
    Ok(Window { top: top as u32, left: left as u32, height: height as u32, width: width as u32 })
}
