//! How a node's outputs divide into named lists, which is how functions refer to them.

use super::Node;
use crate::op::{Attrs, OpDef, OpRegistry};
use crate::proto::ListValue;

/// For an op that we lack, the lists that a function refers to. Export leaves this attribute out.
pub(super) const GUESSED: &str = "_output_lists";

/// The name and length of each list.
#[derive(Clone, Default)]
pub(super) struct Layout(Vec<(String, usize)>);

impl Layout {
    /// What the op's signature says, or else what was guessed when the node was read.
    pub(super) fn of(node: &Node, ops: &OpRegistry) -> Option<Self> {
        Self::declared(ops.get(&node.op).ok(), &node.attrs).or_else(|| {
            let list = node.opaque_list(GUESSED)?;
            let names = list.strings.iter().map(|name| String::from_utf8_lossy(name).into_owned());
            Some(Self(names.zip(list.ints.iter().map(|&length| length as usize)).collect()))
        })
    }

    pub(super) fn declared(op: Option<&OpDef>, attrs: &Attrs) -> Option<Self> {
        let op = op?;
        let length = |arg: &crate::op::Arg| arg.count(attrs).or_else(|| arg.count(&with_defaults(op, attrs)));
        op.outputs()
            .iter()
            .map(|arg| Some((arg.name.to_owned(), length(arg)?)))
            .collect::<Option<_>>()
            .map(Self)
    }

    /// How many outputs there are in all.
    pub(super) fn outputs(&self) -> usize {
        self.0.iter().fold(0, |sum, (_, length)| sum.saturating_add(*length))
    }

    /// Makes room for this member of a list.
    pub(super) fn include(&mut self, list: &str, index: usize) {
        match self.0.iter_mut().find(|(name, _)| name == list) {
            Some((_, length)) => *length = (*length).max(index + 1),
            None => self.0.push((list.to_owned(), index + 1)),
        }
    }

    /// The position among all outputs of this member of a list.
    pub(super) fn position(&self, list: &str, index: usize) -> Option<usize> {
        let found = self.0.iter().position(|(name, length)| name == list && index < *length)?;
        self.0[..found].iter().try_fold(index, |sum, (_, length)| sum.checked_add(*length))
    }

    /// The inverse of [`position`](Self::position).
    pub(super) fn member(&self, mut position: usize) -> Option<(&str, usize)> {
        for (name, length) in &self.0 {
            match position.checked_sub(*length) {
                Some(rest) => position = rest,
                None => return Some((name, position)),
            }
        }
        None
    }

    pub(super) fn to_list(&self) -> ListValue {
        let mut list = ListValue::default();
        (list.strings, list.ints) =
            self.0.iter().map(|(name, length)| (name.as_bytes().to_vec(), *length as i64)).unzip();
        list
    }
}

pub(super) fn with_defaults(op: &OpDef, attrs: &Attrs) -> Attrs {
    let missing = op.attrs().iter().filter(|def| attrs.get(def.name).is_none());
    let defaults = missing.filter_map(|def| Some((def.name, def.default_value()?)));
    defaults.fold(attrs.clone(), |attrs, (name, value)| attrs.with(name, value))
}
