//! The typed methods of [`Context`]. Each only names an op, so it works however that op is run.

mod array;
mod axes;
mod math;
mod nn;
mod operand;

pub use axes::Axes;
pub use nn::{Padding, Window};
pub use operand::{Dims, Operand};

use crate::op::Attrs;
use crate::{Context, Handle, Result};

impl Context {
    /// Runs an op that has one output, and needs no attributes beyond those that its inputs imply.
    pub fn op(&self, name: &str, inputs: &[&Handle]) -> Result<Handle> {
        self.execute_one(name, inputs, Attrs::new())
    }

    fn unary(&self, name: &str, x: &dyn Operand) -> Result<Handle> {
        self.op(name, &[&*x.to_handle(self, None)?])
    }

    fn binary(&self, name: &str, a: &dyn Operand, b: &dyn Operand) -> Result<Handle> {
        self.op(name, &[&*a.to_handle(self, b.own_dtype())?, &*b.to_handle(self, a.own_dtype())?])
    }
}
