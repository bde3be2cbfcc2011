//! Calling a traced function.

use std::sync::{Arc, OnceLock};
use std::{fmt, iter};

use super::body::{Body, Capture};
use super::recent::Recent;
use crate::device::Device;
use crate::device::remote::{Function, Request};
use crate::error::invalid;
use crate::graph::Graph;
use crate::op::{Attrs, Outputs, Spec};
use crate::session::{Config, Session};
use crate::{Context, Handle, PartialShape, Result, Tensor, autodiff};

/// A function that [`Context::trace`] made. Clones share everything, and any thread may call one.
#[derive(Clone)]
pub struct Traced {
    name: Arc<str>,
    pub(super) body: Arc<Body>,
    plans: Arc<Recent<PlanKey, Arc<Plan>, { Traced::MAX_PLANS }>>,
    /// What workers register, unless it has an op that they cannot run.
    exported: Arc<OnceLock<Result<Option<Arc<Function>>>>>,
}

#[derive(PartialEq)]
struct PlanKey {
    context: u64,
    /// `None` for the plan that takes all shapes.
    shapes: Option<Vec<PartialShape>>,
}

struct Plan {
    body: Arc<Body>,
    session: Session,
}

impl Traced {
    /// How many plans a function keeps. The one that was used longest ago makes room.
    pub const MAX_PLANS: usize = 32;

    pub(super) fn new(name: &str, body: Body) -> Self {
        Self { name: name.into(), body: Arc::new(body), plans: Arc::default(), exported: Arc::default() }
    }

    /// The name that errors call it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Each parameter's placeholder in the graph, and what it takes.
    pub fn parameters(&self) -> &[(String, Spec)] {
        &self.body.parameters
    }

    /// Each result's node in the graph, and what is known of it.
    pub fn results(&self) -> &[(String, Spec)] {
        &self.body.results
    }

    /// The ops as they were traced. Captured variables are placeholders, unless [frozen](Self::freeze).
    pub fn graph(&self) -> &Graph {
        &self.body.graph
    }

    /// Runs the function on `inputs`, which must fit its parameters.
    ///
    /// It runs as one optimized plan, except where something must see each op: a trace, a tape or an
    /// accumulator that follows an input or a variable, or a device that is asked for or holds an input.
    /// A remote device gets the whole function in one request, if it holds all the variables.
    pub fn call(&self, cx: &Context, inputs: &[Handle]) -> Result<Vec<Handle>> {
        self.dispatch(cx, inputs).map_err(|error| error.context(format_args!("calling `{}`", self.name)))
    }

    /// The node and op of each step in the optimized plan for these inputs. Nothing runs.
    pub fn steps(&self, cx: &Context, inputs: &[Handle]) -> Result<Vec<(String, &'static str)>> {
        let plan = self.plan_for(cx, self.check(inputs, true)?)?;
        // Any seed gives the same plan, and drawing one would change later calls.
        let captures = plan.body.captures.iter().map(|(_, capture)| match capture {
            Capture::Value(value) => value.clone(),
            Capture::Seed(_) => Tensor::vector([0_i64; 2]).into(),
        });
        plan.request(Session::steps, inputs.iter().cloned().chain(captures))
    }

    /// How many plans the function keeps now.
    #[doc(hidden)]
    pub fn cached_plans(&self) -> usize {
        self.plans.values().len()
    }

    fn dispatch(&self, cx: &Context, inputs: &[Handle]) -> Result<Vec<Handle>> {
        let values = || inputs.iter().chain(self.body.captured_values());
        let is_watched = cx.is_tracing() || autodiff::is_followed(values());
        if !is_watched && let Some((device, function)) = self.remote_callee(cx, values())? {
            self.check(inputs, false)?;
            let results = self.results().iter().map(|(_, spec)| spec.clone());
            let request = Request::call(function, &device, self.ensured_arguments(cx, inputs)?, results);
            return cx.executor().send(request).map(Outputs::into_vec);
        }
        let shapes = self.check(inputs, true)?;
        if is_watched || cx.requested().is_some() || !values().all(is_on_host) {
            return self.body.replay(cx, self.ensured_arguments(cx, inputs)?);
        }
        let plan = self.plan_for(cx, shapes)?;
        if plan.body.effect.is_some() {
            // Updates that were issued before the call come before its own.
            cx.executor().wait()?;
        }
        let results = plan.request(Session::run, plan.body.arguments(cx, inputs)?)?;
        Ok(results.into_iter().map(Handle::from).collect())
    }

