//! `weir inspect` trusts the types that an op declares, so its kernel must take them all.

use std::collections::BTreeSet;
use std::iter;

use tensorweir_runtime_core::op::{Arg, ArgType, AttrKind};
use tensorweir_runtime_core::{Handle, Tensor};

use super::case::cases;
use crate::context;

#[test]
fn kernels_take_every_number_type_that_their_op_declares() {
    let (cx, mut seen, mut refused) = (context(), BTreeSet::new(), Vec::new());
    for case in cases().iter().filter(|case| case.outputs.is_some() && seen.insert(case.op.clone())) {
        let op = case.def(&cx).unwrap();
        let dtypes: Vec<_> = case.inputs.iter().map(Tensor::dtype).collect();
        let bound = op.bind(&dtypes, case.attrs.clone()).unwrap();
        // Lists would need their lengths to tell which tensor belongs to which input.
        if op.inputs().len() != case.inputs.len() {
            continue;
        }
        for attr in op.attrs() {
            let AttrKind::Type(allowed) = attr.kind else { continue };
            for &dtype in allowed.iter().filter(|dtype| dtype.size().is_some()) {
                let retype = |(arg, input): (&Arg, Handle)| match arg.kind {
                    ArgType::Typed(name) if name == attr.name => cx.cast(input, dtype).ok(),
                    _ => Some(input),
                };
                let inputs: Option<Vec<_>> = iter::zip(op.inputs(), case.handles()).map(retype).collect();
                let Some(inputs) = inputs else { continue };
                let attrs = bound.clone().with(attr.name, dtype);
                // Other errors are fine: the cast may have made an index or a size wrong.
                if let Err(error) = cx.execute(&case.op, &Vec::from_iter(&inputs), attrs)
                    && ["is not supported", "but the tensor holds"]
                        .iter()
                        .any(|text| error.to_string().contains(text))
                {
                    refused.push(format!("{} = {dtype}: {error}", attr.name));
                }
            }
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}
