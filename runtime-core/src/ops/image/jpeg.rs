//! JPEG.

use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use super::decode::undecodable;
use crate::error::invalid;
use crate::tensor::filled;
use crate::{Result, Shape, Tensor, tensor_size_limit};

/// The longest side that the format can state.
const MAX_SIDE: usize = u16::MAX as usize;

pub(super) fn scale(ratio: i64) -> Result<Option<JpegScale>> {
    match ratio {
        1 => Ok(None),
        2 => Ok(Some(JpegScale::Half)),
        4 => Ok(Some(JpegScale::Quarter)),
        8 => Ok(Some(JpegScale::Eighth)),
        _ => Err(invalid!("`ratio` must be 1, 2, 4 or 8, not {ratio}")),
    }
}

pub(super) fn decode(file: &[u8], channels: Option<usize>, scale: Option<JpegScale>) -> Result<Tensor> {
    let failed = |error| undecodable("JPEG", error);
    // Unless it is strict, the decoder paints what a cut file lacks grey.
    let options =
        DecoderOptions::default().set_strict_mode(true).set_max_width(MAX_SIDE).set_max_height(MAX_SIDE);
    let mut header = JpegDecoder::new_with_options(ZCursor::new(file), options);
    header.decode_headers().map_err(failed)?;
    let info = header.info().ok_or_else(|| undecodable("JPEG", "it has no frame"))?;

    // The decoder may hold two bytes for each sample of the whole image, however small the output.
    let (width, height, limit) = (info.width, info.height, tensor_size_limit());
    let working = 2 * u64::from(width) * u64::from(height) * u64::from(info.components);
    if working > limit {
        return Err(invalid!(
            "a JPEG image of {width} by {height} needs {working} bytes, over the tensor size limit of {limit} (--max-tensor-size raises it)"
        ));
    }
    let color = match (channels, info.components) {
        (Some(1), _) | (None, 1) => ColorSpace::Luma,
        (Some(3) | None, _) => ColorSpace::RGB,
        (Some(other), _) => return Err(invalid!("a JPEG image cannot have {other} channels")),
    };
    let options = options.jpeg_set_out_colorspace(color).jpeg_set_scale(scale);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().map_err(failed)?;
    let (width, height) =
        decoder.output_dimensions().ok_or_else(|| undecodable("JPEG", "it has no frame"))?;
    let shape = Shape::from([height, width, color.num_components()]);
    let mut samples = filled(&shape, 0_u8)?;
    decoder.decode_into(&mut samples).map_err(failed)?;
    Tensor::new(shape, samples)
}
