//! Declarations of an op's inputs, outputs and attributes.

use super::{AttrValue, Attrs};
use crate::error::invalid;
use crate::{DType, Result};

/// One input or output of an op, which may be a list of tensors.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arg {
    /// TensorFlow's name for it.
    pub name: &'static str,
    /// How many tensors it is, and of what types.
    pub kind: ArgType,
}

/// How many tensors an [`Arg`] is, and of what types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgType {
    /// One tensor of this type.
    Fixed(DType),
    /// One tensor of the type in this attribute.
    Typed(&'static str),
    /// One tensor for each type in this attribute.
    List(&'static str),
    /// As many tensors as this attribute says, all of this type.
    Repeated(&'static str, DType),
}

impl Arg {
    /// See [`ArgType::Fixed`].
    pub const fn fixed(name: &'static str, dtype: DType) -> Self {
        Self { name, kind: ArgType::Fixed(dtype) }
    }

    /// See [`ArgType::Typed`].
    pub const fn typed(name: &'static str, attr: &'static str) -> Self {
        Self { name, kind: ArgType::Typed(attr) }
    }

    /// See [`ArgType::List`].
    pub const fn list(name: &'static str, attr: &'static str) -> Self {
        Self { name, kind: ArgType::List(attr) }
    }

    /// See [`ArgType::Repeated`].
    pub const fn repeated(name: &'static str, count: &'static str, dtype: DType) -> Self {
        Self { name, kind: ArgType::Repeated(count, dtype) }
    }

    /// The number of tensors, if `attrs` settle it.
    pub(super) fn count(&self, attrs: &Attrs) -> Option<usize> {
        match self.kind {
            ArgType::Fixed(_) | ArgType::Typed(_) => Some(1),
            ArgType::List(attr) => attrs.dtypes(attr).ok().map(<[_]>::len),
            ArgType::Repeated(attr, _) => attrs.int(attr).ok()?.try_into().ok(),
        }
    }

    /// Checks the types of the tensors given for this input, and sets the attribute that they imply.
    pub(super) fn bind(&self, given: &[DType], attrs: &mut Attrs) -> Result<()> {
        let name = self.name;
        if let ArgType::Fixed(dtype) | ArgType::Repeated(_, dtype) = self.kind
            && let Some(other) = given.iter().find(|&&other| other != dtype)
        {
            return Err(invalid!("input `{name}` must be {dtype}, not {other}"));
        }
        let (attr, implied) = match self.kind {
            ArgType::Fixed(_) => return Ok(()),
            ArgType::Typed(attr) => (attr, AttrValue::Type(given[0])),
            ArgType::List(attr) => (attr, AttrValue::Types(given.to_vec())),
            ArgType::Repeated(attr, _) => (attr, AttrValue::Int(given.len() as i64)),
        };
        match attrs.get(attr) {
            None => attrs.push(attr, implied),
            Some(set) if *set == implied => {}
            Some(set) => {
                return Err(invalid!("`{attr}` is {set:?}, but input `{name}` makes it {implied:?}"));
            }
        }
        Ok(())
    }
}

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
}

impl AttrDef {
    /// An attribute with no default.
    pub const fn new(name: &'static str, kind: AttrKind) -> Self {
        Self { name, kind, default: None }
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
        }
    }
}
