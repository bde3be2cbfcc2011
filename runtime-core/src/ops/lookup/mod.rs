//! Lookup tables, and the files of a model from which they are filled.
//!
//! The `V2` ops refer to a [`Table`](table::Table) by a resource. The older ones refer to it by two strings,
//! the container and the name under which the session's [`Resources`] keep it.

mod access;
mod assets;
mod create;
mod entries;
mod files;
mod resources;
mod table;
mod vocabulary;

pub(crate) use assets::Assets;
pub(crate) use create::makes_named_table;
pub(crate) use resources::Resources;

use crate::op::{Arg, Attrs, OpDef, Spec};
use crate::{DType, PartialShape, Result};

pub(super) static OPS: &[&OpDef] = &[
    &access::EXPORT,
    &access::EXPORT_V2,
    &access::FIND,
    &access::FIND_V2,
    &access::IMPORT,
    &access::IMPORT_V2,
    &access::INITIALIZE,
    &access::INITIALIZE_V2,
    &access::INSERT,
    &access::INSERT_V2,
    &access::REMOVE_V2,
    &access::SIZE,
    &access::SIZE_V2,
    &create::ANONYMOUS_DENSE,
    &create::ANONYMOUS_MUTABLE,
    &create::ANONYMOUS_OF_TENSORS,
    &create::ANONYMOUS_STATIC,
    &create::DENSE,
    &create::DENSE_V2,
    &create::MUTABLE,
    &create::MUTABLE_V2,
    &create::OF_TENSORS,
    &create::OF_TENSORS_V2,
    &create::STATIC,
    &create::STATIC_V2,
    &files::FROM_TEXT_FILE,
    &files::FROM_TEXT_FILE_V2,
    &files::READ_FILE,
];

const HANDLE_V1: Arg = Arg::fixed("table_handle", DType::String);
const HANDLE: Arg = Arg::fixed("table_handle", DType::Resource);
const KEY_TYPES: &[DType] = &[DType::I32, DType::I64, DType::String];
const VALUE_TYPES: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64, DType::Bool, DType::String];

fn no_outputs(_: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(Vec::new())
}

fn scalar_shape(_: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::scalar()])
}
