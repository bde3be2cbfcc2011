//! `Add` on strings, which is what `+` makes of them in Python.

use super::elementwise::{COSTLY, zip, zip_run};
use crate::error::invalid;
use crate::op::Outputs;
use crate::{Bytes, Result, Tensor, tensor_size_limit};

pub(super) fn concatenate(inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    // Broadcasting can multiply the text, so it is measured first.
    let lengths =
        zip::<Bytes, u64>(inputs, COSTLY, |out, x, y| zip_run(out, x, y, |x, y| (x.len() + y.len()) as u64))?;
    let total = lengths.as_slice::<u64>()?.iter().fold(0, |total: u64, &length| total.saturating_add(length));
    let limit = tensor_size_limit();
    if total > limit {
        return Err(invalid!("the strings need {total} bytes, over the tensor size limit of {limit}"));
    }
    let joined = zip::<Bytes, Bytes>(inputs, COSTLY, |out, x, y| {
        zip_run(out, x, y, |x, y| [&x[..], y].concat().into())
    });
    Ok([joined?].into())
}
