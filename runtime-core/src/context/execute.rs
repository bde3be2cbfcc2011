//! The way of an op: bind its attributes, place it, run it, and show it to the tapes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Context, scope};
use crate::device::remote::Request;
use crate::device::{self, Call, Device, Kind};
use crate::error::invalid;
use crate::executor::{Executor, Task, run_kernel};
use crate::metrics::OpMetrics;
use crate::op::{Attrs, OpDef, Outputs};
use crate::{DType, Handle, Result, Tensor, autodiff};

impl Context {
    /// Runs the op called `name`. A list among the inputs or outputs is laid out flat, in place.
    ///
    /// Attributes that the inputs determine, or that have a default, may be left out. Every error
    /// names the op; an unknown op is [`ErrorKind::NotFound`](crate::ErrorKind).
    pub fn execute(&self, name: &str, inputs: &[&Handle], attrs: Attrs) -> Result<Outputs<Handle>> {
        let (op, metrics) = self.find(name)?;
        let dtypes: SmallVec<[DType; 8]> = inputs.iter().map(|input| input.dtype()).collect();
        let attrs = match op.bind(&dtypes, attrs) {
            Ok(attrs) => attrs,
            Err(error) => {
                metrics.inspect(|metrics| metrics.refuse());
                return Err(error.context(name));
            }
        };
        let tensors: SmallVec<[&Tensor; 8]> = inputs.iter().map_while(|input| input.as_ready()).collect();
        if tensors.len() < inputs.len() || !self.is_plain() {
            return self.route(op, &attrs, inputs, metrics);
        }
        let mut outputs = Outputs::new();
        for tensor in run_kernel(op, &attrs, &tensors, metrics.map(|own| &**own), self.0.pool.as_deref())? {
            outputs.push(Handle::from(tensor));
        }
        autodiff::record(self, op, &attrs, inputs, &outputs)?;
        Ok(outputs)
    }

    /// As [`execute`](Self::execute), for an op with one output.
    pub fn execute_one(&self, name: &str, inputs: &[&Handle], attrs: Attrs) -> Result<Handle> {
        match self.execute(name, inputs, attrs)?.into_inner() {
            Ok([output]) => Ok(output),
            Err(outputs) => Err(invalid!("{name} has {} outputs, not one", outputs.len())),
        }
    }

    /// Whether an op on ready tensors simply runs here and now, as [`route`](Self::route) would conclude.
    #[inline]
    fn is_plain(&self) -> bool {
        !scope::any()
            && !self.0.executors.default().is_async()
            && !self.0.devices.logs_placement()
            && !self.runs_eager_op_as_function()
    }

    /// Decides where an op goes. Every way of running one, other than at once, branches off here.
    #[inline(never)]
    fn route(
        &self,
        op: &'static OpDef,
        attrs: &Attrs,
        inputs: &[&Handle],
        metrics: Option<&Arc<OpMetrics>>,
    ) -> Result<Outputs<Handle>> {
        if let Some(tracer) = self.tracer()
            && let Some(outputs) = tracer.op(op, attrs, inputs)?
        {
            autodiff::record(self, op, attrs, inputs, &outputs)?;
            return Ok(outputs);
        }
        if let Some(symbol) = inputs.iter().find_map(|input| input.as_symbol()) {
            return Err(symbol.escaped().context(op.name()));
        }
        let placed = self
            .place(op, attrs, inputs)
            .and_then(|(device, explicit)| Ok((self.admit(op, &device, inputs)?, device, explicit)));
        let (admitted, device, explicit) = placed.map_err(|error| {
            metrics.inspect(|metrics| metrics.refuse());
            error.context(op.name())
        })?;
        let inputs: SmallVec<[&Handle; 8]> = admitted.iter().collect();
        let call = Call { op, attrs, inputs: &inputs, device: &device, explicit };
        let outputs = self.run_call(&call, &self.executor())?;
        autodiff::record(self, op, attrs, &inputs, &outputs)?;
        Ok(outputs)
    }

    /// Runs a placed op, unseen by tapes.
    pub(crate) fn run_call(&self, call: &Call<'_>, executor: &Executor) -> Result<Outputs<Handle>> {
        let Call { op, attrs, inputs, device, .. } = *call;
        if self.0.devices.logs_placement() {
            tracing::info!("Executing op {} in device {}", op.name(), device.name());
        }
        let wraps = self.runs_eager_op_as_function() && !executor.is_async() && !inputs.is_empty();
        if let (true, Kind::Cpu(cpu), Some(functions)) = (wraps, device.kind(), &self.1) {
            return functions.run(self, op, attrs, inputs, *cpu);
        }
        match device.kind() {
            Kind::Cpu(cpu) => executor.submit(Task {
                op,
                attrs: attrs.clone(),
                inputs: inputs.iter().map(|&input| input.clone()).collect(),
                cpu: *cpu,
                metrics: self.find(op.name()).ok().and_then(|(_, metrics)| metrics.cloned()),
                pool: self.0.pool.clone(),
            }),
            Kind::Custom(custom) => {
                let _unplaced = self.unplaced();
                custom.execute(self, call)
            }
            Kind::Remote(_) => executor.send(Request::op(call)?),
        }
    }

    /// The inputs as `device` takes them. A tape sees each copy that this makes.
    fn admit(&self, op: &OpDef, device: &Device, inputs: &[&Handle]) -> Result<SmallVec<[Handle; 4]>> {
        let admit = |&input: &&Handle| match (device.kind(), input.custom_device()) {
            (Kind::Cpu(_) | Kind::Remote(_), Some(_)) => self.copy_onto(input, device),
            (Kind::Custom(custom), None) => {
                let _unplaced = self.unplaced();
                custom.admit(self, device, op, input)
            }
            _ => Ok(input.clone()),
        };
        inputs.iter().map(admit).collect()
    }

    /// An op and its metrics. Those that only a device understands are counted where the device runs ops.
    #[inline]
    fn find(&self, name: &str) -> Result<(&'static OpDef, Option<&Arc<OpMetrics>>)> {
        match self.0.ops.find(name) {
            Ok((index, op)) => {
                let metrics = || self.0.op_metrics[index].get_or_init(|| self.0.metrics.op(op.name()));
                Ok((op, self.0.instrumented.then(metrics)))
            }
            Err(error) => device::op(name).map(|op| (op, None)).ok_or(error),
        }
    }
}
