//! Functions that bring their own gradient.

use std::sync::Arc;

use super::Identity;
use super::recorder::{Pause, record_rule};
use super::rule::Rule;
use crate::op::{Attrs, Backward};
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
        // `forward` may return an input, which must keep its own history.
        let outputs = forward()?.map(|output| output.alias(Identity::default()));
        drop(pause);
        record_rule(self, &Rule::Custom(Arc::new(gradient)), &Attrs::new(), inputs, &outputs)?;
        Ok(outputs)
    }
}
