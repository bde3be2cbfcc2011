//! Ops that print, and the clock that such messages show.

mod format;
mod print;
mod summary;

use std::time::SystemTime;

use crate::op::{Arg, OpDef};
use crate::{DType, PartialShape, Tensor};

pub(super) static OPS: &[&OpDef] = &[&format::STRING_FORMAT, &print::PRINT, &print::PRINT_V2, &TIMESTAMP];

static TIMESTAMP: OpDef = OpDef::new(
    "Timestamp",
    |_, _| Ok(vec![PartialShape::scalar()]),
    |_, _| Ok([Tensor::scalar(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64())].into()),
)
.with_outputs(&[Arg::fixed("ts", DType::F64)])
.stateful();
