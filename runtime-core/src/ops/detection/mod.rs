//! Ops of object detectors.

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[];
