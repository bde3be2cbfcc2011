//! NumPy's `.npy` files.
//!
//! ```
//! use tensorweir_runtime_core::{Tensor, npy};
//!
//! let (tensor, mut file) = (Tensor::new([2, 2], vec![1_f32, 2.0, 3.0, 4.0])?, Vec::new());
//! npy::write(&mut file, &tensor)?;
//! assert_eq!(npy::read(file.as_slice())?, tensor);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```

use std::io::{Read, Write};

use crate::error::invalid;
use crate::ops::permuted;
use crate::tensor::{allocate, filled};
use crate::{Bytes, tensor_size_limit};
use crate::{DType, Result, Shape, Tensor};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER: usize = 1 << 16;

/// NumPy's kind and size for each type of a fixed size that it has too.
const CODES: &[(DType, &str)] = &[
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::C64, "c8"),
    (DType::C128, "c16"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::Bool, "b1"),
];

/// Reads one array, and nothing after it: in either order, either byte order and any version of the format.
///
/// Byte strings and Unicode strings both become strings, the latter in UTF-8. Pickled objects,
/// records and dates are refused, as is a size over [`tensor_size_limit`].
pub fn read(mut reader: impl Read) -> Result<Tensor> {
    let header = Header::read(&mut reader)?;
    let stored: Shape = if header.fortran_order {
        header.shape.dims().iter().rev().copied().collect()
    } else {
        header.shape.clone()
    };
    let (count, limit) = (stored.elements()?, tensor_size_limit());
    let size = count.checked_mul(header.width).filter(|&size| size as u64 <= limit);
    let size = size.ok_or_else(|| {
        invalid!(
            "an array of shape {} is over the tensor size limit of {limit} (--max-tensor-size raises it)",
            header.shape
        )
    })?;
    let data = exactly(&mut reader, size, "data")?;
    let tensor = match header.item {
        Item::Primitive(dtype) => Tensor::from_bytes(dtype, stored, &data, header.little_endian)?,
        Item::Bytes | Item::Unicode => {
            let mut values = allocate::<Bytes>(&stored)?;
            for at in 0..count {
                values.push(header.string(&data[at * header.width..][..header.width])?);
            }
            Tensor::new(stored, values)?
        }
    };
    if header.fortran_order {
        permuted(&tensor, &(0..header.shape.rank()).rev().collect::<Vec<_>>())
    } else {
        Ok(tensor)
    }
}

/// Writes what `numpy.save` would. Strings are written as byte strings.
///
/// Before writing anything, it fails on what NumPy cannot hold: `bfloat16`, and strings that end in a zero byte.
pub fn write(mut writer: impl Write, tensor: &Tensor) -> Result<()> {
    let (descr, data) = match CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype()) {
        Some((_, code)) => {
            (format!("{}{code}", if code.ends_with('1') { '|' } else { '<' }), tensor.to_le_bytes()?)
        }
        None if tensor.dtype() == DType::String => padded(tensor.as_slice()?)?,
        None => return Err(invalid!("NumPy has no {}; cast it first", tensor.dtype())),
    };
    let dims: Vec<_> = tensor.shape().dims().iter().map(usize::to_string).collect();
    let (dims, comma) = (dims.join(", "), if dims.len() == 1 { "," } else { "" });
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({dims}{comma}), }}");
    // The data starts at a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let width = (before + header.len() + 1).next_multiple_of(64) - before - 1;
    let length =
        u16::try_from(width + 1).map_err(|_| invalid!("rank {} is too high", tensor.shape().rank()))?;
    writer.write_all(
        &[MAGIC, &[1, 0], &length.to_le_bytes(), format!("{header:width$}\n").as_bytes()].concat(),
    )?;
    writer.write_all(&data)?;
    Ok(writer.flush()?)
}

/// The type and bytes of strings that are filled out with zeros to the length of the longest.
fn padded(strings: &[Bytes]) -> Result<(String, Vec<u8>)> {
    if let Some(at) = strings.iter().position(|string| string.ends_with(&[0])) {
        return Err(invalid!("string {at} ends in a zero byte, which NumPy would drop"));
    }
    let width = strings.iter().map(Bytes::len).fold(1, usize::max);
    let mut data = filled(&[strings.len(), width].into(), 0)?;
    for (cell, string) in data.chunks_exact_mut(width).zip(strings) {
        cell[..string.len()].copy_from_slice(string);
    }
    Ok((format!("|S{width}"), data))
}

