//! The attribute values of one use of an op.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::error::invalid;
use crate::{DType, PartialShape, Resource, Result, Tensor};

/// No op declares this attribute, so no file or caller can set it.
pub(super) const NODE_STATE: &str = "_node_state";

/// Named attribute values. A few types, bools and small integers need no allocation, and clones share the rest.
#[derive(Clone, Default)]
pub struct Attrs(SmallVec<[Entry; 4]>);

/// Values are large and every node holds four entries, so an entry only points to its value.
#[derive(Clone)]
enum Entry {
    Common(&'static str, &'static AttrValue),
    Other(Arc<(Cow<'static, str>, AttrValue)>),
}

impl Entry {
    fn new(name: Cow<'static, str>, value: AttrValue) -> Self {
        match (name, common_cell(&value)) {
            (Cow::Borrowed(name), Some(cell)) => Self::Common(name, cell.get_or_init(|| value)),
            (name, _) => Self::Other(Arc::new((name, value))),
        }
    }

    fn parts(&self) -> (&str, &AttrValue) {
        match self {
            Self::Common(name, value) => (name, value),
            Self::Other(pair) => (&pair.0, &pair.1),
        }
    }
}

/// Where the process keeps its one copy of `value`, if that is among the few that most ops use.
fn common_cell(value: &AttrValue) -> Option<&'static OnceLock<AttrValue>> {
    static BOOLS: [OnceLock<AttrValue>; 2] = [const { OnceLock::new() }; 2];
    static INTS: [OnceLock<AttrValue>; 32] = [const { OnceLock::new() }; 32];
    static TYPES: [OnceLock<AttrValue>; 32] = [const { OnceLock::new() }; 32];
    match *value {
        AttrValue::Bool(value) => BOOLS.get(usize::from(value)),
        // From -1, which is the last axis.
        AttrValue::Int(value) => INTS.get(usize::try_from(value.checked_add(1)?).ok()?),
        AttrValue::Type(dtype) => TYPES.get(dtype as usize),
        _ => None,
    }
}

impl PartialEq for Attrs {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Attrs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Attrs {
    /// No values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a value, replacing any of that name.
    #[must_use]
    pub fn with(mut self, name: impl Into<Cow<'static, str>>, value: impl Into<AttrValue>) -> Self {
        let name = name.into();
        self.0.retain(|entry| entry.parts().0 != name);
        self.0.push(Entry::new(name, value.into()));
        self
    }

    /// The value called `name`.
    pub fn get(&self, name: &str) -> Option<&AttrValue> {
        self.iter().find_map(|(other, value)| (other == name).then_some(value))
    }

    /// All names and values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &AttrValue)> {
        self.0.iter().map(Entry::parts)
    }

    /// What [`OpDef::for_node`](super::OpDef::for_node) added. An eager op has none.
    pub(crate) fn node_state<T: Any>(&self) -> Option<&T> {
        self.tensor(NODE_STATE).ok()?.as_slice::<Resource>().ok()?.first()?.get().ok()
    }

    /// The caller has checked that `name` is not set.
    pub(super) fn push(&mut self, name: &'static str, value: AttrValue) {
        self.0.push(Entry::new(name.into(), value));
    }
}

macro_rules! attr_values {
    ($($variant:ident($owned:ty) $what:literal, $getter:ident($value:ident) -> $borrowed:ty = $borrow:expr;)*) => {
        /// The value of one attribute.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum AttrValue {
            $(#[doc = concat!("Holds ", $what, ".")] $variant($owned),)*
        }

        $(impl From<$owned> for AttrValue {
            fn from(value: $owned) -> Self {
                Self::$variant(value)
            }
        })*

        impl Attrs {$(
            #[doc = concat!("The value called `name`, which must be ", $what, ".")]
            pub fn $getter(&self, name: &str) -> Result<$borrowed> {
                match self.get(name) {
                    Some(AttrValue::$variant($value)) => Ok($borrow),
                    Some(other) => Err(invalid!("attribute `{name}` must be {}, not {other:?}", $what)),
                    None => Err(invalid!("attribute `{name}` is missing")),
                }
            }
        )*}
    };
}

attr_values! {
    Bool(bool) "a bool", bool(value) -> bool = *value;
    Int(i64) "an integer", int(value) -> i64 = *value;
    Float(f32) "a float", float(value) -> f32 = *value;
    Type(DType) "a type", dtype(value) -> DType = *value;
    Types(Vec<DType>) "a list of types", dtypes(value) -> &[DType] = value;
    Shapes(Vec<PartialShape>) "a list of shapes", shapes(value) -> &[PartialShape] = value;
    Shape(PartialShape) "a shape", shape(value) -> &PartialShape = value;
    String(Cow<'static, str>) "a string", string(value) -> &str = value;
    Strings(Vec<String>) "a list of strings", strings(value) -> &[String] = value;
    Ints(Vec<i64>) "a list of integers", ints(value) -> &[i64] = value;
    Floats(Vec<f32>) "a list of floats", floats(value) -> &[f32] = value;
    Tensor(Box<Tensor>) "a tensor", tensor(value) -> &Tensor = value;
    Func(FuncName) "a function", func(value) -> &str = &value.0;
    Funcs(Vec<FuncName>) "a list of functions", funcs(value) -> &[FuncName] = value;
}

/// The name of a function in a graph's library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FuncName(pub(crate) String);

impl FuncName {
    /// Refers to the function `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// The name itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&'static str> for AttrValue {
    fn from(value: &'static str) -> Self {
        Self::String(value.into())
    }
}

impl From<String> for AttrValue {
    fn from(value: String) -> Self {
        Self::String(value.into())
    }
}

impl<const N: usize> From<[i64; N]> for AttrValue {
    fn from(values: [i64; N]) -> Self {
        Self::Ints(values.into())
    }
}

impl From<Tensor> for AttrValue {
    fn from(value: Tensor) -> Self {
        Self::Tensor(Box::new(value))
    }
}
