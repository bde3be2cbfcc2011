//! What a fused layer does after its sums.
//!
//! `fused_ops` is `BiasAdd`, then perhaps `Add` of a residual, then perhaps `Relu` or `Relu6`. `activation` is a
//! [program](super::program) that follows those, or empty.

use tensorweir_kernels::program::Program;
use tensorweir_kernels::{Cpu, Epilogue};

use super::program::decode_program;
use crate::error::invalid;
use crate::op::{AttrDef, AttrKind, Attrs, Outputs, Spec};
use crate::ops::math::ADD_V2;
use crate::{PartialShape, Result, Shape, Tensor};

pub(super) const FUSED_OPS: AttrDef = AttrDef::new("fused_ops", AttrKind::Strings);
pub(super) const ACTIVATION: AttrDef =
    AttrDef::new("activation", AttrKind::Strings).or(|| Vec::<String>::new().into());

pub(super) struct Ending<'a> {
    bias: &'a [f32],
    residual: Option<&'a Tensor>,
    clamp: Option<[f32; 2]>,
    activation: Option<Program>,
}

impl<'a> Ending<'a> {
    pub(super) fn of(attrs: &Attrs, args: &[&'a Tensor]) -> Result<Self> {
        Self::new(attrs.strings("fused_ops")?, attrs.strings("activation")?, args)
    }

    pub(super) fn new(steps: &[String], activation: &[String], args: &[&'a Tensor]) -> Result<Self> {
        let unsupported = || invalid!("{steps:?} on {} arguments cannot be fused", args.len());
        let (bias, residual, rest) = match (steps, args) {
            ([first, second, rest @ ..], [bias, residual]) if first == "BiasAdd" && second == "Add" => {
                (bias, Some(*residual), rest)
            }
            ([first, rest @ ..], [bias]) if first == "BiasAdd" => (bias, None, rest),
            _ => return Err(unsupported()),
        };
        let clamp = match rest {
            [] => None,
            [only] if only == "Relu" => Some([0.0, f32::INFINITY]),
            [only] if only == "Relu6" => Some([0.0, 6.0]),
            _ => return Err(unsupported()),
        };
        let activation = (!activation.is_empty()).then(|| decode_program(1, activation)).transpose()?;
        if activation.as_ref().is_some_and(|program| !program.is_activation()) {
            return Err(invalid!("`activation` must be a function of each value alone"));
        }
        Ok(Self { bias: bias.as_slice()?, residual, clamp, activation })
    }

    /// All steps but the residual, for results of that many channels.
    pub(super) fn epilogue(&self, channels: usize) -> Result<Epilogue<'_>> {
        if self.bias.len() != channels {
            return Err(invalid!("{} biases do not fit {channels} channels", self.bias.len()));
        }
        Ok(Epilogue {
            bias: Some(self.bias),
            residual: None,
            clamp: self.clamp,
            activation: self.activation.as_ref(),
        })
    }

    /// The layer's result, given the `kernel` that makes sums of `shape` with an epilogue.
    pub(super) fn finish(
        &self,
        shape: &Shape,
        channels: usize,
        kernel: impl FnOnce(Epilogue<'_>) -> Result<Tensor>,
    ) -> Result<Outputs<Tensor>> {
        let epilogue = self.epilogue(channels)?;
        let Some(residual) = self.residual.filter(|residual| residual.shape() != shape) else {
            let residual = self.residual.map(Tensor::as_slice).transpose()?;
            return Ok([kernel(Epilogue { residual, ..epilogue })?].into());
        };
        // Lengths that were open when the graph was optimized differ, so the addition has to broadcast.
        let sums = kernel(Epilogue { bias: epilogue.bias, ..Epilogue::default() })?;
        let mut outputs = ADD_V2.compute(&Attrs::new(), &[&sums, residual])?;
        Epilogue { bias: None, ..epilogue }.apply(Cpu::detect(), outputs[0].make_mut()?, channels);
        Ok(outputs)
    }
}

/// The shape of a layer's result, given that of its sums and all its inputs.
pub(super) fn shape(sums: &PartialShape, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![inputs.get(3).map_or_else(|| Ok(sums.clone()), |residual| sums.broadcast(&residual.shape))?])
}