    /// The remote device that takes a call on these values, and the function as it is sent there.
    fn remote_callee<'a>(
        &self,
        cx: &Context,
        values: impl Iterator<Item = &'a Handle>,
    ) -> Result<Option<(Device, &Arc<Function>)>> {
        let Some(device) = cx.place_function(values) else { return Ok(None) };
        let export = || Ok(Function::encode(&self.body.to_function(&self.name)?, cx.ops())?.map(Arc::new));
        let function = self.exported.get_or_init(export).as_ref().map_err(Clone::clone)?;
        Ok(function.as_ref().map(|function| (device, function)))
    }

    fn ensured_arguments(&self, cx: &Context, inputs: &[Handle]) -> Result<Vec<Handle>> {
        let inputs = iter::zip(inputs, self.parameters()).map(|(input, (_, spec))| ensured(cx, input, spec));
        self.body.arguments(cx, &inputs.collect::<Result<Vec<_>>>()?)
    }

    fn plan_for(&self, cx: &Context, shapes: Vec<PartialShape>) -> Result<Arc<Plan>> {
        let shapes = cx.jit_compile_rewrite().then_some(shapes);
        self.plans.get_or_make(PlanKey { context: cx.id(), shapes: shapes.clone() }, || self.plan(cx, shapes))
    }

    /// The inputs' shapes, if they fit. With `wait`, those on the host are computed first.
    fn check(&self, inputs: &[Handle], wait: bool) -> Result<Vec<PartialShape>> {
        if inputs.len() != self.parameters().len() {
            return Err(invalid!("it takes {} arguments, not {}", self.parameters().len(), inputs.len()));
        }
        let check = |(index, (input, (_, spec))): (usize, (&Handle, &(String, Spec)))| {
            if wait && is_on_host(input) {
                // A pending value's shape is certain only once it is computed.
                input.tensor()?;
            }
            let (dtype, shape) = (input.dtype(), input.shape());
            if dtype == spec.dtype && spec.shape.merge(&shape).is_ok() {
                return Ok(shape);
            }
            Err(invalid!("argument {index} must be {} {}, not {dtype} {shape}", spec.dtype, spec.shape))
        };
        iter::zip(inputs, self.parameters()).enumerate().map(check).collect()
    }

    /// Tracing the function's own ops again, on exact shapes, computes all that depends on shapes alone.
    fn plan(&self, cx: &Context, shapes: Option<Vec<PartialShape>>) -> Result<Arc<Plan>> {
        let body = match shapes {
            None => Arc::clone(&self.body),
            Some(shapes) => {
                let exact = iter::zip(self.parameters(), shapes)
                    .map(|((_, spec), shape)| Spec::new(spec.dtype, shape));
                let again =
                    |cx: &Context, inputs: &[Handle]| self.body.replay(cx, self.body.arguments(cx, inputs)?);
                cx.trace(&self.name, &exact.collect::<Vec<_>>(), again)?.body
            }
        };
        let session = Session::new(&cx.without_op_functions(), body.graph.clone(), Config::default())?;
        Ok(Arc::new(Plan { body, session }))
    }
}

fn is_on_host(value: &Handle) -> bool {
    !value.is_symbolic() && value.custom_device().is_none() && value.as_remote().is_none()
}

/// The trace may have built on any length that it was told, so an op checks those that are not yet known.
fn ensured(cx: &Context, input: &Handle, spec: &Spec) -> Result<Handle> {
    if spec.shape.merge(&input.shape())? == input.shape() {
        return Ok(input.clone());
    }
    cx.execute_one("EnsureShape", &[input], Attrs::new().with("shape", spec.shape.clone()))
}

impl Plan {
    /// Gives `ask` the feeds, fetches and targets of a call.
    fn request<T>(
        &self,
        ask: impl FnOnce(&Session, &[(&str, Tensor)], &[&str], &[&str]) -> Result<T>,
        arguments: impl IntoIterator<Item = Handle>,
    ) -> Result<T> {
        let feeds =
            iter::zip(self.body.feeds(), arguments).map(|(name, value)| Ok((name, value.tensor()?.clone())));
        let (feeds, fetches): (Vec<_>, Vec<_>) =
            (feeds.collect::<Result<_>>()?, self.body.fetches().collect());
        ask(&self.session, &feeds, &fetches, self.body.effect.as_deref().as_slice())
    }
}

impl fmt::Debug for Traced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut traced = f.debug_struct("Traced");
        traced.field("name", &self.name).field("nodes", &self.graph().len()).finish_non_exhaustive()
    }
}
