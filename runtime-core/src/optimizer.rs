//! Rules that move variables against their gradients.
//!
//! ```
//! use tensorweir_runtime_core::Context;
//! use tensorweir_runtime_core::optimizer::{Adam, Optimizer};
//!
//! let cx = Context::new()?;
//! let variables = [cx.variable(0.0)?];
//! let mut adam = Adam::new(0.1);
//! for _ in 0..200 {
//!     adam.minimize(&cx, &variables, || cx.squared_difference(&variables[0], 3.0))?;
//! }
//! assert!((variables[0].read(&cx)?.to_scalar::<f32>()? - 3.0).abs() < 0.01);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! An update is one of TensorFlow's ops: `ResourceApplyGradientDescent`, `ResourceApplyKerasMomentum` or
//! `ResourceApplyAdam`. Unlike TensorFlow's, ours set tiny averages to zero, since they would decay into
//! denormal numbers, which are slow. An optimizer keeps its state on the device of the variable that it
//! belongs to.

use std::collections::hash_map::Entry;
use std::iter;

use foldhash::HashMap;

use crate::autodiff::Id;
use crate::error::invalid;
use crate::op::Attrs;
use crate::{Context, DType, Handle, Result, Variable};

/// A rule for updating variables, with the state that it keeps for each.
pub trait Optimizer {
    /// Takes one step. A variable whose gradient is `None` stays as it is. Gradients that are known not
    /// to fit are refused before any variable changes.
    fn apply(&mut self, cx: &Context, variables: &[Variable], gradients: &[Option<Handle>]) -> Result<()>;

    /// The variables in which the optimizer keeps its state, for a checkpoint. Those not yet needed
    /// are made now, so they can be restored before the first step. Names follow the order of `variables`.
    fn state(&mut self, cx: &Context, variables: &[Variable]) -> Result<Vec<(String, Variable)>>;

    /// Computes `loss` under a tape, takes one step, and returns the loss from before the step.
    ///
    /// It is an error if the loss depends on none of `variables`.
    fn minimize(
        &mut self,
        cx: &Context,
        variables: &[Variable],
        loss: impl FnOnce() -> Result<Handle>,
    ) -> Result<Handle>
    where
        Self: Sized,
    {
        let tape = cx.tape().only_watched();
        variables.iter().for_each(|variable| tape.watch(variable));
        let loss = loss()?;
        self.apply(cx, variables, &tape.gradient(&loss, variables)?)?;
        Ok(loss)
    }
}

/// Lets a program choose its optimizer at run time.
impl<T: Optimizer + ?Sized> Optimizer for Box<T> {
    fn apply(&mut self, cx: &Context, variables: &[Variable], gradients: &[Option<Handle>]) -> Result<()> {
        T::apply(self, cx, variables, gradients)
    }

    fn state(&mut self, cx: &Context, variables: &[Variable]) -> Result<Vec<(String, Variable)>> {
        T::state(self, cx, variables)
    }
}

/// Gradient descent, with momentum as Keras defines it: `v ← momentum·v − rate·g`, then `x ← x + v`.
#[derive(Debug)]
#[must_use]
pub struct Sgd {
    rate: f64,
    momentum: f64,
    nesterov: bool,
    velocity: Slot,
}

impl Sgd {
    /// With no momentum.
    pub fn new(rate: f64) -> Self {
        Self { rate, momentum: 0.0, nesterov: false, velocity: Slot::default() }
    }

    /// Sets the share of the velocity that a step keeps, from 0 to 1.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Uses Nesterov's momentum.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// Changes the learning rate, as a schedule does.
    pub fn set_rate(&mut self, rate: f64) {
        self.rate = rate;
    }
}

impl Optimizer for Sgd {
    fn apply(&mut self, cx: &Context, variables: &[Variable], gradients: &[Option<Handle>]) -> Result<()> {
        check_size("the learning rate", self.rate)?;
        if !(0.0..=1.0).contains(&self.momentum) {
            return Err(invalid!("momentum must be from 0 to 1, not {}", self.momentum));
        }
        for (variable, gradient) in pair_up(variables, gradients)? {
            let (x, rate) = (variable.handle(), cx.constant(self.rate, variable.dtype())?);
            if self.momentum == 0.0 {
                cx.execute("ResourceApplyGradientDescent", &[x, &rate, gradient], Attrs::new())?;
            } else {
                let momentum = cx.constant(self.momentum, variable.dtype())?;
                let inputs = [x, self.velocity.of(cx, variable)?.handle(), &rate, gradient, &momentum];
                cx.execute(
                    "ResourceApplyKerasMomentum",
                    &inputs,
                    Attrs::new().with("use_nesterov", self.nesterov),
                )?;
            }
        }
        Ok(())
    }

    fn state(&mut self, cx: &Context, variables: &[Variable]) -> Result<Vec<(String, Variable)>> {
        if self.momentum == 0.0 { Ok(Vec::new()) } else { self.velocity.named(cx, "sgd/velocity", variables) }
    }
}

/// Adam, in TensorFlow's form and with Keras's defaults.
#[derive(Debug)]
#[must_use]
pub struct Adam {
    rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    steps: Option<Variable>,
    m: Slot,
    v: Slot,
}

impl Adam {
    /// With betas of 0.9 and 0.999, and an epsilon of 1e-7.
    pub fn new(rate: f64) -> Self {
        Self { rate, betas: [0.9, 0.999], epsilon: 1e-7, steps: None, m: Slot::default(), v: Slot::default() }
    }

