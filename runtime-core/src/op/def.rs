//! The definition of an op.

use std::iter;

use smallvec::SmallVec;

use super::attrs::NODE_STATE;
use super::{Arg, ArgType, AttrDef, Attrs, Backward};
use crate::error::invalid;
use crate::{Context, DType, Handle, PartialShape, Resource, Result, Tensor};

/// The outputs of one op, in order. It derefs to a slice, and holds one output without allocating.
pub type Outputs<T> = SmallVec<[T; 1]>;

/// Gives the shape of each output. Attributes and input types already fit the signature.
pub type ShapeFn = fn(&Attrs, &[Spec]) -> Result<Vec<PartialShape>>;

/// Computes the outputs. Attributes and input types already fit the signature; shapes are unchecked.
pub type KernelFn = fn(&Attrs, &[&Tensor]) -> Result<Outputs<Tensor>>;

/// Gives each input's gradient, or `None`. It works by running ops, so it is differentiable too.
pub type GradientFn = fn(&Context, &Backward<'_>) -> Result<Vec<Option<Handle>>>;

/// Lays out constant weights, an op's second input, as its kernel reads them fastest. The kernel is then given the
/// result in their place.
pub(crate) type PrepareFn = fn(&Attrs, &Tensor) -> Option<Tensor>;

/// The [`ShapeFn`] of an op whose one output is shaped like its first input.
pub fn same_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(inputs.iter().take(1).map(|input| input.shape.clone()).collect())
}

/// The most tensors in one list of outputs.
const MAX_OUTPUTS: usize = 1 << 20;

/// What is known of a tensor before it is computed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Spec {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: PartialShape,
    /// Its value, if it is a constant. Some output shapes depend on one.
    pub value: Option<Tensor>,
}

impl Spec {
    /// A tensor of unknown value.
    pub fn new(dtype: DType, shape: PartialShape) -> Self {
        Self { dtype, shape, value: None }
    }
}

impl From<Tensor> for Spec {
    fn from(value: Tensor) -> Self {
        Self { dtype: value.dtype(), shape: value.shape().into(), value: Some(value) }
    }
}

/// Everything about one op. See the [module](super) for an example.
#[derive(Debug)]
pub struct OpDef {
    name: &'static str,
    inputs: &'static [Arg],
    outputs: &'static [Arg],
    attrs: &'static [AttrDef],
    shape: ShapeFn,
    kernel: KernelFn,
    gradient: Option<GradientFn>,
    is_stateful: bool,
    node_state: Option<fn() -> Resource>,
    prepare: Option<PrepareFn>,
}

impl OpDef {
    /// An op with an empty signature and no gradient.
    pub const fn new(name: &'static str, shape: ShapeFn, kernel: KernelFn) -> Self {
        Self {
            name,
            inputs: &[],
            outputs: &[],
            attrs: &[],
            shape,
            kernel,
            gradient: None,
            is_stateful: false,
            node_state: None,
            prepare: None,
        }
    }

    /// Declares the inputs.
    #[must_use]
    pub const fn with_inputs(self, inputs: &'static [Arg]) -> Self {
        Self { inputs, ..self }
    }

    /// Declares the outputs.
    #[must_use]
    pub const fn with_outputs(self, outputs: &'static [Arg]) -> Self {
        Self { outputs, ..self }
    }

    /// Declares the attributes.
    #[must_use]
    pub const fn with_attrs(self, attrs: &'static [AttrDef]) -> Self {
        Self { attrs, ..self }
    }

    /// Makes the op differentiable.
    #[must_use]
    pub const fn with_gradient(self, gradient: GradientFn) -> Self {
        Self { gradient: Some(gradient), ..self }
    }

    /// Says that the op reads or changes state, so that two runs on the same inputs are not the same.
    #[must_use]
    pub const fn stateful(self) -> Self {
        Self { is_stateful: true, ..self }
    }

    /// Makes the op stateful, with state for each node of a session. The kernel finds it in [`Attrs::node_state`].
    pub(crate) const fn with_node_state(self, new: fn() -> Resource) -> Self {
        Self { node_state: Some(new), ..self.stateful() }
    }

    /// Gives the op a step that runs once, when a plan is made.
    pub(crate) const fn with_prepare(self, prepare: PrepareFn) -> Self {
        Self { prepare: Some(prepare), ..self }
    }

    /// What the kernel would rather have than these constant `weights`, if anything.
    pub(crate) fn prepare(&self, attrs: &Attrs, weights: &Tensor) -> Option<Tensor> {
        self.prepare?(attrs, weights)
    }

