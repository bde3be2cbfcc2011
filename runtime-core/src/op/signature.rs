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
    /// As many tensors as the first attribute says, all of the type in the second.
    Several(&'static str, &'static str),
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

    /// See [`ArgType::Several`].
    pub const fn several(name: &'static str, count: &'static str, attr: &'static str) -> Self {
        Self { name, kind: ArgType::Several(count, attr) }
    }

    /// The number of tensors, if `attrs` settle it.
    pub(crate) fn count(&self, attrs: &Attrs) -> Option<usize> {
        match self.kind {
            ArgType::Fixed(_) | ArgType::Typed(_) => Some(1),
            ArgType::List(attr) => attrs.dtypes(attr).ok().map(<[_]>::len),
            ArgType::Repeated(attr, _) | ArgType::Several(attr, _) => attrs.int(attr).ok()?.try_into().ok(),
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
        let count = AttrValue::Int(given.len() as i64);
        match self.kind {
            ArgType::Fixed(_) => Ok(()),
            ArgType::Typed(attr) => self.imply(attr, given[0].into(), attrs),
            ArgType::List(attr) => self.imply(attr, given.to_vec().into(), attrs),
            ArgType::Repeated(attr, _) => self.imply(attr, count, attrs),
            ArgType::Several(..) if given.is_empty() => {
                Err(invalid!("input `{name}` needs at least one tensor"))
            }
            ArgType::Several(number, attr) => {
                given.iter().try_for_each(|&dtype| self.imply(attr, dtype.into(), attrs))?;
                self.imply(number, count, attrs)
            }
        }
    }

    fn imply(&self, attr: &'static str, implied: AttrValue, attrs: &mut Attrs) -> Result<()> {
        let name = self.name;
        match attrs.get(attr) {
            None => attrs.push(attr, implied),
            Some(set) if *set == implied => {}
            Some(&AttrValue::Type(set)) if let AttrValue::Type(given) = implied => {
                return Err(invalid!("input `{name}` is {given}, but `{attr}` is {set}"));
            }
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