    /// Sets the decay of the averages of the gradient and of its square. Each is at least 0 and below 1.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { betas: [beta1, beta2], ..self }
    }

    /// Sets what is added to the divisor.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Changes the learning rate, as a schedule does.
    pub fn set_rate(&mut self, rate: f64) {
        self.rate = rate;
    }

    fn steps(&mut self, cx: &Context) -> Result<&Variable> {
        match &mut self.steps {
            Some(steps) => Ok(steps),
            unset => Ok(unset.insert(cx.variable(0_i64)?)),
        }
    }

    /// A beta that `dtype` rounds to 1 would make every step zero.
    fn check_betas(&self, dtype: DType) -> Result<()> {
        let limit = 1.0 - (-1.0 - f64::from(dtype.mantissa_digits().unwrap_or_default())).exp2();
        match self.betas.iter().find(|beta| !(0.0..limit).contains(*beta)) {
            Some(beta) => {
                Err(invalid!("Adam's betas must be at least 0 and, in {dtype}, below 1; {beta} is not"))
            }
            None => Ok(()),
        }
    }

    /// The scalar inputs of `ResourceApplyAdam`, in order.
    fn scalars(&self, cx: &Context, step: &Handle, dtype: DType) -> Result<[Handle; 6]> {
        let constant = |value: f64| cx.constant(value, dtype);
        let (beta1, beta2) = (constant(self.betas[0])?, constant(self.betas[1])?);
        let step = cx.cast(step, dtype)?;
        let (power1, power2) = (cx.pow(&beta1, &step)?, cx.pow(&beta2, &step)?);
        Ok([power1, power2, constant(self.rate)?, beta1, beta2, constant(self.epsilon)?])
    }
}

impl Optimizer for Adam {
    fn apply(&mut self, cx: &Context, variables: &[Variable], gradients: &[Option<Handle>]) -> Result<()> {
        check_size("the learning rate", self.rate)?;
        check_size("epsilon", self.epsilon)?;
        let mut pairs = pair_up(variables, gradients)?;
        pairs.iter().try_for_each(|(variable, _)| self.check_betas(variable.dtype()))?;
        let _pause = cx.pause_recording();
        let steps = self.steps(cx)?;
        steps.assign_add(cx, 1)?;
        let step = steps.read(cx)?;
        pairs.sort_by_key(|(variable, _)| variable.dtype().name());
        for group in pairs.chunk_by(|a, b| a.0.dtype() == b.0.dtype()) {
            let [power1, power2, rate, beta1, beta2, epsilon] =
                &self.scalars(cx, &step, group[0].0.dtype())?;
            for &(variable, gradient) in group {
                let (m, v) = (self.m.of(cx, variable)?.handle(), self.v.of(cx, variable)?.handle());
                let inputs = [variable.handle(), m, v, power1, power2, rate, beta1, beta2, epsilon, gradient];
                cx.execute("ResourceApplyAdam", &inputs, Attrs::new())?;
            }
        }
        Ok(())
    }

    fn state(&mut self, cx: &Context, variables: &[Variable]) -> Result<Vec<(String, Variable)>> {
        let mut state = vec![("adam/steps".to_owned(), self.steps(cx)?.clone())];
        state.extend(self.m.named(cx, "adam/m", variables)?);
        state.extend(self.v.named(cx, "adam/v", variables)?);
        Ok(state)
    }
}

/// For each variable, another like it that starts as zeros.
#[derive(Debug, Default)]
struct Slot(HashMap<Id, Variable>);

impl Slot {
    fn of(&mut self, cx: &Context, variable: &Variable) -> Result<&Variable> {
        Ok(match self.0.entry(variable.handle().identity().id()) {
            Entry::Occupied(slot) => slot.into_mut(),
            Entry::Vacant(slot) => {
                let _now = cx.untraced();
                let _scope = cx.place_on(&variable.handle().device().to_string())?;
                slot.insert(cx.variable(cx.zeros_like(variable)?)?)
            }
        })
    }

    fn named(
        &mut self,
        cx: &Context,
        prefix: &str,
        variables: &[Variable],
    ) -> Result<Vec<(String, Variable)>> {
        let named = |(index, variable)| Ok((format!("{prefix}/{index}"), self.of(cx, variable)?.clone()));
        variables.iter().enumerate().map(named).collect()
    }
}

fn check_size(what: &str, value: f64) -> Result<()> {
    if value.is_finite() && value >= 0.0 {
        return Ok(());
    }
    Err(invalid!("{what} must be finite and at least 0, not {value}"))
}

/// The variables that have a gradient, each with it.
fn pair_up<'a>(
    variables: &'a [Variable],
    gradients: &'a [Option<Handle>],
) -> Result<Vec<(&'a Variable, &'a Handle)>> {
    if variables.len() != gradients.len() {
        return Err(invalid!("there are {} gradients for {} variables", gradients.len(), variables.len()));
    }
    let mut pairs = Vec::with_capacity(variables.len());
    for (index, (variable, gradient)) in iter::zip(variables, gradients).enumerate() {
        let Some(gradient) = gradient else { continue };
        let (dtype, shape) = (variable.dtype(), variable.shape());
        if !dtype.is_float() || gradient.dtype() != dtype || shape.merge(&gradient.shape()).is_err() {
            let given = format!("{} {}", gradient.dtype(), gradient.shape());
            return Err(invalid!(
                "variable {index} is {dtype} {shape}, and cannot take a gradient of {given}"
            ));
        }
        pairs.push((variable, gradient));
    }
    if pairs.is_empty() {
        return Err(invalid!(
            "no variable has a gradient; the loss must be computed from them while the tape records"
        ));
    }
    Ok(pairs)
}
