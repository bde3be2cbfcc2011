//! Complex numbers and Fourier transforms.

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[];
