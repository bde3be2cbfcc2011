//! Declarations of an op's inputs and outputs.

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
    may_be_empty: bool,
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
    const fn new(name: &'static str, kind: ArgType) -> Self {
        Self { name, kind, may_be_empty: false }
    }

    /// See [`ArgType::Fixed`].
    pub const fn fixed(name: &'static str, dtype: DType) -> Self {
        Self::new(name, ArgType::Fixed(dtype))
    }

    /// See [`ArgType::Typed`].
    pub const fn typed(name: &'static str, attr: &'static str) -> Self {
        Self::new(name, ArgType::Typed(attr))
    }

    /// See [`ArgType::List`].
    pub const fn list(name: &'static str, attr: &'static str) -> Self {
        Self::new(name, ArgType::List(attr))
    }

    /// See [`ArgType::Repeated`].
    pub const fn repeated(name: &'static str, count: &'static str, dtype: DType) -> Self {
        Self::new(name, ArgType::Repeated(count, dtype))
    }

    /// See [`ArgType::Several`].
    pub const fn several(name: &'static str, count: &'static str, attr: &'static str) -> Self {
        Self::new(name, ArgType::Several(count, attr))
    }

    /// Lets a [`several`](Self::several) be no tensors at all. Their type must then be given or have a default.
    #[must_use]
    pub const fn or_none(self) -> Self {
        Self { may_be_empty: true, ..self }
    }

    /// The number of tensors, if `attrs` settle it.
    pub(crate) fn count(&self, attrs: &Attrs) -> Option<usize> {
        match self.kind {
            ArgType::Fixed(_) | ArgType::Typed(_) => Some(1),
            ArgType::List(attr) => attrs.dtypes(attr).ok().map(<[_]>::len),
            ArgType::Repeated(attr, _) | ArgType::Several(attr, _) => attrs.int(attr).ok()?.try_into().ok(),
        }
    }

    /// The length of a list that `attrs` leave open: what the `later` inputs leave of `left` tensors, in equal
    /// shares with those of them that have the same length.
    pub(super) fn share(&self, mut left: usize, later: &[Self], attrs: &Attrs) -> Option<usize> {
        let mut lists = 1;
        for other in later {
            match other.count(attrs) {
                Some(count) => left = left.checked_sub(count)?,
                None if other.length_attr() == self.length_attr() => lists += 1,
                None => return None,
            }
        }
        Some(left / lists)
    }

    fn length_attr(&self) -> Option<&'static str> {
        match self.kind {
            ArgType::Fixed(_) | ArgType::Typed(_) => None,
            ArgType::List(attr) | ArgType::Repeated(attr, _) | ArgType::Several(attr, _) => Some(attr),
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
            ArgType::Several(..) if given.is_empty() && !self.may_be_empty => {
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
