//! The runtime's view of a context: a [`Worker`] and its [`RemoteTensor`]s.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tensorweir_runtime_core::device::remote::{Function, Input, Operation, RemoteTensor, Worker};
use tensorweir_runtime_core::op::Outputs;
use tensorweir_runtime_core::{DType, Error, ErrorKind, PartialShape, Result, Tensor};

use super::link::Link;
use super::proto::{self, Item};
use super::step::{Answer, Kind, Step};
use crate::rpc::{encode, malformed};

#[derive(Debug)]
pub(super) struct EagerWorker(pub(super) Arc<Link>);

impl EagerWorker {
    fn own<'a>(&self, tensor: &'a dyn RemoteTensor) -> Result<&'a Value> {
        let value =
            (tensor as &dyn Any).downcast_ref::<Value>().filter(|value| Arc::ptr_eq(&value.link, &self.0));
        value.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format!("an input is not a value of {}", self.0.task))
        })
    }

    /// The step that registers `function`, which is queued unless an earlier one has been and has not failed.
    fn register(&self, function: &Function) -> Result<Arc<Step>> {
        let mut functions = self.0.functions.lock();
        if let Some(step) = functions.get(function.name()).filter(|step| step.failure().is_none()) {
            return Ok(step.clone());
        }
        let mut callees = function.definitions().to_vec();
        let function_def = callees.pop().unwrap_or_default();
        let library = Some(proto::FunctionLibrary { function: callees });
        let item = Item::RegisterFunction(proto::RegisterFunction { function_def, library });
        let step = self.0.submit(function.name(), Kind::Register, Vec::new(), |_| item)?;
        functions.insert(function.name().to_owned(), step.clone());
        Ok(step)
    }
}

impl Worker for EagerWorker {
    fn submit(&self, operation: Operation<'_>) -> Result<Outputs<Arc<dyn RemoteTensor>>> {
        let mut needs = Vec::new();
        let mut op_inputs = Vec::with_capacity(operation.inputs.len());
        for input in operation.inputs {
            op_inputs.push(match *input {
                Input::Inline(tensor) => {
                    proto::Input { remote_handle: None, tensor: Some(tensor.to_proto()?) }
                }
                Input::Remote(tensor) => {
                    let value = self.own(tensor)?;
                    needs.push(value.step.clone());
                    value.as_input()
                }
            });
        }
        needs.extend(operation.function.map(|function| self.register(function)).transpose()?);

        let device: Arc<str> = operation.device.to_string().into();
        let attrs =
            operation.attrs.iter().cloned().map(|(name, value)| proto::Attr { name, value }).collect();
        let kind = Kind::Run(operation.outputs.len() as u32);
        let step = self.0.submit(operation.name, kind, needs, |id| {
            let (name, device) = (operation.name.to_owned(), device.to_string());
            let is_function = operation.function.is_some();
            Item::Operation(proto::Operation { id, name, attrs, device, is_function, op_inputs })
        })?;
        let value = |(output, &dtype)| -> Arc<dyn RemoteTensor> {
            Arc::new(Value {
                link: self.0.clone(),
                step: step.clone(),
                output,
                dtype,
                device: device.clone(),
            })
        };
        Ok((0..).zip(operation.outputs).map(value).collect())
    }

    fn wait(&self) -> Result<()> {
        self.0.wait_for_all()
    }
}

/// One output of a step.
struct Value {
    link: Arc<Link>,
    step: Arc<Step>,
    output: u32,
    dtype: DType,
    device: Arc<str>,
}

impl Value {
    fn as_input(&self) -> proto::Input {
        let handle =
            proto::Handle { op_id: self.step.id, output_num: self.output, device: self.device.to_string() };
        proto::Input { remote_handle: Some(handle), tensor: None }
    }

    /// Spares the worker the sending of a value that is known to be refused.
    fn check_size(&self) -> Result<()> {
        let Some(shape) = self.shape().and_then(|shape| shape.to_shape()) else { return Ok(()) };
        let bytes = shape.elements()?.saturating_mul(self.dtype.size().unwrap_or(0));
        let limit = self.link.max_reply_bytes;
        if bytes > limit {
            let message =
                format!("the value is too large: it takes {bytes} bytes, and a reply at most {limit}");
            return Err(Error::new(ErrorKind::OutOfRange, message).context(&self.link.task));
        }
        Ok(())
    }

    fn decode(&self, answer: &Answer) -> Result<Tensor> {
        let Answer::Tensor(bytes) = answer else { return Err(malformed("it holds no tensor")) };
        let tensor = Tensor::from_proto(bytes.clone()).map_err(|error| match error.kind() {
            ErrorKind::Invalid | ErrorKind::Corrupt => malformed(error),
            _ => error,
        })?;
        let (dtype, shape) = (self.dtype, self.shape().unwrap_or_else(PartialShape::unknown));
        if tensor.dtype() != dtype || !shape.admits(tensor.shape()) {
            let (found, lengths) = (tensor.dtype(), tensor.shape());
            return Err(malformed(format_args!("expected {dtype} {shape}, but it holds {found} {lengths}")));
        }
        Ok(tensor)
    }
}

impl RemoteTensor for Value {
    fn wait(&self) -> Result<()> {
        self.link.wait_for(&self.step).map(drop)
    }

    fn is_pending(&self) -> bool {
        self.step.outcome.get().is_none()
    }

    fn shape(&self) -> Option<PartialShape> {
        match self.step.outcome.get()? {
            Ok(Answer::Shapes(shapes)) => shapes.get(self.output as usize).cloned(),
            _ => None,
        }
    }

    /// Queued right behind the op that makes the value, so that both cost one round trip.
    fn fetch(&self) -> Result<Tensor> {
        if let Some(failure) = self.step.failure() {
            return Err(failure.see());
        }
        self.check_size()?;
        let identity = proto::Operation {
            id: proto::FETCH_ID,
            name: "Identity".into(),
            // A worker can serialize only what is in host memory.
            device: format!("{}/device:CPU:0", self.link.task),
            attrs: vec![proto::Attr { name: "T".into(), value: type_attr(self.dtype)? }],
            op_inputs: vec![self.as_input()],
            ..Default::default()
        };
        let needs = vec![self.step.clone()];
        let step = self.link.submit("reading a value", Kind::Fetch, needs, |_| Item::Operation(identity))?;
        self.decode(self.link.wait_for(&step)?).map_err(|error| error.context(&self.link.task))
    }
}

/// The `AttrValue` of a type. The runtime has the numbers of types, and tells them in its tensors.
fn type_attr(dtype: DType) -> Result<Bytes> {
    let empty = proto::TensorType::decode(Tensor::zeros(dtype, [0])?.to_proto()?).map_err(malformed)?;
    Ok(encode(&proto::TypeAttr { dtype: empty.dtype }))
}

impl Drop for Value {
    fn drop(&mut self) {
        self.link.release(self.step.clone(), self.output);
    }
}
