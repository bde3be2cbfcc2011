//! Fills a tensor as its bytes arrive, so that they are never held twice.

use crate::tensor::{Primitive, allocate, dispatch};
use crate::{Bytes, DType, Result, Shape, Tensor};

/// Numbers or bools from their little-endian bytes, which may be cut anywhere and must fill `shape` exactly.
pub(crate) fn read_numbers(
    dtype: DType,
    shape: Shape,
    pieces: &mut dyn Iterator<Item = Result<Bytes>>,
) -> Result<Tensor> {
    if let Some(part) = dtype.part() {
        return read_numbers(part, shape.concat(&[2]), pieces)?.to_complex();
    }
    dispatch!(primitive dtype, T => {
        let mut values = allocate::<T>(&shape)?;
        // The first bytes of a number that the next piece goes on with.
        let mut begun = Vec::new();
        for piece in pieces {
            append(&piece?, &mut begun, &mut values);
        }
        Tensor::new(shape, values)
    })
}

fn append<T: Primitive>(mut piece: &[u8], begun: &mut Vec<u8>, values: &mut Vec<T>) {
    let size = size_of::<T>();
    if !begun.is_empty() {
        let (ending, rest) = piece.split_at(piece.len().min(size - begun.len()));
        begun.extend_from_slice(ending);
        if begun.len() < size {
            return;
        }
        T::decode(begun, true, values);
        begun.clear();
        piece = rest;
    }
    let (whole, rest) = piece.split_at(piece.len() - piece.len() % size);
    T::decode(whole, true, values);
    begun.extend_from_slice(rest);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_does_not_matter_where_the_bytes_are_cut() {
        let bytes = Vec::from_iter(0..48_u8);
        for dtype in [DType::Bool, DType::F16, DType::F32, DType::I64, DType::C128] {
            let shape = Shape::from([bytes.len() / dtype.size().unwrap()]);
            let expected = Tensor::from_le_bytes(dtype, shape.clone(), &bytes).unwrap();
            for length in 1..=bytes.len() {
                let mut pieces = bytes.chunks(length).map(|piece| Ok(Bytes::copy_from_slice(piece)));
                assert_eq!(read_numbers(dtype, shape.clone(), &mut pieces).unwrap(), expected);
            }
        }
    }
}
