//! The parallel device's tensors and threads.

use std::iter;
use std::sync::mpsc::{self, SyncSender};

use parking_lot::Mutex;

use super::ops::{ALL_REDUCE, PACK, UNPACK};
use crate::device::{Call, Cancellation, CustomDevice, CustomTensor, Device, Kind, is_cancelled};
use crate::error::invalid;
use crate::executor::Executor;
use crate::op::{Attrs, OpDef, Outputs};
use crate::{Context, DType, Error, ErrorKind, Handle, PartialShape, Result};

/// One plain handle for each device. There is at least one, and they have one type.
struct Components(Vec<Handle>);

impl CustomTensor for Components {
    fn dtype(&self) -> DType {
        self.0[0].dtype()
    }

    fn shape(&self) -> PartialShape {
        let common = |a: PartialShape, b: PartialShape| match (a.dims(), b.dims()) {
            (Some(a), Some(b)) if a.len() == b.len() => {
                PartialShape::new(iter::zip(a, b).map(|(a, b)| a.filter(|_| a == b)))
            }
            _ => PartialShape::unknown(),
        };
        self.0.iter().map(Handle::shape).reduce(common).unwrap_or_else(PartialShape::unknown)
    }
}

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Replicas {
    devices: Vec<Device>,
    /// Locked while an op is handed out, so that every device sees the ops in the same order. There are none
    /// if all devices are remote, since workers run side by side anyway.
    threads: Mutex<Vec<SyncSender<Job>>>,
}

impl Replicas {
    /// The threads end when this is dropped.
    pub(super) fn start(cx: &Context, devices: Vec<Device>) -> Result<Self> {
        let start = |device: &Device| {
            let (sender, jobs) = mpsc::sync_channel::<Job>(1);
            let name = match device.kind() {
                Kind::Cpu(cpu) => format!("weir-cpu-{cpu}"),
                _ => "weir-remote".to_owned(),
            };
            cx.spawn(name, move || jobs.into_iter().for_each(|job| job()))?;
            Ok(sender)
        };
        let threaded = if devices.iter().all(Device::is_remote) { &[] } else { &devices[..] };
        Ok(Self { threads: Mutex::new(threaded.iter().map(start).collect::<Result<_>>()?), devices })
    }

    /// The devices that have the components' names now.
    fn current(&self, cx: &Context) -> Result<Vec<Device>> {
        let current = |device: &Device| {
            if device.is_remote() { cx.device_set().resolve(device.name()) } else { Ok(device.clone()) }
        };
        self.devices.iter().map(current).collect()
    }

    fn check_count(&self, count: i64) -> Result<()> {
        match self.devices.len() {
            devices if devices as i64 == count => Ok(()),
            devices => Err(invalid!("there are {devices} devices, but {count} components")),
        }
    }

