//! What a gradient is given.

use super::Attrs;
use crate::error::invalid;
use crate::{DType, Handle, Result};

/// One run of an op, as its gradient sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Backward<'a> {
    /// The attributes, completed by [`OpDef::bind`](super::OpDef::bind).
    pub attrs: &'a Attrs,
    /// The inputs.
    pub inputs: &'a [Handle],
    /// The outputs.
    pub outputs: &'a [Handle],
    /// The gradient of each output, where one flows.
    pub gradients: &'a [Option<Handle>],
    needed: &'a [bool],
}

impl<'a> Backward<'a> {
    /// Gathers the parts.
    pub fn new(
        attrs: &'a Attrs,
        inputs: &'a [Handle],
        outputs: &'a [Handle],
        gradients: &'a [Option<Handle>],
    ) -> Self {
        Self { attrs, inputs, outputs, gradients, needed: &[] }
    }

    /// Says for each input whether anyone wants its gradient. By default all are wanted.
    #[must_use]
    #[doc(hidden)]
    pub fn with_needed(self, needed: &'a [bool]) -> Self {
        Self { needed, ..self }
    }

    /// Whether anyone wants the gradient of this input.
    pub fn needs(&self, input: usize) -> bool {
        self.needed.get(input).is_none_or(|&needed| needed)
    }

    /// The gradient of the first output.
    pub fn dy(&self) -> Result<&'a Handle> {
        self.gradients
            .first()
            .and_then(Option::as_ref)
            .ok_or_else(|| invalid!("the first output has no gradient"))
    }

    /// Each input's gradient. `gradient` is asked only for those that are wanted and are floats or resources.
    pub fn each(
        &self,
        mut gradient: impl FnMut(usize) -> Result<Option<Handle>>,
    ) -> Result<Vec<Option<Handle>>> {
        let flows = |input: &Handle| input.dtype().is_float() || input.dtype() == DType::Resource;
        let each =
            |(index, input)| if self.needs(index) && flows(input) { gradient(index) } else { Ok(None) };
        self.inputs.iter().enumerate().map(each).collect()
    }
}