    /// Adds new state, if the op keeps any, to the bound attributes of one node.
    pub(crate) fn for_node(&self, mut attrs: Attrs) -> Attrs {
        if let Some(new) = self.node_state {
            attrs.push(NODE_STATE, Tensor::scalar(new()).into());
        }
        attrs
    }

    /// See [`stateful`](Self::stateful).
    pub fn is_stateful(&self) -> bool {
        self.is_stateful
    }

    /// TensorFlow's name for the op.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &'static [Arg] {
        self.inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &'static [Arg] {
        self.outputs
    }

    /// The attributes.
    pub fn attrs(&self) -> &'static [AttrDef] {
        self.attrs
    }

    /// The gradient, if the op has one.
    pub fn gradient(&self) -> Option<GradientFn> {
        self.gradient
    }

    /// Checks input types and attributes against the signature, and completes the attributes with
    /// those that the inputs imply and with defaults.
    pub fn bind(&self, inputs: &[DType], mut attrs: Attrs) -> Result<Attrs> {
        if let Some((name, _)) = attrs.iter().find(|(name, _)| self.attrs.iter().all(|def| def.name != *name))
        {
            return Err(invalid!("there is no attribute `{name}`"));
        }
        let wrong_count = || {
            let names: Vec<_> = self.inputs.iter().map(|arg| arg.name).collect();
            invalid!("{} inputs do not fit ({})", inputs.len(), names.join(", "))
        };
        let mut rest = inputs;
        for (index, arg) in self.inputs.iter().enumerate() {
            let count =
                arg.count(&attrs).or_else(|| arg.share(rest.len(), &self.inputs[index + 1..], &attrs));
            let given = count.and_then(|count| rest.split_off(..count)).ok_or_else(wrong_count)?;
            arg.bind(given, &mut attrs)?;
        }
        if !rest.is_empty() {
            return Err(wrong_count());
        }
        self.attrs.iter().try_for_each(|def| def.bind(&mut attrs))?;
        if self.outputs.iter().any(|arg| matches!(arg.kind, ArgType::Repeated(..) | ArgType::Several(..))) {
            self.output_types(&attrs)?;
        }
        Ok(attrs)
    }

    /// The type of each output, given attributes that [`bind`](Self::bind) has completed.
    pub fn output_types(&self, attrs: &Attrs) -> Result<Outputs<DType>> {
        let mut dtypes = Outputs::new();
        for arg in self.outputs {
            let count = arg.count(attrs).filter(|&count| count <= MAX_OUTPUTS);
            let count =
                count.ok_or_else(|| invalid!("`{}` must be from 0 to {MAX_OUTPUTS} tensors", arg.name))?;
            match arg.kind {
                ArgType::Fixed(dtype) | ArgType::Repeated(_, dtype) => {
                    dtypes.extend(iter::repeat_n(dtype, count))
                }
                ArgType::Typed(attr) | ArgType::Several(_, attr) => {
                    dtypes.extend(iter::repeat_n(attrs.dtype(attr)?, count));
                }
                ArgType::List(attr) => dtypes.extend_from_slice(attrs.dtypes(attr)?),
            }
        }
        Ok(dtypes)
    }

    /// The type and partial shape of each output, without running anything.
    pub fn infer(&self, inputs: &[Spec], attrs: Attrs) -> Result<Vec<Spec>> {
        self.infer_unnamed(inputs, attrs).map_err(|error| error.context(self.name))
    }

    fn infer_unnamed(&self, inputs: &[Spec], attrs: Attrs) -> Result<Vec<Spec>> {
        let attrs = self.bind(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>(), attrs)?;
        let (dtypes, shapes) = (self.output_types(&attrs)?, (self.shape)(&attrs, inputs)?);
        if dtypes.len() != shapes.len() {
            return Err(invalid!(
                "the shape function gave {} shapes for {} outputs",
                shapes.len(),
                dtypes.len()
            ));
        }
        Ok(iter::zip(dtypes, shapes).map(|(dtype, shape)| Spec::new(dtype, shape)).collect())
    }

    /// The shape function alone, for an op that is built on this one.
    pub(crate) fn shapes(&self, attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
        (self.shape)(attrs, inputs)
    }

    /// `attrs` come from [`bind`](Self::bind) with the types of `inputs`.
    pub(crate) fn compute(&self, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
        (self.kernel)(attrs, inputs)
    }
}
