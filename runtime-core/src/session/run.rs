//! Takes the steps of a plan.

use std::iter;
use std::sync::LazyLock;
use std::time::Instant;

use smallvec::SmallVec;

use super::library::Library;
use super::plan::{Action, Callee, Kernel, Loop, Plan, Slot, Step};
use super::program::Host;
use super::{CancelToken, RunOptions};
use crate::error::invalid;
use crate::executor::run_kernel;
use crate::nesting::Depth;
use crate::op::Outputs;
use crate::tensor::{Primitive, dispatch};
use crate::{Bytes, DType, Error, ErrorKind, Result, Tensor};

/// Calls deeper than this are left out of an error's path, which recursion would make endless.
const NAMED_CALLS: usize = 8;

static TOKEN: LazyLock<Tensor> = LazyLock::new(|| Tensor::scalar(true));

pub(super) type Slots = [Option<Tensor>];

/// One run, at some depth of calls and loops.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    host: &'a Host,
    library: &'a Library,
    options: &'a RunOptions,
    depth: Depth,
}

impl<'a> Run<'a> {
    pub(super) fn new(host: &'a Host, plan: &'a Plan, options: &'a RunOptions) -> Self {
        let depth = host.context.nesting();
        Self { host, library: &plan.library, options, depth }
    }

    pub(super) fn plan(
        self,
        plan: &Plan,
        values: impl ExactSizeIterator<Item = Tensor>,
    ) -> Result<Vec<Tensor>> {
        if values.len() != plan.inputs.len() {
            return Err(invalid!("the function takes {} arguments, not {}", plan.inputs.len(), values.len()));
        }
        // A loop's functions may have no steps at all.
        self.check_cancellation()?;
        let mut slots = vec![None; plan.slots];
        for (input, value) in iter::zip(&plan.inputs, values) {
            input.check(&value)?;
            slots[input.slot] = Some(value);
        }
        self.steps(&plan.steps, &mut slots)?;
        plan.results.iter().map(|result| fetch(result, &slots)).collect()
    }

    fn steps(self, steps: &[Step], slots: &mut Slots) -> Result<()> {
        for step in steps {
            self.step(step, slots)?;
            step.releases.iter().for_each(|&slot| slots[slot] = None);
        }
        Ok(())
    }

    pub(super) fn step(self, step: &Step, slots: &mut Slots) -> Result<()> {
        self.check_cancellation()?;
        let ran = self.act(step, slots).map_err(|error| match step.action {
            Action::Kernel(_) => error.context(format!("node `{}`", step.node)),
            Action::Frame(_) => error,
            Action::Call(..) if self.depth.level() >= NAMED_CALLS => error,
            _ => error.context(format!("node `{}`: {}", step.node, step.op)),
        })?;
        if let (true, Some(token)) = (ran, step.token) {
            slots[token] = Some(TOKEN.clone());
        }
        Ok(())
    }

    /// Says whether the step was live.
    fn act(self, step: &Step, slots: &mut Slots) -> Result<bool> {
        let inputs: SmallVec<[&Tensor; 8]> =
            step.inputs.iter().filter_map(|&slot| slots[slot].as_ref()).collect();
        let is_dead =
            inputs.len() < step.inputs.len() || step.guards.iter().any(|&slot| slots[slot].is_none());
        let mut written = &step.outputs[..];
        let outputs: Outputs<Tensor> = match &step.action {
            Action::Frame(body) => {
                drop(inputs);
                return self.deeper(|run| run.frame(body, slots)).map(|()| true);
            }
            Action::Merge => {
                let live = |(index, &slot): (i32, &Slot)| Some([slots[slot].clone()?, Tensor::scalar(index)]);
                let Some(outputs) = iter::zip(0.., &step.inputs).find_map(live) else { return Ok(false) };
                outputs.into_iter().collect()
            }
            _ if is_dead => return Ok(false),
            Action::Kernel(kernel) => self.kernel(&step.node, kernel, &inputs)?,
            Action::Constant(value) => [value.clone()].into(),
            Action::Forward => inputs.iter().copied().cloned().collect(),
            Action::Switch => {
                written = &written[usize::from(inputs[1].to_scalar::<bool>()?)..];
                [inputs[0].clone()].into()
            }
            Action::Call(callee, dtypes) => {
                let results = self.deeper(|run| run.call(callee, &inputs))?;
                if !results.iter().map(Tensor::dtype).eq(dtypes.iter().copied()) {
                    let given: Vec<_> = results.iter().map(Tensor::dtype).collect();
                    return Err(invalid!("the function gave {given:?}, not {dtypes:?}"));
                }
                results.into()
            }
        };
        drop(inputs);
        iter::zip(written, outputs).for_each(|(&slot, value)| slots[slot] = Some(value));
        Ok(true)
    }

