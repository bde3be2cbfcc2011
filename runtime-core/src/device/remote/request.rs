//! An op or a call, from its placement until its worker has it.

use std::iter;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Function, Input, Operation, RemoteValue, wire};
use crate::device::{Call, Device};
use crate::error::corrupt;
use crate::op::{Outputs, Spec};
use crate::ops::state::Storage;
use crate::{Bytes, Error, Handle, Result};

pub(crate) struct Request {
    callee: Callee,
    device: Device,
    inputs: SmallVec<[Handle; 4]>,
    outputs: Outputs<Arc<RemoteValue>>,
}

enum Callee {
    Op(&'static str, Vec<(String, Bytes)>),
    Function(Arc<Function>),
}

impl Request {
    /// Fails if no worker has the op, or if the inputs' shapes are known not to fit.
    pub(crate) fn op(call: &Call<'_>) -> Result<Self> {
        let Call { op, attrs, inputs, device, .. } = *call;
        let encoded = wire::attributes(op, attrs).map_err(|error| error.context(op.name()))?;
        let specs: SmallVec<[Spec; 4]> = inputs.iter().map(|input| input.spec()).collect();
        let mut outputs = op.infer(&specs, attrs.clone())?;
        match (op.name(), &mut outputs[..]) {
            ("VarHandleOp", [variable]) => {
                variable.value =
                    Some(Storage::stand_in(attrs.dtype("dtype")?, attrs.shape("shape")?.clone()));
            }
            ("Identity" | "IdentityN", outputs) => {
                for (output, input) in iter::zip(outputs, inputs) {
                    output.value = input.as_remote().and_then(|input| input.spec().value);
                }
            }
            _ => {}
        }
        let inputs = inputs.iter().copied().cloned().collect();
        Ok(Self::new(Callee::Op(op.name(), encoded), device, inputs, outputs))
    }

    pub(crate) fn call(
        function: &Arc<Function>,
        device: &Device,
        arguments: Vec<Handle>,
        results: impl IntoIterator<Item = Spec>,
    ) -> Self {
        Self::new(Callee::Function(Arc::clone(function)), device, arguments.into(), results)
    }

    fn new(
        callee: Callee,
        device: &Device,
        inputs: SmallVec<[Handle; 4]>,
        outputs: impl IntoIterator<Item = Spec>,
    ) -> Self {
        let outputs = outputs.into_iter().map(|spec| RemoteValue::new(device, spec)).collect();
        Self { callee, device: device.clone(), inputs, outputs }
    }

    pub(crate) fn name(&self) -> &str {
        match &self.callee {
            Callee::Op(name, _) => name,
            Callee::Function(function) => function.name(),
        }
    }

    /// The outputs, which can be used once the request has been [sent](Self::send) or [failed](Self::fail).
    pub(crate) fn handles(&self) -> Outputs<Handle> {
        self.outputs.iter().cloned().map(Handle::remote).collect()
    }

    /// Waits for inputs that are computed elsewhere, but not for the worker's reply.
    pub(crate) fn send(&self) -> Result<()> {
        self.submit().map_err(|error| error.context(self.name()))
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.outputs.iter().for_each(|output| output.settle(Err(error.clone())));
    }

    fn submit(&self) -> Result<()> {
        let worker = self.device.worker()?;
        let inputs = self.inputs.iter().map(|input| match input.as_remote() {
            Some(value) if value.device().is_served_by(worker) => value.remote().map(Input::Remote),
            _ => input.tensor().map(Input::Inline),
        });
        let inputs: SmallVec<[Input<'_>; 8]> = inputs.collect::<Result<_>>()?;
        let outputs: Outputs<_> = self.outputs.iter().map(|output| output.dtype()).collect();
        let (attrs, function) = match &self.callee {
            Callee::Op(_, attrs) => (&attrs[..], None),
            Callee::Function(function) => (&[][..], Some(&**function)),
        };
        let (name, device) = (self.name(), self.device.name());
        let tensors =
            worker.submit(Operation { name, attrs, device, inputs: &inputs, outputs: &outputs, function })?;
        if tensors.len() != outputs.len() {
            return Err(corrupt!("{device} gave {} outputs, not {}", tensors.len(), outputs.len()));
        }
        iter::zip(&self.outputs, tensors).for_each(|(output, tensor)| output.settle(Ok(tensor)));
        Ok(())
    }
}
