//! Functions that bring their own gradient.

use std::sync::Arc;

use super::Identity;
use super::recorder::{Pause, record_rule};
use super::rule::{CustomFn, Rule};
use crate::op::{Attrs, Backward, Outputs};
use crate::{Context, Handle, Result};

impl Context {
    /// Runs `forward` as if it were one op whose gradient function is `gradient`.
    ///
    /// The ops inside `forward` are not recorded, so whatever it uses apart from `inputs` counts as a
    /// constant. `gradient` returns an entry for each input, and gets zeros for float outputs that
    /// have no gradient. For higher orders, it should compute from its [`Backward`] alone.
    pub fn custom_gradient<const N: usize>(
        &self,
        inputs: &[&Handle],
        forward: impl FnOnce() -> Result<[Handle; N]>,
        gradient: impl Fn(&Context, &Backward<'_>) -> Result<Vec<Option<Handle>>> + Send + Sync + 'static,
    ) -> Result<[Handle; N]> {
        let pause = Pause::all();
        let mut outputs = forward()?;
        drop(pause);
        let attached =
            self.attach_gradient(inputs, &outputs.each_ref(), &(Arc::new(gradient) as Arc<CustomFn>))?;
        outputs.clone_from_slice(&attached);
        Ok(outputs)
    }

    /// New handles to `outputs`, whose gradients reach `inputs` through `gradient`.
    pub(crate) fn attach_gradient(
        &self,
        inputs: &[&Handle],
        outputs: &[&Handle],
        gradient: &Arc<CustomFn>,
    ) -> Result<Outputs<Handle>> {
        let traced = self.tracer().map_or(Ok(None), |tracer| tracer.custom(inputs, outputs, gradient))?;
        // An output may be an input, which must keep its own history.
        let aliases = || outputs.iter().map(|output| output.alias(Identity::default())).collect();
        let outputs = traced.unwrap_or_else(aliases);
        record_rule(self, &Rule::Custom(Arc::clone(gradient)), &Attrs::new(), inputs, &outputs)?;
        Ok(outputs)
    }
}
