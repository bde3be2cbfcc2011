//! Turns the ops that a model issues into nodes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::body::{Body, Capture, Mark};
use super::symbol::{Origin, Symbol};
use super::traced::Traced;
use crate::autodiff::{CustomFn, Id, Tape};
use crate::context::Setting;
use crate::error::invalid;
use crate::graph::{Node, NodeId, Output};
use crate::op::{Attrs, OpDef, Outputs, Spec};
use crate::ops::Seeds;
use crate::{Context, DType, Handle, PartialShape, Result, Scope, Tensor};

/// A trace in progress.
pub(crate) struct Tracer {
    origin: Arc<Origin>,
    outer: Option<Rc<Tracer>>,
    body: RefCell<Body>,
    /// The node that stands for each value from outside.
    imported: RefCell<HashMap<Id, Output>>,
    /// Watches nothing. It is paused just when a tape around a call would have to be.
    witness: Tape,
}

impl Context {
    /// Runs `model` once, on symbolic inputs of these types and shapes, and keeps its ops as a function.
    ///
    /// Tensors from outside become constants, and ops on constants alone run now. Variables are captured,
    /// so each call sees their values of that moment. Whatever else `model` does happens only this once.
    /// Remote tensors are captured too, and stay where they are.
    /// Values on a parallel or other custom device cannot be captured.
    pub fn trace<R: IntoIterator<Item = Handle>>(
        &self,
        name: &str,
        parameters: &[Spec],
        model: impl FnOnce(&Context, &[Handle]) -> Result<R>,
    ) -> Result<Traced> {
        let _pause = self.pause_recording();
        let tracer = Rc::new(Tracer {
            origin: Arc::new(Origin { name: name.to_owned() }),
            outer: self.tracer(),
            body: RefCell::default(),
            imported: RefCell::default(),
            witness: self.tape().only_watched(),
        });
        let _scope = self.enter(Setting::Trace(Some(Rc::clone(&tracer))));
        let body = || {
            let inputs: Vec<_> =
                parameters.iter().map(|spec| tracer.parameter(spec)).collect::<Result<_>>()?;
            let results: Vec<_> = model(self, &inputs)?.into_iter().collect();
            tracer.finish(&results)
        };
        Ok(Traced::new(name, body().map_err(|error| error.context(format_args!("tracing `{name}`")))?))
    }

    /// Whether this thread's ops go into a trace.
    pub fn is_tracing(&self) -> bool {
        self.tracer().is_some()
    }

    /// Runs this thread's ops at once, even within a trace, until the scope is dropped.
    pub fn untraced(&self) -> Scope {
        self.enter(Setting::Trace(None))
    }

    pub(crate) fn tracer(&self) -> Option<Rc<Tracer>> {
        self.setting(|setting| match setting {
            Setting::Trace(tracer) => Some(tracer.clone()),
            _ => None,
        })?
    }
}

impl Tracer {
    /// Adds a node for a bound op, unless the op is a constant that should run now.
    pub(crate) fn op(
        &self,
        op: &OpDef,
        attrs: &Attrs,
        inputs: &[&Handle],
    ) -> Result<Option<Outputs<Handle>>> {
        if !op.is_stateful() && !inputs.iter().any(|input| varies(input)) {
            return Ok(None);
        }
        let imported: Result<Vec<_>> = inputs.iter().map(|input| self.import(input)).collect();
        let (sources, specs): (Vec<_>, Vec<_>) =
            imported.map_err(|error| error.context(op.name()))?.into_iter().unzip();
        if let Some(known) = specs.first().and_then(|input| known_measure(op, attrs, &input.shape)) {
            return Ok(Some([Handle::from(known)].into()));
        }
        let outputs = op.infer(&specs, attrs.clone())?;
        let id = self.add(op.name(), op.name(), &sources, attrs.clone())?;
        if op.is_stateful() {
            self.follow_effects(id);
            self.body.borrow_mut().effect = Some(self.name_of(id));
        }
        if self.witness.is_paused() {
            self.mark(id, Mark::Hidden);
        }
        Ok(Some(
            outputs
                .into_iter()
                .enumerate()
                .map(|(index, spec)| self.symbol(id.output(index), spec))
                .collect(),
        ))
    }

    /// The outputs of a custom function, behind a node that keeps its gradient for tapes around a call.
    pub(crate) fn custom(
        &self,
        inputs: &[&Handle],
        outputs: &[&Handle],
        gradient: &Arc<CustomFn>,
    ) -> Result<Option<Outputs<Handle>>> {
        if self.witness.is_paused() || !outputs.iter().chain(inputs).any(|value| varies(value)) {
            return Ok(None);
        }
        let imported: Result<Vec<_>> = outputs.iter().chain(inputs).map(|value| self.import(value)).collect();
        let (sources, specs): (Vec<_>, Vec<_>) = imported?.into_iter().unzip();
        let dtypes: Vec<_> = specs.iter().map(|spec| spec.dtype).collect();
        let id = self.add("IdentityN", "IdentityN", &sources, Attrs::new().with("T", dtypes))?;
        self.mark(id, Mark::Custom { outputs: outputs.len(), gradient: Arc::clone(gradient) });
        let specs = specs.into_iter().take(outputs.len()).enumerate();
        Ok(Some(specs.map(|(index, spec)| self.symbol(id.output(index), spec)).collect()))
    }

    /// A seed that each call draws from `seeds`.
    pub(crate) fn seed(&self, seeds: &Arc<Seeds>) -> Result<Handle> {
        let spec = Spec::new(DType::I64, PartialShape::new([Some(2)]));
        Ok(self.symbol(self.capture("seed", &spec, Capture::Seed(Arc::clone(seeds)))?, spec))
    }