    fn kernel(self, node: &str, kernel: &Kernel, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
        let (metrics, profile) = (kernel.metrics.as_ref(), self.options.profile.as_ref());
        let started = (metrics.is_some() || profile.is_some()).then(Instant::now);
        let op_metrics = metrics.map(|(op_metrics, _)| &**op_metrics);
        let outputs = run_kernel(kernel.op, &kernel.attrs, inputs, op_metrics, self.host.pool.as_deref());
        if let Some(started) = started {
            let duration = started.elapsed();
            if let Some((_, nanos)) = metrics {
                nanos.increment_by(duration.as_nanos() as u64);
            }
            if let Some(profile) = profile {
                profile.record(node, kernel.op.name(), started, duration);
            }
        }
        outputs
    }

    fn frame(self, body: &Loop, slots: &mut Slots) -> Result<()> {
        loop {
            self.steps(&body.steps, slots)?;
            body.carried.iter().for_each(|&(from, to)| slots[to] = slots[from].take());
            if body.carried.iter().all(|&(_, to)| slots[to].is_none()) {
                return Ok(());
            }
        }
    }

    fn call(self, callee: &Callee, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let (name, arguments) = match callee {
            Callee::Function(name) => (name, inputs),
            Callee::If { then, otherwise } => {
                (if is_true(inputs[0])? { then } else { otherwise }, &inputs[1..])
            }
            Callee::Case(branches) => {
                let index = usize::try_from(inputs[0].to_scalar::<i32>()?).ok();
                let branch = index.and_then(|index| branches.get(index)).or(branches.last());
                (branch.ok_or_else(|| invalid!("there are no branches"))?, &inputs[1..])
            }
            Callee::While { cond, body } => return self.repeat(cond, body, inputs),
        };
        self.plan(&*self.library.plan(self.host, name)?, arguments.iter().copied().cloned())
    }

    fn repeat(self, cond: &str, body: &str, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let (cond, body) = (self.library.plan(self.host, cond)?, self.library.plan(self.host, body)?);
        let mut values: Vec<_> = inputs.iter().copied().cloned().collect();
        loop {
            match &self.plan(&cond, values.iter().cloned())?[..] {
                [go_on] if is_true(go_on)? => values = self.plan(&body, values.into_iter())?,
                [_] => return Ok(values),
                results => return Err(invalid!("the condition has {} results, not one", results.len())),
            }
        }
    }

    fn deeper<T: Send>(self, work: impl FnOnce(Self) -> Result<T> + Send) -> Result<T> {
        let depth = self.depth.deeper("calls and loops")?;
        depth.enter(|| work(Self { depth, ..self }))
    }

    fn check_cancellation(self) -> Result<()> {
        if self.options.cancellation.as_ref().is_some_and(CancelToken::is_cancelled) {
            return Err(Error::new(ErrorKind::FailedPrecondition, "the run was cancelled"));
        }
        Ok(())
    }
}

pub(super) fn fetch((name, slot): &(String, Slot), slots: &Slots) -> Result<Tensor> {
    slots[*slot]
        .clone()
        .ok_or_else(|| invalid!("`{name}` has no value: it is on a branch that was not taken"))
}

/// A scalar is true unless it is zero or an empty string, and any other tensor unless it is empty.
fn is_true(value: &Tensor) -> Result<bool> {
    match value.dtype() {
        _ if value.shape().rank() > 0 => Ok(!value.is_empty()),
        DType::String => Ok(!value.to_scalar::<Bytes>()?.is_empty()),
        dtype => dispatch!(primitive dtype, T => value.to_scalar::<T>().map(|x| x.cast::<f64>() != 0.0)),
    }
}
