//! A map from keys to values, each of which is a row of a tensor.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::error::invalid;
use crate::tensor::allocate;
use crate::{Bytes, DType, Element, Result, Shape, Tensor, tensor_size_limit};

/// A key of any type as bytes. Integers and most words need no allocation.
pub(super) type Key = SmallVec<[u8; 16]>;

/// Each `width` elements of `keys` as one key. `width` is not zero.
pub(super) fn encode_keys(keys: &Tensor, width: usize) -> Result<Vec<Key>> {
    fn each<T>(elements: &[T], width: usize, append: impl Fn(&T, &mut Key)) -> Vec<Key> {
        let encode = |row: &[T]| {
            let mut key = Key::new();
            row.iter().for_each(|element| append(element, &mut key));
            key
        };
        elements.chunks_exact(width).map(encode).collect()
    }
    Ok(match keys.dtype() {
        DType::I32 => each(keys.as_slice::<i32>()?, width, |n, key| key.extend(n.to_le_bytes())),
        DType::I64 => each(keys.as_slice::<i64>()?, width, |n, key| key.extend(n.to_le_bytes())),
        _ => each(keys.as_slice::<Bytes>()?, width, |text, key| {
            // Without lengths, ["ab", "c"] would be ["a", "bc"].
            if width > 1 {
                key.extend(text.len().to_le_bytes());
            }
            key.extend_from_slice(text);
        }),
    })
}

pub(super) struct Entries {
    /// The row of each key in the two columns.
    rows: HashMap<Key, usize>,
    /// The rows of removed keys, which are used again.
    free: Vec<usize>,
    keys: Box<dyn Column>,
    values: Box<dyn Column>,
    /// About how much memory the keys and rows take.
    bytes: u64,
}

impl Entries {
    /// Takes the type of the keys and of the values, each with the number of elements in one.
    pub(super) fn new(keys: (DType, usize), values: (DType, usize)) -> Self {
        let (keys, values) = (column(keys.0, keys.1), column(values.0, values.1));
        Self { rows: HashMap::default(), free: Vec::new(), keys, values, bytes: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Sets `key`, which is row `index` of `keys`, to that row of `values`. Tells whether it had another value.
    pub(super) fn insert(&mut self, key: Key, index: usize, keys: &Tensor, values: &Tensor) -> Result<bool> {
        let (unused, bytes) = (self.rows.len() + self.free.len(), self.bytes + self.cost(&key));
        let slot = match self.rows.entry(key) {
            Entry::Occupied(known) => return self.values.set(*known.get(), values, index),
            Entry::Vacant(slot) => slot,
        };
        // Requests can insert, so a table must not grow without end.
        let limit = tensor_size_limit();
        if bytes > limit {
            return Err(invalid!(
                "the table would be over the tensor size limit of {limit} (--max-tensor-size raises it)"
            ));
        }
        let row = self.free.pop().unwrap_or(unused);
        self.keys.set(row, keys, index)?;
        self.values.set(row, values, index)?;
        slot.insert(row);
        self.bytes = bytes;
        Ok(false)
    }

    pub(super) fn remove(&mut self, key: &Key) {
        if let Some(row) = self.rows.remove(key) {
            self.free.push(row);
            self.bytes -= self.cost(key);
        }
    }

    /// The values of `keys`, in that shape. `defaults` has one row, or one for each key.
    pub(super) fn find(&self, keys: &[Key], defaults: &Tensor, shape: Shape) -> Result<Tensor> {
        let rows: Vec<_> = keys.iter().map(|key| self.rows.get(key).copied()).collect();
        self.values.gather(&rows, defaults, shape)
    }

    /// All keys and all values, in these shapes.
    pub(super) fn export(&self, keys: Shape, values: Shape) -> Result<[Tensor; 2]> {
        let mut rows: Vec<_> = self.rows.values().copied().map(Some).collect();
        // The map's own order differs from run to run.
        rows.sort_unstable();
        let all =
            |column: &dyn Column, shape| column.gather(&rows, &Tensor::zeros(column.dtype(), [0])?, shape);
        Ok([all(&*self.keys, keys)?, all(&*self.values, values)?])
    }

    fn cost(&self, key: &Key) -> u64 {
        (key.len() + self.values.row_bytes()) as u64
    }
}

/// Rows of equal width, of any element type.
trait Column: Send + Sync {
    fn dtype(&self) -> DType;
    fn row_bytes(&self) -> usize;
    /// Sets `row`, or appends it, from row `index` of `source`. Tells whether that changed a value.
    fn set(&mut self, row: usize, source: &Tensor, index: usize) -> Result<bool>;
    fn gather(&self, rows: &[Option<usize>], defaults: &Tensor, shape: Shape) -> Result<Tensor>;
}

fn column(dtype: DType, width: usize) -> Box<dyn Column> {
    fn of<T: Element>(width: usize, detach: fn(&T) -> T) -> Box<dyn Column> {
        Box::new(Rows { elements: Vec::new(), width, detach })
    }
    match dtype {
        DType::F32 => of(width, f32::clone),
        DType::F64 => of(width, f64::clone),
        DType::I32 => of(width, i32::clone),
        DType::I64 => of(width, i64::clone),
        DType::Bool => of(width, bool::clone),
        // A string may be a slice of a whole request, which the table must not keep alive.
        _ => of(width, |text: &Bytes| Bytes::copy_from_slice(text)),
    }
}

struct Rows<T> {
    elements: Vec<T>,
    width: usize,
    detach: fn(&T) -> T,
}

impl<T: Element> Column for Rows<T> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn row_bytes(&self) -> usize {
        self.width * size_of::<T>()
    }

    fn set(&mut self, row: usize, source: &Tensor, index: usize) -> Result<bool> {
        let (new, start) = (&source.as_slice::<T>()?[index * self.width..][..self.width], row * self.width);
        let Some(old) = self.elements.get_mut(start..start + self.width) else {
            self.elements.extend(new.iter().map(self.detach));
            return Ok(false);
        };
        let differs = old != new;
        old.iter_mut().zip(new).for_each(|(old, new)| *old = (self.detach)(new));
        Ok(differs)
    }

    fn gather(&self, rows: &[Option<usize>], defaults: &Tensor, shape: Shape) -> Result<Tensor> {
        let (mut out, defaults) = (allocate::<T>(&shape)?, defaults.as_slice::<T>()?);
        for (index, row) in rows.iter().enumerate() {
            let source = match row {
                Some(row) => &self.elements[row * self.width..],
                None if defaults.len() == self.width => defaults,
                None => &defaults[index * self.width..],
            };
            out.extend_from_slice(&source[..self.width]);
        }
        Tensor::new(shape, out)
    }
}