    fn parameter(&self, spec: &Spec) -> Result<Handle> {
        let spec = Spec::new(spec.dtype, spec.shape.clone());
        let (id, symbol) = (self.placeholder("input", &spec)?, spec.clone());
        let name = self.name_of(id);
        self.body.borrow_mut().parameters.push((name, spec));
        Ok(self.symbol(id.output(0), symbol))
    }

    fn finish(&self, results: &[Handle]) -> Result<Body> {
        for (index, result) in results.iter().enumerate() {
            let (source, spec) =
                self.import(result).map_err(|error| error.context(format_args!("result {index}")))?;
            let id = self.add("output", "Identity", &[source], Attrs::new().with("T", spec.dtype))?;
            // Whoever fetches a result from the exported graph gets the effects with it.
            self.follow_effects(id);
            let name = self.name_of(id);
            self.body.borrow_mut().results.push((name, Spec::new(spec.dtype, spec.shape)));
        }
        let mut body = self.body.take();
        body.prune();
        Ok(body)
    }

    /// The output that stands for `value` in this graph, and what is known of it.
    fn import(&self, value: &Handle) -> Result<(Output, Spec)> {
        if let Some(device) = value.custom_device() {
            let what = if value.dtype() == DType::Resource { "variable" } else { "tensor" };
            let message = format!(
                "a trace cannot capture a {what} on {}; run the step eagerly, or use a {what} on a CPU or a worker",
                device.name()
            );
            return Err(crate::Error::new(crate::ErrorKind::Unsupported, message));
        }
        let spec = match value.as_symbol() {
            Some(symbol) if self.made(symbol) => return Ok((symbol.output, symbol.spec.clone())),
            Some(symbol) if self.is_within(symbol) => symbol.spec.clone(),
            Some(symbol) => return Err(symbol.escaped()),
            None if value.as_remote().is_some() => value.spec(),
            None => value.tensor()?.clone().into(),
        };
        let id = value.identity().id();
        if let Some(&output) = self.imported.borrow().get(&id) {
            return Ok((output, spec));
        }
        let output = match &spec.value {
            _ if spec.dtype == DType::Resource => {
                self.capture("variable", &spec, Capture::Value(value.clone()))?
            }
            None => self.capture("captured", &spec, Capture::Value(value.clone()))?,
            Some(tensor) => {
                let attrs = Attrs::new().with("dtype", spec.dtype).with("value", tensor.clone());
                self.add("Const", "Const", &[], attrs)?.output(0)
            }
        };
        self.imported.borrow_mut().insert(id, output);
        Ok((output, spec))
    }

    fn made(&self, symbol: &Symbol) -> bool {
        Arc::ptr_eq(&self.origin, &symbol.origin)
    }

    fn is_within(&self, symbol: &Symbol) -> bool {
        self.outer.as_ref().is_some_and(|outer| outer.made(symbol) || outer.is_within(symbol))
    }

    fn capture(&self, base: &str, spec: &Spec, capture: Capture) -> Result<Output> {
        let id = self.placeholder(base, spec)?;
        let name = self.name_of(id);
        self.body.borrow_mut().captures.push((name, capture));
        Ok(id.output(0))
    }

    fn placeholder(&self, base: &str, spec: &Spec) -> Result<NodeId> {
        if spec.shape.rank().is_some_and(|rank| rank > crate::Shape::MAX_RANK) {
            return Err(invalid!("a parameter's rank is at most {}", crate::Shape::MAX_RANK));
        }
        self.add(
            base,
            "Placeholder",
            &[],
            Attrs::new().with("dtype", spec.dtype).with("shape", spec.shape.clone()),
        )
    }

    fn add(&self, base: &str, op: &str, inputs: &[Output], attrs: Attrs) -> Result<NodeId> {
        let graph = &mut self.body.borrow_mut().graph;
        let name = graph.unique_name(base);
        graph.add(Node::new(name, op).with_inputs(inputs.iter().copied()).with_attrs(attrs))
    }

    fn follow_effects(&self, id: NodeId) {
        let Body { graph, effect, .. } = &mut *self.body.borrow_mut();
        let last = effect.as_deref().and_then(|name| graph.find(name));
        graph.node_mut(id).control.extend(last);
    }

    fn mark(&self, id: NodeId, mark: Mark) {
        let name = self.name_of(id);
        self.body.borrow_mut().marks.insert(name, mark);
    }

    fn name_of(&self, id: NodeId) -> String {
        self.body.borrow().graph[id].name().to_owned()
    }

    fn symbol(&self, output: Output, spec: Spec) -> Handle {
        Handle::symbolic(Symbol { origin: Arc::clone(&self.origin), output, spec })
    }
}

/// Whether the value, or what it refers to, can differ between calls.
fn varies(value: &Handle) -> bool {
    value.is_symbolic() || value.dtype() == DType::Resource
}

/// The result of an op that only measures its input, if the shape tells it.
fn known_measure(op: &OpDef, attrs: &Attrs, shape: &PartialShape) -> Option<Tensor> {
    let (values, is_scalar) = match op.name() {
        "Rank" => (vec![shape.rank()?], true),
        "Size" => (vec![shape.to_shape()?.elements().ok()?], true),
        "Shape" => (shape.to_shape()?.dims().to_vec(), false),
        _ => return None,
    };
    fn all<T: TryFrom<usize>>(values: Vec<usize>) -> Option<Vec<T>> {
        values.into_iter().map(|value| value.try_into().ok()).collect()
    }
    let vector = match attrs.dtype("out_type") {
        Ok(DType::I64) => Tensor::vector(all::<i64>(values)?),
        _ => Tensor::vector(all::<i32>(values)?),
    };
    if is_scalar { vector.reshape(crate::Shape::default()).ok() } else { Some(vector) }
}
