//! Systems on which only the stack size can be chosen.

use super::{Body, Join};
use crate::{Error, ErrorKind, Result};

pub(super) fn start_guarded(_name: &str, _stack: Option<usize>, _guard: usize, _body: Body) -> Result<Join> {
    Err(Error::new(ErrorKind::Unsupported, "a guard size can be set only on Linux"))
}

pub(super) fn bind_to_node(_node: usize) -> Result<()> {
    Err(Error::new(ErrorKind::Unsupported, "a NUMA node can be set only on Linux"))
}
