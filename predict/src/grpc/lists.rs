//! Measures a request's repeated fields before it is decoded.
//!
//! An empty item takes two bytes on the wire and up to a hundred in memory, so a message's length is no bound.

use bytes::Bytes;
use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::messages::{ExamplesRequest, InferenceTask, ModelRequest, MultiInferenceRequest, PredictRequest};

/// A request. A repeated field that is added to its message must be added here too.
pub(crate) trait Lists {
    /// For each repeated field, the tags that lead to it and the size of a decoded item.
    const LISTS: &[(&[u32], usize)];

    /// The bytes that the items take when decoded, beside what they copy from the message.
    fn size_of_lists(message: &[u8]) -> Result<usize, DecodeError> {
        Self::LISTS.iter().try_fold(0_usize, |sum, &(path, size)| {
            Ok(sum.saturating_add(count(message, path)?.saturating_mul(size)))
        })
    }
}

const EXAMPLES: (&[u32], usize) = (&[2, 1, 1], size_of::<Bytes>());
const EXAMPLES_WITH_CONTEXT: (&[u32], usize) = (&[2, 2, 1], size_of::<Bytes>());

impl Lists for PredictRequest {
    const LISTS: &[(&[u32], usize)] = &[(&[2], size_of::<(String, Vec<u8>)>()), (&[3], size_of::<String>())];
}

impl Lists for ExamplesRequest {
    const LISTS: &[(&[u32], usize)] = &[EXAMPLES, EXAMPLES_WITH_CONTEXT];
}

impl Lists for MultiInferenceRequest {
    const LISTS: &[(&[u32], usize)] = &[(&[1], size_of::<InferenceTask>()), EXAMPLES, EXAMPLES_WITH_CONTEXT];
}

impl Lists for ModelRequest {
    const LISTS: &[(&[u32], usize)] = &[(&[2], size_of::<String>())];
}

/// How many fields `path` leads to. A message on the way may come in several parts, which decoding merges.
fn count(mut message: &[u8], path: &[u32]) -> Result<usize, DecodeError> {
    let Some((&wanted, inner)) = path.split_first() else { return Ok(1) };
    let mut found = 0;
    while !message.is_empty() {
        let ((tag, wire_type), start) = (decode_key(&mut message)?, message);
        skip_field(wire_type, tag, &mut message, DecodeContext::default())?;
        if tag == wanted && wire_type == WireType::LengthDelimited {
            let mut field = &start[..start.len() - message.len()];
            decode_varint(&mut field)?;
            found += count(field, inner)?;
        }
    }
    Ok(found)
}
