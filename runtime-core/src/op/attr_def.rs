//! Declarations of an op's attributes.

use super::{AttrValue, Attrs};
use crate::error::invalid;
use crate::{DType, Result};

/// One attribute of an op.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AttrDef {
    /// TensorFlow's name for it.
    pub name: &'static str,
    /// The values that it admits.
    pub kind: AttrKind,
    default: Option<fn() -> AttrValue>,
}

/// The values that an attribute admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttrKind {
    /// A bool.
    Bool,
    /// An integer.
    Int,
    /// A float.
    Float,
    /// One of these types.
    Type(&'static [DType]),
    /// A list drawn from these types.
    Types(&'static [DType]),
    /// A list of partial shapes.
    Shapes,
    /// A partial shape.
    Shape,
    /// Any string.
    String,
    /// One of these strings.
    Choice(&'static [&'static str]),
    /// A list of strings.
    Strings,
    /// A list of integers.
    Ints,
    /// A list of floats.
    Floats,
    /// A tensor.
    Tensor,
    /// A function.
    Func,
    /// A list of functions.
    Funcs,
}

impl AttrDef {
    /// An attribute with no default.
    pub const fn new(name: &'static str, kind: AttrKind) -> Self {
        Self { name, kind, default: None }
    }

    /// One of these types.
    pub const fn dtype(name: &'static str, allowed: &'static [DType]) -> Self {
        Self::new(name, AttrKind::Type(allowed))
    }

    /// The type of indices: `int32` by default, or `int64`.
    pub const fn index(name: &'static str) -> Self {
        Self::dtype(name, DType::INDICES).or(|| DType::I32.into())
    }

    /// A bool that is false by default.
    pub const fn flag(name: &'static str) -> Self {
        Self::new(name, AttrKind::Bool).or(|| false.into())
    }

    /// An integer.
    pub const fn int(name: &'static str) -> Self {
        Self::new(name, AttrKind::Int)
    }

    /// A list of integers.
    pub const fn ints(name: &'static str) -> Self {
        Self::new(name, AttrKind::Ints)
    }

    /// A float.
    pub const fn float(name: &'static str) -> Self {
        Self::new(name, AttrKind::Float)
    }

    /// One of these strings.
    pub const fn choice(name: &'static str, allowed: &'static [&'static str]) -> Self {
        Self::new(name, AttrKind::Choice(allowed))
    }

    /// Sets the default.
    #[must_use]
    pub const fn or(mut self, default: fn() -> AttrValue) -> Self {
        self.default = Some(default);
        self
    }

    /// The value that it takes when it is left out.
    pub fn default_value(&self) -> Option<AttrValue> {
        self.default.map(|default| default())
    }

    /// The type or choice in `value` that this attribute does not admit.
    pub(crate) fn refused<'a>(&self, value: &'a AttrValue) -> Option<&'a str> {
        match (self.kind, value) {
            (AttrKind::Type(allowed), AttrValue::Type(dtype)) => {
                (!allowed.contains(dtype)).then(|| dtype.name())
            }
            (AttrKind::Types(allowed), AttrValue::Types(dtypes)) => {
                dtypes.iter().find(|dtype| !allowed.contains(dtype)).map(|dtype| dtype.name())
            }
            (AttrKind::Choice(allowed), AttrValue::String(choice)) => {
                (!allowed.contains(&choice.as_ref())).then_some(choice)
            }
            _ => None,
        }
    }

    /// Fills in the default if need be, and checks the value.
    pub(super) fn bind(&self, attrs: &mut Attrs) -> Result<()> {
        let name = self.name;
        if let (None, Some(default)) = (attrs.get(name), self.default) {
            attrs.push(name, default());
        }
        let check = |dtype: &DType, allowed: &[DType]| {
            if allowed.contains(dtype) {
                return Ok(());
            }
            let allowed: Vec<_> = allowed.iter().map(|dtype| dtype.name()).collect();
            Err(invalid!("`{name}` cannot be {dtype}; it must be one of {}", allowed.join(", ")))
        };
        match self.kind {
            AttrKind::Bool => attrs.bool(name).map(drop),
            AttrKind::Int => attrs.int(name).map(drop),
            AttrKind::Float => attrs.float(name).map(drop),
            AttrKind::Type(allowed) => check(&attrs.dtype(name)?, allowed),
            AttrKind::Types(allowed) => {
                attrs.dtypes(name)?.iter().try_for_each(|dtype| check(dtype, allowed))
            }
            AttrKind::Shapes => attrs.shapes(name).map(drop),
            AttrKind::Shape => attrs.shape(name).map(drop),
            AttrKind::String => attrs.string(name).map(drop),
            AttrKind::Choice(allowed) => match attrs.string(name)? {
                choice if allowed.contains(&choice) => Ok(()),
                other => {
                    Err(invalid!("`{name}` cannot be {other:?}; it must be one of {}", allowed.join(", ")))
                }
            },
            AttrKind::Strings => attrs.strings(name).map(drop),
            AttrKind::Ints => attrs.ints(name).map(drop),
            AttrKind::Floats => attrs.floats(name).map(drop),
            AttrKind::Tensor => attrs.tensor(name).map(drop),
            AttrKind::Func => attrs.func(name).map(drop),
            AttrKind::Funcs => attrs.funcs(name).map(drop),
        }
    }
}
