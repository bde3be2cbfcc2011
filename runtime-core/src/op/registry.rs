//! Ops by name.

use foldhash::HashMap;

use super::OpDef;
use crate::{Error, ErrorKind, Result};

/// A set of ops with distinct names.
#[derive(Clone, Debug)]
pub struct OpRegistry {
    ops: Vec<&'static OpDef>,
    by_name: HashMap<&'static str, usize>,
}

impl OpRegistry {
    /// The ops of this crate.
    pub fn builtin() -> Self {
        let ops = crate::ops::FAMILIES.concat();
        let by_name = ops.iter().enumerate().map(|(index, op)| (op.name(), index)).collect();
        Self { ops, by_name }
    }

    /// Adds an op. A name that is taken is [`ErrorKind::AlreadyExists`].
    pub fn register(&mut self, op: &'static OpDef) -> Result<()> {
        if self.by_name.contains_key(op.name()) {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("there already is an op `{}`", op.name()),
            ));
        }
        self.by_name.insert(op.name(), self.ops.len());
        self.ops.push(op);
        Ok(())
    }

    /// The op called `name`, or [`ErrorKind::NotFound`].
    pub fn get(&self, name: &str) -> Result<&'static OpDef> {
        self.find(name).map(|(_, op)| op)
    }

    /// The ops, in the order of their registration.
    pub fn iter(&self) -> impl Iterator<Item = &'static OpDef> {
        self.ops.iter().copied()
    }

    /// An op and its position in [`iter`](Self::iter).
    pub(crate) fn find(&self, name: &str) -> Result<(usize, &'static OpDef)> {
        let found = self.by_name.get(name).map(|&index| (index, self.ops[index]));
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no op `{name}`")))
    }
}
