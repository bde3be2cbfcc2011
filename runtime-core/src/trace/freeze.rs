//! Replacing a function's variables with their values.

use super::Traced;
use crate::error::invalid;
use crate::graph::Node;
use crate::op::{Attrs, Outputs};
use crate::{Context, DType, Handle, Result, Tensor};

impl Traced {
    /// The same function with the present values of its variables as constants, so that its
    /// [graph](Self::graph) stands alone. Fails if the function changes a variable.
    pub fn freeze(&self, cx: &Context) -> Result<Self> {
        let parameters: Vec<_> = self.parameters().iter().map(|(_, spec)| spec.clone()).collect();
        cx.trace(self.name(), &parameters, |cx, inputs| {
            let arguments =
                self.body.arguments(cx, inputs)?.into_iter().map(at_hand).collect::<Result<_>>()?;
            self.body.replay_with(cx, arguments, |node, inputs| frozen(cx, node, inputs))
        })
    }
}

/// A remote tensor would be captured, but a local one becomes a constant.
fn at_hand(value: Handle) -> Result<Handle> {
    if value.as_remote().is_none() || value.dtype() == DType::Resource {
        return Ok(value);
    }
    value.tensor().cloned().map(Handle::from)
}

fn frozen(cx: &Context, node: &Node, inputs: &[&Handle]) -> Result<Outputs<Handle>> {
    let execute = || cx.execute(node.op(), inputs, node.attrs().clone());
    if !inputs.iter().any(|input| input.dtype() == DType::Resource && !input.is_symbolic()) {
        return execute();
    }
    match node.op() {
        "ReadVariableOp" | "VariableShape" | "VarIsInitializedOp" | "Identity" => {
            let _now = cx.untraced();
            execute()?.into_iter().map(at_hand).collect()
        }
        "ResourceGather" => {
            let value = {
                let _now = cx.untraced();
                at_hand(cx.read_variable(inputs[0], inputs[0].variable_dtype()?)?)?
            };
            let batch_dims = node.attrs().int("batch_dims")?;
            let axis = Handle::from(Tensor::scalar(batch_dims));
            cx.execute("GatherV2", &[&value, inputs[1], &axis], Attrs::new().with("batch_dims", batch_dims))
        }
        op => Err(invalid!("a variable cannot be frozen, since {op} does more than read it")),
    }
}
