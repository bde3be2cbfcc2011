//! One table, with the rules of TensorFlow's three kinds.

use std::fmt;

use parking_lot::RwLock;

use super::entries::{Entries, Key, encode_keys};
use crate::error::invalid;
use crate::{DType, Error, ErrorKind, Result, Shape, Tensor};

#[derive(PartialEq)]
pub(super) enum Kind {
    /// Filled once, and unusable until then.
    Static,
    Mutable,
    /// Mutable too. TensorFlow marks its empty and deleted buckets with these keys, and saves every bucket.
    Dense {
        reserved: Vec<Key>,
    },
}

/// What a table holds. Only a dense one has keys that are not scalars.
#[derive(PartialEq)]
pub(super) struct Layout {
    pub(super) kind: Kind,
    pub(super) key_dtype: DType,
    pub(super) key_shape: Shape,
    pub(super) value_dtype: DType,
    pub(super) value_shape: Shape,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} to {} {}", self.key_dtype, self.key_shape, self.value_dtype, self.value_shape)
    }
}

pub(super) struct Table {
    layout: Layout,
    key_width: usize,
    value_width: usize,
    /// `None` until a static table is filled.
    entries: RwLock<Option<Entries>>,
}

impl Table {
    pub(super) fn new(layout: Layout) -> Result<Self> {
        let (key_width, value_width) = (layout.key_shape.elements()?, layout.value_shape.elements()?);
        if key_width == 0 || layout.key_shape.rank() > 1 || layout.value_shape.rank() > 1 {
            return Err(invalid!("a table cannot map {layout}: keys and values are scalars or vectors"));
        }
        let mut table = Self { layout, key_width, value_width, entries: RwLock::new(None) };
        if table.layout.kind != Kind::Static {
            table.entries = RwLock::new(Some(table.no_entries()));
        }
        Ok(table)
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(super) fn len(&self) -> usize {
        self.entries.read().as_ref().map_or(0, Entries::len)
    }

    pub(super) fn is_initialized(&self) -> bool {
        self.entries.read().is_some()
    }

    pub(super) fn find(&self, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        self.check_types(keys.dtype(), default.dtype())?;
        let (shape, single) = (self.values_shape(keys)?, &self.layout.value_shape);
        if default.shape() != single && *default.shape() != shape {
            return Err(invalid!("the default must have shape {single} or {shape}, not {}", default.shape()));
        }
        // Given a default for each key, TensorFlow's static table uses the first for all.
        let default = match self.layout.kind {
            Kind::Static if default.len() > 1 => default.reshape([default.len()])?.slice(0..1)?,
            _ => default.clone(),
        };
        let keys = self.usable_keys(keys)?;
        self.entries.read().as_ref().ok_or_else(uninitialized)?.find(&keys, &default, shape)
    }

    pub(super) fn insert(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        self.check_pairs(keys, values)?;
        let encoded = self.usable_keys(keys)?;
        self.change(|entries| {
            let mut keyed = encoded.into_iter().enumerate();
            keyed.try_for_each(|(index, key)| entries.insert(key, index, keys, values).map(drop))
        })
    }

    pub(super) fn remove(&self, keys: &Tensor) -> Result<()> {
        self.check_types(keys.dtype(), self.layout.value_dtype)?;
        self.values_shape(keys)?;
        let keys = self.usable_keys(keys)?;
        self.change(|entries| {
            keys.iter().for_each(|key| entries.remove(key));
            Ok(())
        })
    }

    /// Replaces all entries, or fills a static table. After an error the table is as it was.
    pub(super) fn import(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let (encoded, is_static) = (self.imported_keys(keys, values)?, self.layout.kind == Kind::Static);
        let mut fresh = self.no_entries();
        for (index, key) in encoded.into_iter().enumerate().filter(|(_, key)| !self.is_reserved(key)) {
            if fresh.insert(key, index, keys, values)? && is_static {
                return Err(invalid!("entry {} repeats an earlier key with another value", index + 1));
            }
        }
        match &mut *self.entries.write() {
            // Tables of one name are one table, and each brings its initializer. TensorFlow too compares sizes.
            Some(old) if is_static && old.len() == fresh.len() => {}
            Some(_) if is_static => {
                let message = "the table was already initialized with other entries";
                return Err(Error::new(ErrorKind::FailedPrecondition, message));
            }
            entries => *entries = Some(fresh),
        }
        Ok(())
    }

    /// All keys and values. Those of a dense table are matrices, without TensorFlow's unused buckets.
    pub(super) fn export(&self, key_dtype: DType, value_dtype: DType) -> Result<[Tensor; 2]> {
        self.check_types(key_dtype, value_dtype)?;
        let entries = self.entries.read();
        let entries = entries.as_ref().ok_or_else(uninitialized)?;
        let count = entries.len();
        match self.layout.kind {
            Kind::Dense { .. } => {
                entries.export([count, self.key_width].into(), [count, self.value_width].into())
            }
            _ => entries.export([count].into(), self.with_value_shape(&[count])),
        }
    }

    fn no_entries(&self) -> Entries {
        Entries::new((self.layout.key_dtype, self.key_width), (self.layout.value_dtype, self.value_width))
    }

    fn change(&self, change: impl FnOnce(&mut Entries) -> Result<()>) -> Result<()> {
        let mut entries = self.entries.write();
        let entries = entries.as_mut().filter(|_| self.layout.kind != Kind::Static);
        change(entries.ok_or_else(|| invalid!("a static table cannot be changed"))?)
    }

    fn is_reserved(&self, key: &Key) -> bool {
        matches!(&self.layout.kind, Kind::Dense { reserved } if reserved.contains(key))
    }

    fn usable_keys(&self, keys: &Tensor) -> Result<Vec<Key>> {
        let keys = encode_keys(keys, self.key_width)?;
        if keys.iter().any(|key| self.is_reserved(key)) {
            return Err(invalid!("the table's `empty_key` and `deleted_key` cannot be used as keys"));
        }
        Ok(keys)
    }

    fn imported_keys(&self, keys: &Tensor, values: &Tensor) -> Result<Vec<Key>> {
        let is_dense = matches!(self.layout.kind, Kind::Dense { .. });
        match (keys.shape().dims(), values.shape().dims()) {
            // Buckets are saved as matrices, even if keys or values are scalars.
            (&[count, key_width], dims)
                if is_dense && key_width == self.key_width && dims == [count, self.value_width] =>
            {
                self.check_types(keys.dtype(), values.dtype())?;
            }
            _ => self.check_pairs(keys, values)?,
        }
        encode_keys(keys, self.key_width)
    }

    fn check_pairs(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        self.check_types(keys.dtype(), values.dtype())?;
        match self.values_shape(keys)? {
            shape if shape == *values.shape() => Ok(()),
            shape => Err(invalid!("the values must have shape {shape}, not {}", values.shape())),
        }
    }

    fn check_types(&self, keys: DType, values: DType) -> Result<()> {
        if (keys, values) == (self.layout.key_dtype, self.layout.value_dtype) {
            return Ok(());
        }
        Err(invalid!("the table maps {}, not {keys} to {values}", self.layout))
    }

    /// The shape of one value for each of `keys`.
    fn values_shape(&self, keys: &Tensor) -> Result<Shape> {
        let key_shape = &self.layout.key_shape;
        let batch = keys.shape().dims().strip_suffix(key_shape.dims());
        let batch =
            batch.ok_or_else(|| invalid!("keys of shape {} do not end in {key_shape}", keys.shape()))?;
        Ok(self.with_value_shape(batch))
    }

    fn with_value_shape(&self, batch: &[usize]) -> Shape {
        batch.iter().chain(self.layout.value_shape.dims()).copied().collect()
    }
}

fn uninitialized() -> Error {
    Error::new(ErrorKind::FailedPrecondition, "the table has not been initialized")
}
