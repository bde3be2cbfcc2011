//! Says which features to parse, and how to lay each out.

use std::sync::Arc;

use super::request::AttrNames;
use crate::error::invalid;
use crate::example::Section;
use crate::op::Attrs;
use crate::{Bytes, DType, Handle, PartialShape, Result, Shape, Tensor};

/// The features to parse. Each is `F32`, `I64` or `String`; features that are not named are skipped.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Schema {
    pub(super) sparse: Vec<Key>,
    pub(super) dense: Vec<(Key, Dense)>,
    pub(super) ragged: Vec<Key>,
}

#[derive(Clone, Debug)]
pub(super) struct Key {
    pub(super) name: Arc<str>,
    dtype: DType,
}

#[derive(Clone, Debug)]
pub(super) enum Dense {
    Required(Shape),
    Defaulted(Tensor),
    Padded(Shape),
}

impl Schema {
    /// No features.
    pub fn new() -> Self {
        Self::default()
    }

    /// A dense feature that every record holds in this shape: `tf.io.FixedLenFeature`.
    pub fn fixed(self, name: &str, dtype: DType, shape: impl Into<Shape>) -> Self {
        self.with_dense(name, dtype, Dense::Required(shape.into()))
    }

    /// A dense feature of the type and shape of `default`, which stands in where a record lacks it.
    pub fn fixed_or(self, name: &str, default: Tensor) -> Self {
        self.with_dense(name, default.dtype(), Dense::Defaulted(default))
    }

    /// Any number of items of this shape, padded with zeros to the batch's longest:
    /// `tf.io.FixedLenSequenceFeature` with `allow_missing`.
    pub fn padded(self, name: &str, dtype: DType, item: impl Into<Shape>) -> Self {
        self.with_dense(name, dtype, Dense::Padded(item.into()))
    }

    /// Any number of values, each with its index: `tf.io.VarLenFeature`.
    pub fn sparse(mut self, name: &str, dtype: DType) -> Self {
        self.sparse.push(Key { name: name.into(), dtype });
        self
    }

    /// Any number of values, with the bounds of each row: `tf.io.RaggedFeature`.
    pub fn ragged(mut self, name: &str, dtype: DType) -> Self {
        self.ragged.push(Key { name: name.into(), dtype });
        self
    }

    fn with_dense(mut self, name: &str, dtype: DType, dense: Dense) -> Self {
        self.dense.push((Key { name: name.into(), dtype }, dense));
        self
    }

    /// Maps the sparse, the dense and the ragged keys.
    fn map_keys<T>(&self, map: impl Fn(&Key) -> T) -> [Vec<T>; 3] {
        let dense = self.dense.iter().map(|(key, _)| map(key)).collect();
        [self.sparse.iter().map(&map).collect(), dense, self.ragged.iter().map(&map).collect()]
    }

    pub(super) fn keys(&self) -> [Handle; 3] {
        self.map_keys(|key| Bytes::copy_from_slice(key.name.as_bytes()))
            .map(|keys| Tensor::vector(keys).into())
    }

    pub(super) fn defaults(&self) -> Result<Vec<Handle>> {
        let default = |(key, dense): &(Key, Dense)| match dense {
            Dense::Required(_) => Tensor::zeros(key.dtype, [0]),
            Dense::Defaulted(default) => Ok(default.clone()),
            Dense::Padded(_) => Tensor::zeros(key.dtype, []),
        };
        self.dense.iter().map(|feature| default(feature).map(Handle::from)).collect()
    }

    /// Whether each dense feature list may be missing.
    pub(super) fn optional_lists(&self) -> Result<Handle> {
        let optional = |(key, dense): &(Key, Dense)| match dense {
            Dense::Required(_) => Ok(false),
            Dense::Defaulted(_) => Err(invalid!("feature list {:?} cannot have a default", key.name)),
            Dense::Padded(_) => Ok(true),
        };
        Ok(Tensor::vector(self.dense.iter().map(optional).collect::<Result<Vec<_>>>()?).into())
    }

    /// Adds the attributes that ask for these features.
    pub(super) fn describe(&self, names: &AttrNames, attrs: Attrs) -> Attrs {
        let shape = |(_, dense): &(Key, Dense)| match (dense, names.section) {
            (Dense::Padded(item), Section::Features) => PartialShape::new([None]).concat(&item.into()),
            (Dense::Required(shape) | Dense::Padded(shape), _) => shape.into(),
            (Dense::Defaulted(default), _) => default.shape().into(),
        };
        let [sparse, dense, ragged] = self.map_keys(|key| key.dtype);
        let attrs = match names.ragged_types {
            Some([values, splits]) => attrs.with(splits, vec![DType::I64; ragged.len()]).with(values, ragged),
            None => attrs,
        };
        attrs
            .with(names.sparse_count, sparse.len() as i64)
            .with(names.sparse_types, sparse)
            .with(names.dense_types, dense)
            .with(names.dense_shapes, self.dense.iter().map(shape).collect::<Vec<_>>())
    }
}
