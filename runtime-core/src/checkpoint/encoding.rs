//! A tensor's bytes in a shard.
//!
//! Numbers are raw and little-endian. Strings are their lengths as varints, a checksum of the lengths, and
//! then their bytes.

use std::io::Write;

use crc_fast::{CrcAlgorithm, Digest};
use prost::encoding::{decode_varint, encode_varint};

use crate::error::{corrupt, invalid};
use crate::tensor::allocate;
use crate::{Bytes, DType, Result, Shape, Tensor};

/// How many numbers are converted at once, so that writing a tensor never doubles its memory.
const CHUNK: usize = 1 << 18;

/// A masked CRC-32C, taken piece by piece.
pub(super) struct Checksum(Digest);

impl Checksum {
    pub(super) fn new() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc32Iscsi))
    }

    pub(super) fn of(bytes: &[u8]) -> u32 {
        Self::new().add(bytes).value()
    }

    pub(super) fn add(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.update(bytes);
        self
    }

    /// A string's length counts as a fixed-width number, though it is stored as a varint.
    fn add_length(&mut self, length: u64) {
        match u32::try_from(length) {
            Ok(short) => self.add(&short.to_le_bytes()),
            Err(_) => self.add(&length.to_le_bytes()),
        };
    }

    fn value(&self) -> u32 {
        crate::tfrecord::mask(self.0.finalize() as u32)
    }

    pub(super) fn verify(&self, expected: u32) -> Result<()> {
        if self.value() == expected { Ok(()) } else { Err(corrupt!("the checksum is wrong")) }
    }
}

/// Takes a varint off the front of `bytes`.
pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64> {
    decode_varint(bytes).map_err(|_| corrupt!("a number is cut short or too long"))
}

/// Takes `length` bytes off the front of `bytes`.
pub(super) fn take<'a>(bytes: &mut &'a [u8], length: u64) -> Result<&'a [u8]> {
    let left = bytes.len();
    let taken = usize::try_from(length).ok().and_then(|length| bytes.split_off(..length));
    taken.ok_or_else(|| corrupt!("{length} bytes are claimed where {left} are left"))
}

/// Returns the checksum of what it wrote.
pub(super) fn write(tensor: &Tensor, out: &mut impl Write) -> Result<u32> {
    let mut checksum = Checksum::new();
    if tensor.dtype() == DType::String {
        let (strings, mut head) = (tensor.as_slice::<Bytes>()?, Vec::new());
        for string in strings {
            encode_varint(string.len() as u64, &mut head);
            checksum.add_length(string.len() as u64);
        }
        out.write_all(&head)?;
        let of_lengths = checksum.value().to_le_bytes();
        for bytes in [&of_lengths[..]].into_iter().chain(strings.iter().map(|string| &string[..])) {
            checksum.add(bytes);
            out.write_all(bytes)?;
        }
    } else {
        let flat = tensor.reshape([tensor.len()])?;
        for start in (0..flat.len()).step_by(CHUNK) {
            let bytes = flat.slice(start..flat.len().min(start + CHUNK))?.to_le_bytes()?;
            checksum.add(&bytes);
            out.write_all(&bytes)?;
        }
    }
    Ok(checksum.value())
}

/// Fails unless a tensor of this type and shape can take `size` bytes.
pub(super) fn check_size(dtype: DType, shape: &Shape, size: u64) -> Result<()> {
    let count = shape.elements().map_err(|error| corrupt!("{error}"))? as u64;
    let fits = match dtype.size() {
        Some(each) => count.checked_mul(each as u64) == Some(size),
        None if dtype == DType::String => count < size,
        None => return Err(invalid!("a checkpoint cannot hold a {dtype}")),
    };
    if fits { Ok(()) } else { Err(corrupt!("{dtype} {shape} cannot take {size} bytes")) }
}

/// The size of `bytes` has passed [`check_size`].
pub(super) fn read_strings(shape: Shape, bytes: &Bytes, expected: u32) -> Result<Tensor> {
    let (count, mut rest, mut checksum) = (shape.elements()?, &bytes[..], Checksum::new());
    for _ in 0..count {
        checksum.add_length(varint(&mut rest)?);
    }
    checksum.add(rest).verify(expected)?;
    // The checksum of the lengths alone, which the one just verified covers.
    take(&mut rest, 4)?;
    let (mut lengths, mut strings) = (&bytes[..], allocate::<Bytes>(&shape)?);
    for _ in 0..count {
        strings.push(bytes.slice_ref(take(&mut rest, varint(&mut lengths)?)?));
    }
    Tensor::new(shape, strings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_that_its_bytes_cannot_hold_is_refused() {
        for (dtype, shape, size) in [
            (DType::F32, Shape::from([3]), 11),
            (DType::F64, Shape::from([usize::MAX / 8 + 1]), 0),
            (DType::U8, Shape::from([usize::MAX, 2]), 1),
            (DType::String, Shape::from([1 << 30]), 100),
        ] {
            assert_eq!(check_size(dtype, &shape, size).unwrap_err().kind(), crate::ErrorKind::Corrupt);
        }
    }
}
