//! Replacing a function's variables with their values.

use super::Traced;
use crate::error::invalid;
use crate::graph::Node;
use crate::op::{Attrs, Outputs};
use crate::ops::state::Storage;
use crate::{Context, DType, Handle, Result, Tensor};

impl Traced {
    /// The same function with the present values of its variables as constants, so that its
    /// [graph](Self::graph) stands alone. Fails if the function changes a variable.
    pub fn freeze(&self, cx: &Context) -> Result<Self> {
        let parameters: Vec<_> = self.parameters().iter().map(|(_, spec)| spec.clone()).collect();
        cx.trace(self.name(), &parameters, |cx, inputs| {
            self.body
                .replay_with(cx, self.body.arguments(cx, inputs)?, |node, inputs| frozen(cx, node, inputs))
        })
    }
}

fn frozen(cx: &Context, node: &Node, inputs: &[&Handle]) -> Result<Outputs<Handle>> {
    let execute = || cx.execute(node.op(), inputs, node.attrs().clone());
    if !inputs.iter().any(|input| input.dtype() == DType::Resource && !input.is_symbolic()) {
        return execute();
    }
    match node.op() {
        "ReadVariableOp" | "VariableShape" | "VarIsInitializedOp" | "Identity" => {
            let _now = cx.untraced();
            execute()
        }
        "ResourceGather" => {
            let value = {
                let _now = cx.untraced();
                cx.read_variable(inputs[0], Storage::of(inputs[0].tensor()?)?.dtype())?
            };
            let batch_dims = node.attrs().int("batch_dims")?;
            let axis = Handle::from(Tensor::scalar(batch_dims));
            cx.execute("GatherV2", &[&value, inputs[1], &axis], Attrs::new().with("batch_dims", batch_dims))
        }
        op => Err(invalid!("a variable cannot be frozen, since {op} does more than read it")),
    }
}
