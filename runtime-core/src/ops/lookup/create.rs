//! The ops that make a table, or find the one that the session has of that name.

use std::sync::Arc;

use super::entries::encode_keys;
use super::resources::{self, TableName};
use super::table::{Kind, Layout, Table};
use super::{HANDLE, HANDLE_V1, KEY_TYPES, VALUE_TYPES, scalar_shape};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, KernelFn, OpDef, Outputs};
use crate::{Bytes, PartialShape, Resource, Result, Shape, Tensor};

/// Each op has a run of these: anonymous ones start after the names, and only dense ones reach the end.
const ATTRS: &[AttrDef] = &[
    AttrDef::new("container", AttrKind::String).or(|| "".into()),
    AttrDef::new("shared_name", AttrKind::String).or(|| "".into()),
    AttrDef::flag("use_node_name_sharing"),
    AttrDef::dtype("key_dtype", KEY_TYPES),
    AttrDef::dtype("value_dtype", VALUE_TYPES),
    AttrDef::new("value_shape", AttrKind::Shape).or(|| PartialShape::scalar().into()),
    AttrDef::int("initial_num_buckets").or(|| 131_072_i64.into()),
    AttrDef::float("max_load_factor").or(|| 0.8_f32.into()),
];
const SCALAR_ATTRS: &[AttrDef] = ATTRS.split_at(5).0;
const TENSOR_ATTRS: &[AttrDef] = ATTRS.split_at(6).0;
const NAME_ATTRS: usize = 3;

const EMPTY_KEY: Arg = Arg::typed("empty_key", "key_dtype");
const RESERVED_KEYS: &[Arg] = &[EMPTY_KEY, Arg::typed("deleted_key", "key_dtype")];

pub(super) static STATIC: OpDef = v1("HashTable", SCALAR_ATTRS, |attrs, _| by_name(attrs, fixed(attrs)?));
pub(super) static STATIC_V2: OpDef = v2("HashTableV2", SCALAR_ATTRS, static_v2);
pub(super) static ANONYMOUS_STATIC: OpDef = anonymous("AnonymousHashTable", SCALAR_ATTRS, static_v2);

pub(super) static MUTABLE: OpDef = v1("MutableHashTable", SCALAR_ATTRS, mutable_v1);
pub(super) static MUTABLE_V2: OpDef = v2("MutableHashTableV2", SCALAR_ATTRS, mutable_v2);
pub(super) static ANONYMOUS_MUTABLE: OpDef = anonymous("AnonymousMutableHashTable", SCALAR_ATTRS, mutable_v2);

pub(super) static OF_TENSORS: OpDef = v1("MutableHashTableOfTensors", TENSOR_ATTRS, mutable_v1);
pub(super) static OF_TENSORS_V2: OpDef = v2("MutableHashTableOfTensorsV2", TENSOR_ATTRS, mutable_v2);
pub(super) static ANONYMOUS_OF_TENSORS: OpDef =
    anonymous("AnonymousMutableHashTableOfTensors", TENSOR_ATTRS, mutable_v2);

pub(super) static DENSE: OpDef = v1("MutableDenseHashTable", ATTRS, mutable_v1).with_inputs(&[EMPTY_KEY]);
pub(super) static DENSE_V2: OpDef =
    v2("MutableDenseHashTableV2", ATTRS, mutable_v2).with_inputs(RESERVED_KEYS);
pub(super) static ANONYMOUS_DENSE: OpDef =
    anonymous("AnonymousMutableDenseHashTable", ATTRS, mutable_v2).with_inputs(RESERVED_KEYS);

/// Whether the op gives a table that outlasts the run.
pub(crate) fn makes_named_table(op: &str) -> bool {
    let named = [&STATIC, &STATIC_V2, &MUTABLE, &MUTABLE_V2, &OF_TENSORS, &OF_TENSORS_V2, &DENSE, &DENSE_V2];
    named.iter().any(|named| named.name() == op)
}

const fn v1(name: &'static str, attrs: &'static [AttrDef], kernel: KernelFn) -> OpDef {
    let op = OpDef::new(name, |_, _| Ok(vec![PartialShape::new([Some(2)])]), kernel);
    op.with_outputs(&[HANDLE_V1]).with_attrs(attrs).stateful()
}

const fn v2(name: &'static str, attrs: &'static [AttrDef], kernel: KernelFn) -> OpDef {
    OpDef::new(name, scalar_shape, kernel).with_outputs(&[HANDLE]).with_attrs(attrs).stateful()
}

const fn anonymous(name: &'static str, attrs: &'static [AttrDef], kernel: KernelFn) -> OpDef {
    v2(name, attrs.split_at(NAME_ATTRS).1, kernel)
}

fn static_v2(attrs: &Attrs, _: &[&Tensor]) -> Result<Outputs<Tensor>> {
    by_resource(attrs, fixed(attrs)?)
}

fn mutable_v1(attrs: &Attrs, reserved: &[&Tensor]) -> Result<Outputs<Tensor>> {
    by_name(attrs, mutable(attrs, reserved)?)
}

fn mutable_v2(attrs: &Attrs, reserved: &[&Tensor]) -> Result<Outputs<Tensor>> {
    by_resource(attrs, mutable(attrs, reserved)?)
}

fn fixed(attrs: &Attrs) -> Result<Table> {
    table(attrs, Kind::Static, Shape::default())
}

/// A table with `reserved` keys is dense.
fn mutable(attrs: &Attrs, reserved: &[&Tensor]) -> Result<Table> {
    let Some(empty) = reserved.first() else { return table(attrs, Kind::Mutable, Shape::default()) };
    if empty.is_empty()
        || reserved[1..].iter().any(|deleted| deleted.shape() != empty.shape() || deleted == empty)
    {
        return Err(invalid!("`empty_key` and `deleted_key` must be different keys of one shape"));
    }
    let keys = reserved.iter().map(|key| encode_keys(key, key.len())).collect::<Result<Vec<_>>>()?;
    table(attrs, Kind::Dense { reserved: keys.concat() }, empty.shape().clone())
}

fn table(attrs: &Attrs, kind: Kind, key_shape: Shape) -> Result<Table> {
    let value_shape = match attrs.shape("value_shape") {
        Ok(shape) => shape.to_shape().ok_or_else(|| invalid!("`value_shape` must be known, not {shape}"))?,
        Err(_) => Shape::default(),
    };
    let (key_dtype, value_dtype) = (attrs.dtype("key_dtype")?, attrs.dtype("value_dtype")?);
    Table::new(Layout { kind, key_dtype, key_shape, value_dtype, value_shape })
}

fn name(attrs: &Attrs) -> TableName {
    let text = |attr| Bytes::copy_from_slice(attrs.string(attr).unwrap_or_default().as_bytes());
    [text("container"), text("shared_name")]
}

fn by_name(attrs: &Attrs, fresh: Table) -> Result<Outputs<Tensor>> {
    let name = name(attrs);
    resources::share(attrs, &name, fresh)?;
    Ok([Tensor::vector(name)].into())
}

fn by_resource(attrs: &Attrs, fresh: Table) -> Result<Outputs<Tensor>> {
    let name = name(attrs);
    let table = if name[1].is_empty() { Arc::new(fresh) } else { resources::share(attrs, &name, fresh)? };
    Ok([Tensor::scalar(Resource::new(table))].into())
}
