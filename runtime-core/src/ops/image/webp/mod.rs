//! WebP. As in TensorFlow, channels are not converted, and an animation is always RGBA.

mod animation;

use std::io::Cursor;

use image_webp::WebPDecoder;

use super::decode::{Frames, undecodable};
use crate::error::invalid;
use crate::tensor::filled;
use crate::{Result, Shape, Tensor};

type Decoder<'a> = WebPDecoder<Cursor<&'a [u8]>>;

/// Gives `[frames, height, width, channels]`.
pub(super) fn decode(file: &[u8], channels: Option<usize>, frames: Frames) -> Result<Tensor> {
    let decoder = open(file)?;
    let own = if decoder.has_alpha() || decoder.is_animated() { 4 } else { 3 };
    if let Some(channels) = channels.filter(|&channels| channels != own) {
        return Err(invalid!("`channels` is {channels}, but the WebP image has {own}"));
    }
    if decoder.is_animated() { animation::decode(file, size(&decoder), frames) } else { read_still(decoder) }
}

fn open(file: &[u8]) -> Result<Decoder<'_>> {
    WebPDecoder::new(Cursor::new(file)).map_err(|error| undecodable("WebP", error))
}

/// The height and the width.
fn size(decoder: &Decoder<'_>) -> [usize; 2] {
    let (width, height) = decoder.dimensions();
    [height as usize, width as usize]
}

fn read_still(mut decoder: Decoder<'_>) -> Result<Tensor> {
    let [height, width] = size(&decoder);
    // A canvas may claim more, but neither kind of image data can fill it.
    if height.max(width) > 1 << 14 {
        return Err(undecodable("WebP", format!("no image can be {width} by {height}")));
    }
    let shape = Shape::from([1, height, width, if decoder.has_alpha() { 4 } else { 3 }]);
    let mut samples = filled(&shape, 0_u8)?;
    decoder.read_image(&mut samples).map_err(|error| undecodable("WebP", error))?;
    Tensor::new(shape, samples)
}
