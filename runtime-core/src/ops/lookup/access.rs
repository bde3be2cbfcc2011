//! Filling, changing and reading a table.

use super::resources::table;
use super::{HANDLE, HANDLE_V1, KEY_TYPES, VALUE_TYPES, no_outputs, scalar_shape};
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs};
use crate::{DType, PartialShape, Result, Tensor};

const KEYS: Arg = Arg::typed("keys", "Tin");
const VALUES: Arg = Arg::typed("values", "Tout");
const DEFAULT: Arg = Arg::typed("default_value", "Tout");
const TYPES: &[AttrDef] = &[AttrDef::dtype("Tin", KEY_TYPES), AttrDef::dtype("Tout", VALUE_TYPES)];

pub(super) static FIND: OpDef = find("LookupTableFind").with_inputs(&[HANDLE_V1, KEYS, DEFAULT]);
pub(super) static FIND_V2: OpDef = find("LookupTableFindV2").with_inputs(&[HANDLE, KEYS, DEFAULT]);

/// Only the table knows the shape of a key and of a value.
const fn find(name: &'static str) -> OpDef {
    OpDef::new(
        name,
        |_, _| Ok(vec![PartialShape::unknown()]),
        |attrs, inputs| Ok([table(attrs, inputs[0])?.find(inputs[1], inputs[2])?].into()),
    )
    .with_outputs(&[VALUES])
    .with_attrs(TYPES)
    .stateful()
}

pub(super) static INSERT: OpDef = insert("LookupTableInsert").with_inputs(&[HANDLE_V1, KEYS, VALUES]);
pub(super) static INSERT_V2: OpDef = insert("LookupTableInsertV2").with_inputs(&[HANDLE, KEYS, VALUES]);

const fn insert(name: &'static str) -> OpDef {
    OpDef::new(name, no_outputs, |attrs, inputs| {
        table(attrs, inputs[0])?.insert(inputs[1], inputs[2]).map(|()| Outputs::new())
    })
    .with_attrs(TYPES)
    .stateful()
}

pub(super) static REMOVE_V2: OpDef = OpDef::new("LookupTableRemoveV2", no_outputs, |attrs, inputs| {
    table(attrs, inputs[0])?.remove(inputs[1]).map(|()| Outputs::new())
})
.with_inputs(&[HANDLE, KEYS])
.with_attrs(&[AttrDef::dtype("Tin", KEY_TYPES)])
.stateful();

pub(super) static IMPORT: OpDef = import("LookupTableImport").with_inputs(&[HANDLE_V1, KEYS, VALUES]);
pub(super) static IMPORT_V2: OpDef = import("LookupTableImportV2").with_inputs(&[HANDLE, KEYS, VALUES]);

const fn import(name: &'static str) -> OpDef {
    OpDef::new(name, no_outputs, replace_entries).with_attrs(TYPES).stateful()
}

pub(super) static INITIALIZE: OpDef = initialize("InitializeTable").with_inputs(&[
    HANDLE_V1,
    Arg::typed("keys", "Tkey"),
    Arg::typed("values", "Tval"),
]);
pub(super) static INITIALIZE_V2: OpDef = initialize("InitializeTableV2").with_inputs(&[
    HANDLE,
    Arg::typed("keys", "Tkey"),
    Arg::typed("values", "Tval"),
]);

const fn initialize(name: &'static str) -> OpDef {
    import(name)
        .with_attrs(const { &[AttrDef::dtype("Tkey", KEY_TYPES), AttrDef::dtype("Tval", VALUE_TYPES)] })
}

fn replace_entries(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    table(attrs, inputs[0])?.import(inputs[1], inputs[2]).map(|()| Outputs::new())
}

pub(super) static SIZE: OpDef = size("LookupTableSize").with_inputs(&[HANDLE_V1]);
pub(super) static SIZE_V2: OpDef = size("LookupTableSizeV2").with_inputs(&[HANDLE]);

const fn size(name: &'static str) -> OpDef {
    OpDef::new(name, scalar_shape, |attrs, inputs| {
        Ok([Tensor::scalar(table(attrs, inputs[0])?.len() as i64)].into())
    })
    .with_outputs(const { &[Arg::fixed("size", DType::I64)] })
    .stateful()
}

pub(super) static EXPORT: OpDef = export("LookupTableExport").with_inputs(&[HANDLE_V1]);
pub(super) static EXPORT_V2: OpDef = export("LookupTableExportV2").with_inputs(&[HANDLE]);

const fn export(name: &'static str) -> OpDef {
    OpDef::new(
        name,
        |_, _| Ok(vec![PartialShape::unknown(); 2]),
        |attrs, inputs| {
            let (keys, values) = (attrs.dtype("Tkeys")?, attrs.dtype("Tvalues")?);
            Ok(table(attrs, inputs[0])?.export(keys, values)?.into_iter().collect())
        },
    )
    .with_outputs(const { &[Arg::typed("keys", "Tkeys"), Arg::typed("values", "Tvalues")] })
    .with_attrs(const { &[AttrDef::dtype("Tkeys", KEY_TYPES), AttrDef::dtype("Tvalues", VALUE_TYPES)] })
    .stateful()
}
