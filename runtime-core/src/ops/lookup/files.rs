//! The ops that read a model's [`Assets`](super::Assets). No other op opens a file.

use super::resources::{assets, table};
use super::table::Kind;
use super::vocabulary::{Field, Vocabulary};
use super::{HANDLE, HANDLE_V1, no_outputs, scalar_shape};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs};
use crate::{Bytes, DType, Result, Tensor};

const FILENAME: Arg = Arg::fixed("filename", DType::String);

pub(super) static READ_FILE: OpDef = OpDef::new("ReadFile", scalar_shape, |attrs, inputs| {
    Ok([Tensor::scalar(assets(attrs)?.read(&inputs[0].to_scalar::<Bytes>()?)?)].into())
})
.with_inputs(&[FILENAME])
.with_outputs(&[Arg::fixed("contents", DType::String)])
.stateful();

pub(super) static FROM_TEXT_FILE: OpDef =
    from_text_file("InitializeTableFromTextFile").with_inputs(&[HANDLE_V1, FILENAME]);
pub(super) static FROM_TEXT_FILE_V2: OpDef =
    from_text_file("InitializeTableFromTextFileV2").with_inputs(&[HANDLE, FILENAME]);

const fn from_text_file(name: &'static str) -> OpDef {
    const ATTRS: &[AttrDef] = &[
        AttrDef::int("key_index"),
        AttrDef::int("value_index"),
        AttrDef::int("vocab_size").or(|| (-1_i64).into()),
        AttrDef::new("delimiter", AttrKind::String).or(|| "\t".into()),
        AttrDef::int("offset").or(|| 0_i64.into()),
    ];
    OpDef::new(name, no_outputs, initialize).with_attrs(ATTRS).stateful()
}

fn initialize(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (table, path) = (table(attrs, inputs[0])?, inputs[1].to_scalar::<Bytes>()?);
    let layout = table.layout();
    if layout.kind != Kind::Static {
        return Err(invalid!("only a static table can be filled from a file"));
    }
    // The tables of one file share a name, and each brings its initializer.
    if table.is_initialized() {
        return Ok(Outputs::new());
    }
    let &[delimiter] = attrs.string("delimiter")?.as_bytes() else {
        return Err(invalid!("`delimiter` must be one character"));
    };
    let size = usize::try_from(attrs.int("vocab_size")?).ok();
    let keys = Field::new(attrs.int("key_index")?, layout.key_dtype)?;
    let values = Field::new(attrs.int("value_index")?, layout.value_dtype)?;
    let text = assets(attrs)?.read(&path)?;
    let vocabulary = Vocabulary { text, size, delimiter, offset: attrs.int("offset")? };
    let filled = vocabulary.read([keys, values]).and_then(|[keys, values]| table.import(&keys, &values));
    filled.map(|()| Outputs::new()).map_err(|error| error.context(String::from_utf8_lossy(&path)))
}
