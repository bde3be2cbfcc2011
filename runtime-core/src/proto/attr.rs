//! The values of attributes.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::types::foreign_name;
use super::{TensorProto, TensorShape, decode_dtype, encode_dtype};
use crate::op::{self, AttrKind, FuncName};
use crate::{Error, ErrorKind, Result};

/// An entry of a map of attributes. The value stays encoded, so that export can repeat what it cannot read.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Attr {
    #[prost(string, tag = "1")]
    pub(crate) key: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) value: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AttrValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5, 6, 7, 8, 10")]
    value: Option<Value>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Value {
    #[prost(message, tag = "1")]
    List(ListValue),
    #[prost(bytes = "vec", tag = "2")]
    String(Vec<u8>),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(float, tag = "4")]
    Float(f32),
    #[prost(bool, tag = "5")]
    Bool(bool),
    #[prost(int32, tag = "6")]
    Type(i32),
    #[prost(message, tag = "7")]
    Shape(TensorShape),
    #[prost(message, tag = "8")]
    Tensor(TensorProto),
    #[prost(message, tag = "10")]
    Func(NameAttrList),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ListValue {
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub(crate) strings: Vec<Vec<u8>>,
    #[prost(int64, repeated, tag = "3")]
    pub(crate) ints: Vec<i64>,
    #[prost(float, repeated, tag = "4")]
    floats: Vec<f32>,
    #[prost(bool, repeated, tag = "5")]
    bools: Vec<bool>,
    #[prost(int32, repeated, tag = "6")]
    types: Vec<i32>,
    #[prost(message, repeated, tag = "7")]
    pub(crate) shapes: Vec<TensorShape>,
    #[prost(message, repeated, tag = "8")]
    tensors: Vec<TensorProto>,
    #[prost(message, repeated, tag = "9")]
    funcs: Vec<NameAttrList>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct NameAttrList {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(btree_map = "string, message", tag = "2")]
    attr: BTreeMap<String, AttrValue>,
}

impl AttrValue {
    /// Any `DataType`, whether or not it is one of ours.
    pub(crate) fn of_type(code: i32) -> Self {
        Self { value: Some(Value::Type(code)) }
    }

    pub(crate) fn of_value(value: &op::AttrValue) -> Result<Self> {
        use op::AttrValue as Ours;
        let func = |name: &FuncName| NameAttrList { name: name.0.clone(), attr: BTreeMap::new() };
        let mut list = ListValue::default();
        let single = |value| Ok(Self { value: Some(value) });
        match value {
            Ours::Bool(value) => return single(Value::Bool(*value)),
            Ours::Int(value) => return single(Value::Int(*value)),
            Ours::Float(value) => return single(Value::Float(*value)),
            Ours::Type(dtype) => return single(Value::Type(encode_dtype(*dtype)?)),
            Ours::Shape(shape) => return single(Value::Shape(shape.into())),
            Ours::String(text) => return single(Value::String(text.as_bytes().to_vec())),
            Ours::Tensor(tensor) => return single(Value::Tensor(TensorProto::from_tensor(tensor)?)),
            Ours::Func(name) => return single(Value::Func(func(name))),
            Ours::Types(dtypes) => list.types = each(dtypes, |&dtype| encode_dtype(dtype))?,
            Ours::Shapes(shapes) => list.shapes = shapes.iter().map(Into::into).collect(),
            Ours::Strings(texts) => list.strings = texts.iter().cloned().map(String::into_bytes).collect(),
            Ours::Ints(values) => list.ints.clone_from(values),
            Ours::Floats(values) => list.floats.clone_from(values),
            Ours::Funcs(names) => list.funcs = names.iter().map(func).collect(),
        }
        Ok(list.into())
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    /// Empty, unless this is a list.
    pub(crate) fn into_list(self) -> ListValue {
        if let Some(Value::List(list)) = self.value { list } else { ListValue::default() }
    }

    /// A few words for a value that [`into_value`](Self::into_value) refuses.
    pub(crate) fn describe_unsupported(&self) -> &'static str {
        let codes = match &self.value {
            Some(Value::Type(code)) => std::slice::from_ref(code),
            Some(Value::List(list)) if !list.types.is_empty() => &list.types,
            Some(Value::Tensor(_)) => return "a tensor of that type",
            Some(Value::String(_)) => return "bytes that are not UTF-8",
            Some(Value::List(list)) if !list.strings.is_empty() => return "bytes that are not UTF-8",
            _ => return "a value of another kind",
        };
        codes.iter().find_map(|&code| foreign_name(code)).unwrap_or("an unknown type")
    }

    /// `kind` says what an empty list is a list of. A sound value that has no counterpart here is
    /// [`ErrorKind::Unsupported`].
    pub(crate) fn into_value(self, kind: Option<AttrKind>) -> Result<op::AttrValue> {
        Ok(match self.value {
            Some(Value::List(list)) => list.into_value(kind)?,
            Some(Value::String(bytes)) => text(bytes)?.into(),
            Some(Value::Int(value)) => value.into(),
            Some(Value::Float(value)) => value.into(),
            Some(Value::Bool(value)) => value.into(),
            Some(Value::Type(code)) => decode_dtype(code)?.into(),
            Some(Value::Shape(shape)) => shape.to_partial()?.into(),
            Some(Value::Tensor(tensor)) => tensor.to_tensor()?.into(),
            Some(Value::Func(func)) => FuncName(func.name).into(),
            // Old writers left an empty list out.
            None => empty_list(kind).ok_or_else(|| unsupported("an attribute without a value"))?,
        })
    }
}

impl From<ListValue> for AttrValue {
    fn from(list: ListValue) -> Self {
        Self { value: Some(Value::List(list)) }
    }
}

impl ListValue {
    fn into_value(self, kind: Option<AttrKind>) -> Result<op::AttrValue> {
        Ok(if !self.ints.is_empty() {
            self.ints.into()
        } else if !self.floats.is_empty() {
            self.floats.into()
        } else if !self.strings.is_empty() {
            each(self.strings, text)?.into()
        } else if !self.types.is_empty() {
            each(self.types, decode_dtype)?.into()
        } else if !self.shapes.is_empty() {
            each(&self.shapes, TensorShape::to_partial)?.into()
        } else if !self.funcs.is_empty() {
            self.funcs.into_iter().map(|func| FuncName(func.name)).collect::<Vec<_>>().into()
        } else if self.bools.is_empty() && self.tensors.is_empty() {
            empty_list(kind).unwrap_or(op::AttrValue::Ints(Vec::new()))
        } else {
            return Err(unsupported("a list of bools or tensors"));
        })
    }
}

fn empty_list(kind: Option<AttrKind>) -> Option<op::AttrValue> {
    Some(match kind? {
        AttrKind::Ints => op::AttrValue::Ints(Vec::new()),
        AttrKind::Floats => op::AttrValue::Floats(Vec::new()),
        AttrKind::Strings => op::AttrValue::Strings(Vec::new()),
        AttrKind::Types(_) => op::AttrValue::Types(Vec::new()),
        AttrKind::Shapes => op::AttrValue::Shapes(Vec::new()),
        AttrKind::Funcs => op::AttrValue::Funcs(Vec::new()),
        _ => return None,
    })
}

fn each<T, U>(items: impl IntoIterator<Item = T>, convert: impl Fn(T) -> Result<U>) -> Result<Vec<U>> {
    items.into_iter().map(convert).collect()
}

fn text(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| unsupported("a string that is not UTF-8"))
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{what} is not supported"))
}
