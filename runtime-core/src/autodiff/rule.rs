//! Calls an op's gradient function, and checks what it returns.

use std::iter;
use std::sync::Arc;

use crate::error::invalid;
use crate::op::{Backward, OpDef};
use crate::{Context, DType, Error, ErrorKind, Handle, Result};

pub(crate) type CustomFn = dyn Fn(&Context, &Backward<'_>) -> Result<Vec<Option<Handle>>> + Send + Sync;

/// How something that was recorded is differentiated.
#[derive(Clone)]
pub(super) enum Rule {
    Op(&'static OpDef),
    Custom(Arc<CustomFn>),
}

impl Rule {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Op(op) => op.name(),
            Self::Custom(_) => "a custom function",
        }
    }

    /// Whether the op has no gradient because its outputs are, almost everywhere, constant. Any other
    /// op without one is an error to differentiate, so that a missing gradient never passes for zero.
    pub(super) fn is_constant(&self) -> bool {
        let Self::Op(op) = self else { return false };
        op.gradient().is_none()
            && matches!(
                op.name(),
                "StopGradient"
                    | "ZerosLike"
                    | "OnesLike"
                    | "OneHot"
                    | "Range"
                    | "Sign"
                    | "Floor"
                    | "Ceil"
                    | "Round"
                    | "Rint"
                    | "FloorDiv"
                    | "TruncateDiv"
            )
    }

    /// Whether an output that has no gradient gets zeros. The exceptions are by-products that are
    /// rarely differentiated, and for which zeros would cost as much as the gradient itself.
    pub(super) fn wants_zeros(&self, output: usize) -> bool {
        output == 0
            || !matches!(
                self.name(),
                "SoftmaxCrossEntropyWithLogits"
                    | "SparseSoftmaxCrossEntropyWithLogits"
                    | "FusedBatchNorm"
                    | "FusedBatchNormV2"
                    | "FusedBatchNormV3"
            )
    }

    /// One entry for each input, which is `None` unless it is `needed`.
    pub(super) fn apply(
        &self,
        cx: &Context,
        op: Backward<'_>,
        needed: &[bool],
    ) -> Result<Vec<Option<Handle>>> {
        let op = op.with_needed(needed);
        let gradients = match self {
            Self::Custom(gradient) => gradient(cx, &op),
            Self::Op(def) => def.gradient().ok_or_else(|| {
                invalid!("{} has no gradient; to treat it as a constant, use `stop_gradient`", def.name())
            })?(cx, &op),
        };
        gradients
            .and_then(|gradients| checked(gradients, op.inputs, needed))
            .map_err(|error| error.context(format_args!("the gradient of {}", self.name())))
    }
}

fn checked(
    mut gradients: Vec<Option<Handle>>,
    inputs: &[Handle],
    needed: &[bool],
) -> Result<Vec<Option<Handle>>> {
    if gradients.len() != inputs.len() {
        let message = format!("{} gradients were returned for {} inputs", gradients.len(), inputs.len());
        return Err(Error::new(ErrorKind::FailedPrecondition, message));
    }
    for (index, (gradient, input)) in iter::zip(&mut gradients, inputs).enumerate() {
        gradient.take_if(|_| !needed[index]);
        if let Some(gradient) = gradient {
            check_fit(gradient, input).map_err(|error| error.context(format_args!("input {index}")))?;
        }
    }
    Ok(gradients)
}

/// Whether derivatives flow through values of this type.
pub(super) fn is_trainable(dtype: DType) -> bool {
    dtype.is_float() || dtype == DType::Resource
}

/// A gradient or tangent has its value's type and shape, as far as they are known.
pub(super) fn check_fit(derivative: &Handle, value: &Handle) -> Result<()> {
    if value.dtype() == DType::Resource {
        return Ok(());
    }
    let (given, wanted) = (derivative.shape(), value.shape());
    if derivative.dtype() == value.dtype() && (given == wanted || given.merge(&wanted).is_ok()) {
        return Ok(());
    }
    Err(invalid!(
        "a derivative of {} {given} does not fit a value of {} {wanted}",
        derivative.dtype(),
        value.dtype()
    ))
}