/// The buffer grows with what arrives, so a false claim costs no memory.
fn exactly(reader: &mut dyn Read, size: usize, what: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match reader.take(size as u64).read_to_end(&mut bytes)? {
        got if got < size => Err(invalid!("the .npy file is cut: its {what} has {got} of {size} bytes")),
        _ => Ok(bytes),
    }
}

enum Item {
    Primitive(DType),
    Bytes,
    Unicode,
}

struct Header {
    item: Item,
    /// The bytes of one element.
    width: usize,
    little_endian: bool,
    fortran_order: bool,
    shape: Shape,
}

impl Header {
    fn read(reader: &mut dyn Read) -> Result<Self> {
        let signature = exactly(reader, MAGIC.len() + 2, "signature")?;
        let length_size = match signature.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => return Err(invalid!(".npy version {major}.{minor} is not supported")),
            _ => {
                let hint =
                    crate::lookalike::recognize(&signature).map(|other| format!("; it looks like {other}"));
                return Err(invalid!("this is not an .npy file{}", hint.unwrap_or_default()));
            }
        };
        let length = exactly(reader, length_size, "header length")?;
        let length = length.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
        if length > MAX_HEADER {
            return Err(invalid!("the .npy header claims {length} bytes, over the limit of {MAX_HEADER}"));
        }
        let text = exactly(reader, length, "header")?;
        Self::parse(&String::from_utf8_lossy(&text).replace(char::is_whitespace, "").replace('"', "'"))
    }

    /// `text` is a Python dictionary, without spaces and with single quotes.
    fn parse(text: &str) -> Result<Self> {
        let bad = |key: &str| invalid!("the .npy header has no valid `{key}`");
        let after = |key| text.split_once(&format!("'{key}':")).map(|(_, rest)| rest).ok_or_else(|| bad(key));
        let between = |key, open: char, close: char| {
            let inside = after(key)?.strip_prefix(open).and_then(|rest| rest.split_once(close));
            inside.map(|(inside, _)| inside).ok_or_else(|| bad(key))
        };
        if after("descr")?.starts_with('[') {
            return Err(invalid!("NumPy's record types are not supported"));
        }
        let descr = between("descr", '\'', '\'')?;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let (item, width) =
            item(code).ok_or_else(|| invalid!("NumPy's type {descr:.32?} is not supported"))?;
        let little_endian =
            descr.starts_with('<') || !descr.starts_with('>') && cfg!(target_endian = "little");
        let fortran_order = match after("fortran_order")?.split([',', '}']).next() {
            Some("True") => true,
            Some("False") => false,
            _ => return Err(bad("fortran_order")),
        };
        // Python 2 marked long integers with an L.
        let dims = between("shape", '(', ')')?
            .split_terminator(',')
            .map(|dim| dim.trim_end_matches('L').parse::<usize>());
        let shape = dims.collect::<Result<_, _>>().map_err(|_| bad("shape"))?;
        Ok(Self { item, width, little_endian, fortran_order, shape })
    }

    /// One string, without the zeros that fill it out.
    fn string(&self, cell: &[u8]) -> Result<Bytes> {
        let mut bytes = if let Item::Unicode = self.item {
            let decode = if self.little_endian { u32::from_le_bytes } else { u32::from_be_bytes };
            let letter =
                |code| char::from_u32(code).ok_or_else(|| invalid!("{code:#x} is not a Unicode character"));
            cell.as_chunks()
                .0
                .iter()
                .map(|&word| letter(decode(word)))
                .collect::<Result<String>>()?
                .into_bytes()
        } else {
            cell.to_vec()
        };
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Ok(bytes.into())
    }
}

/// What a code such as `f4` or `U12` names, and its size in bytes.
fn item(code: &str) -> Option<(Item, usize)> {
    let (kind, size) = code.split_at_checked(1)?;
    let size: usize = size.parse().ok()?;
    match kind {
        "S" => Some((Item::Bytes, size)),
        "U" => Some((Item::Unicode, size.checked_mul(4)?)),
        _ => CODES.iter().find(|(_, known)| *known == code).map(|&(dtype, _)| (Item::Primitive(dtype), size)),
    }
}