    /// Each value under a new handle on its device.
    fn spread<'a>(&self, cx: &Context, values: impl IntoIterator<Item = &'a Handle>) -> Result<Vec<Handle>> {
        iter::zip(values, self.current(cx)?).map(|(value, device)| cx.transfer(value, &device)).collect()
    }

    /// As [`spread`](Self::spread), but a scalar stays here. Sending it with each op costs less than an op.
    fn store<'a>(&self, cx: &Context, values: impl IntoIterator<Item = &'a Handle>) -> Result<Components> {
        let store = |(value, device): (&Handle, Device)| match value.as_ready() {
            Some(tensor) if device.is_remote() && tensor.len() == 1 && tensor.dtype().size().is_some() => {
                Ok(value.on_cpu(0))
            }
            _ => cx.transfer(value, &device),
        };
        iter::zip(values, self.current(cx)?).map(store).collect::<Result<_>>().map(Components)
    }

    fn run(&self, cx: &Context, call: &Call<'_>) -> Result<Outputs<Handle>> {
        let pack = |parts| Handle::custom(call.device, Components(parts));
        match call.op.name() {
            PACK => {
                self.check_count(call.inputs.len() as i64)?;
                if let Some(device) = call.inputs.iter().find_map(|input| input.custom_device()) {
                    return Err(invalid!("components must be plain tensors, but one is on {device:?}"));
                }
                Ok([Handle::custom(call.device, self.store(cx, call.inputs.iter().copied())?)].into())
            }
            UNPACK => {
                self.check_count(call.attrs.int("num_replicas")?)?;
                Ok(self.spread(cx, components(call.device, call.inputs[0])?)?.into())
            }
            ALL_REDUCE => {
                let terms: Vec<_> = match call.inputs[0].custom_device() {
                    Some(_) => components(call.device, call.inputs[0])?.iter().collect(),
                    None => vec![call.inputs[0]; self.devices.len()],
                };
                // One sum, made here, serves all devices, so their results are identical to the last bit.
                let _here = cx.placed_on(&cx.host()?);
                Ok([Handle::custom(call.device, self.store(cx, iter::repeat(&cx.add_n(&terms)?))?)].into())
            }
            _ => {
                if call.attrs.string("shared_name").is_ok_and(|name| !name.is_empty()) {
                    return Err(invalid!("a shared resource cannot have a copy on each device"));
                }
                let inputs = (0..self.devices.len()).map(|position| inputs_of(call, position));
                let outputs = self.on_each(cx, call.op, call.attrs, inputs.collect::<Result<_>>()?)?;
                let types =
                    |outputs: &Outputs<Handle>| outputs.iter().map(Handle::dtype).collect::<Outputs<_>>();
                if outputs.iter().any(|other| types(other) != types(&outputs[0])) {
                    return Err(invalid!("the devices' outputs differ in number or type"));
                }
                let output = |index| {
                    pack(outputs.iter().map(|own: &Outputs<Handle>| Handle::clone(&own[index])).collect())
                };
                Ok((0..outputs[0].len()).map(output).collect())
            }
        }
    }

    /// Runs an op on every device, and returns when each CPU is done with it and each worker has it.
    fn on_each(
        &self,
        cx: &Context,
        op: &'static OpDef,
        attrs: &Attrs,
        inputs: Vec<Vec<Handle>>,
    ) -> Result<Vec<Outputs<Handle>>> {
        let devices = self.current(cx)?;
        if devices.iter().all(Device::is_remote) {
            let (_in_order, executor) = (self.threads.lock(), cx.executor());
            let send = |(device, inputs): (&Device, &Vec<Handle>)| {
                let inputs: Vec<_> = inputs.iter().collect();
                cx.run_call(&Call { op, attrs, inputs: &inputs, device, explicit: true }, &executor)
            };
            return iter::zip(&devices, &inputs).map(send).collect();
        }
        if inputs[0].iter().any(|input| input.dtype() == DType::Resource) {
            // Updates of the components that this thread has queued come first.
            cx.executor().wait()?;
        }
        let stopped = || Error::new(ErrorKind::Unavailable, "a thread of the parallel device has stopped");
        let cancellation = Cancellation::default();
        let mut replies = Vec::new();
        for ((thread, device), inputs) in self.threads.lock().iter().zip(devices).zip(inputs) {
            let (cx, attrs, flag) = (cx.clone(), attrs.clone(), cancellation.clone());
            let (sender, reply) = mpsc::sync_channel(1);
            let job = move || {
                let result = Cancellation::within(Some(flag.clone()), move || {
                    let inputs: Vec<_> = inputs.iter().collect();
                    let call = Call { op, attrs: &attrs, inputs: &inputs, device: &device, explicit: true };
                    let result = (!is_cancelled()).then(|| cx.run_call(&call, &Executor::sync()));
                    result.transpose().map_err(|error| error.context(device.name()))
                });
                // Only the first failure is a cause. Later ones may be its effects.
                let _ =
                    sender.send(result.or_else(|error| if flag.cancel() { Err(error) } else { Ok(None) }));
            };
            // A job that cannot be sent is dropped, and its reply then fails.
            let _ = thread.send(Box::new(job));
            replies.push(reply);
        }
        let results: Vec<_> =
            replies.iter().map(|reply| reply.recv().unwrap_or_else(|_| Err(stopped()))).collect();
        results.into_iter().filter_map(Result::transpose).collect()
    }
}

fn components<'a>(this: &Device, value: &'a Handle) -> Result<&'a [Handle]> {
    let parts = value.as_custom::<Components>(this).map(|parts| parts.0.as_slice());
    parts.ok_or_else(|| invalid!("expected a parallel tensor of {this:?}, not one on {}", value.device()))
}

fn inputs_of(call: &Call<'_>, position: usize) -> Result<Vec<Handle>> {
    let input = |&input: &&Handle| match input.custom_device() {
        Some(_) => Ok(components(call.device, input)?[position].clone()),
        None => Ok(input.clone()),
    };
    call.inputs.iter().map(input).collect()
}

impl CustomDevice for Replicas {
    fn copy_to(&self, _: &Context, this: &Device, _: &Handle) -> Result<Handle> {
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("cannot copy to {this:?}; pack or replicate the tensor"),
        ))
    }

    fn copy_from(&self, _: &Context, this: &Device, value: &Handle) -> Result<Handle> {
        match components(this, value)? {
            [only] => Ok(only.clone()),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                format!("cannot copy from {this:?}; unpack the tensor"),
            )),
        }
    }

    fn execute(&self, cx: &Context, call: &Call<'_>) -> Result<Outputs<Handle>> {
        self.run(cx, call).map_err(|error| error.context(format_args!("{} in parallel", call.op.name())))
    }

    fn admit(&self, cx: &Context, this: &Device, op: &OpDef, input: &Handle) -> Result<Handle> {
        match input.dtype() {
            _ if [PACK, UNPACK].contains(&op.name()) => Ok(input.clone()),
            DType::Resource => Err(invalid!("a plain variable cannot be used in the scope of {this:?}")),
            // Through an op, so that a tape sums the devices' gradients.
            dtype if dtype.is_float() => super::pack(cx, this, &vec![input; self.devices.len()]),
            _ => Ok(input.clone()),
        }
    }
}
