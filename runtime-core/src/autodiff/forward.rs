//! Forward-mode differentiation.

use std::cell::RefCell;
use std::rc::Rc;
use std::{fmt, iter};

use super::Source;
use super::identity::Mark;
use super::node::WeakList;
use super::recorder::{Pause, Recorder, Switch};
use super::rule::{Rule, check_fit};
use crate::error::invalid;
use crate::op::{Attrs, Backward};
use crate::{Context, Handle, Result};

/// Computes Jacobian-vector products as this thread's ops run, until it is dropped.
///
/// A tangent is freed with its value, so memory does not grow with the length of a computation.
/// Tapes and accumulators made before this one see its work, which gives higher orders; those made
/// after it do not.
#[must_use = "an accumulator works only until it is dropped"]
pub struct Accumulator {
    cx: Context,
    tangents: Rc<Tangents>,
}

/// The part of an accumulator that its thread's list of recorders shares.
pub(super) struct Tangents {
    pub(super) switch: Switch,
    /// The values that hold a tangent of this accumulator.
    holders: RefCell<WeakList<Mark>>,
}

impl Context {
    /// Starts a forward accumulator.
    pub fn accumulator(&self) -> Accumulator {
        let tangents = Rc::new(Tangents { switch: Switch::new(), holders: RefCell::default() });
        Recorder::Accumulator(Rc::clone(&tangents)).start();
        Accumulator { cx: self.clone(), tangents }
    }
}

impl Accumulator {
    /// Gives `primal` a tangent of its own type and shape. Watching it again adds to the tangent.
    pub fn watch(&self, primal: impl Source, tangent: &Handle) -> Result<()> {
        let value = {
            let _pause = Pause::all();
            primal.value(&self.cx)?
        };
        if !value.dtype().is_float() {
            return Err(invalid!("only floats have tangents, not {}", value.dtype()));
        }
        check_fit(tangent, &value)?;
        let _pause = self.tangents.hide_own_work();
        let total = match self.jvp(&primal) {
            Some(earlier) => self.cx.add(&earlier, tangent)?,
            None => tangent.clone(),
        };
        self.tangents.set(primal.source(), total);
        Ok(())
    }

    /// The derivative of `value` along the watched tangents, or `None` if it does not depend on them.
    pub fn jvp(&self, value: impl Source) -> Option<Handle> {
        value.source().identity().tangent(self.tangents.switch.id)
    }

    /// Hides ops from this accumulator while the guard lives.
    pub fn pause(&self) -> Pause {
        Pause::of(|id| id == self.tangents.switch.id)
    }
}

impl Drop for Accumulator {
    fn drop(&mut self) {
        let Tangents { switch, holders } = &*self.tangents;
        switch.stop();
        holders.take().alive().for_each(|mark| drop(mark.take_tangent(switch.id)));
    }
}

impl fmt::Debug for Accumulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accumulator").finish_non_exhaustive()
    }
}

impl Tangents {
    /// Without this order, two accumulators would each differentiate the other's work without end.
    fn hide_own_work(&self) -> Pause {
        Pause::of(|id| id >= self.switch.id)
    }

    fn set(&self, value: &Handle, tangent: Handle) {
        let mark = value.identity().mark();
        if mark.take_tangent(self.switch.id).is_none() {
            self.holders.borrow_mut().push(mark);
        }
        mark.tangents.lock().push((self.switch.id, tangent));
    }

    /// Gives an op's outputs their tangents.
    pub(super) fn propagate(
        &self,
        cx: &Context,
        rule: &Rule,
        attrs: &Attrs,
        inputs: &[&Handle],
        outputs: &[Handle],
    ) -> Result<()> {
        let tangents: Vec<_> = inputs.iter().map(|input| input.identity().tangent(self.switch.id)).collect();
        if tangents.iter().all(Option::is_none) {
            return Ok(());
        }
        let _pause = self.hide_own_work();
        let inputs: Vec<Handle> = inputs.iter().copied().cloned().collect();
        let products = match rule.name() {
            "Identity" | "ReadVariableOp" => tangents,
            "AddN" => vec![Some(cx.add_n(&tangents.iter().flatten().collect::<Vec<_>>())?)],
            _ => transpose_gradient(cx, rule, Backward::new(attrs, &inputs, outputs, &[]), &tangents)
                .map_err(|error| error.context(format_args!("the tangent of {}", rule.name())))?,
        };
        for (output, product) in iter::zip(outputs, products) {
            if let Some(product) = product {
                self.set(output, product);
            }
        }
        Ok(())
    }
}

/// A gradient function is the linear map `u ↦ Jᵀu`. Its own gradient, at any `u`, is `t ↦ Jt`.
fn transpose_gradient(
    cx: &Context,
    rule: &Rule,
    op: Backward<'_>,
    tangents: &[Option<Handle>],
) -> Result<Vec<Option<Handle>>> {
    let pause = Pause::all();
    let dummy = |output: &Handle| cx.ones_like(output);
    let dummies: Vec<Option<Handle>> = op
        .outputs
        .iter()
        .map(|output| output.dtype().is_float().then(|| dummy(output)).transpose())
        .collect::<Result<_>>()?;
    drop(pause);

    let tape = cx.tape().only_watched();
    dummies.iter().flatten().for_each(|dummy| tape.watch(dummy));
    let needed: Vec<bool> = tangents.iter().map(Option::is_some).collect();
    let gradients = rule.apply(cx, Backward::new(op.attrs, op.inputs, op.outputs, &dummies), &needed)?;
    let targets: Vec<_> = iter::zip(&gradients, tangents)
        .filter_map(|(gradient, tangent)| Some((gradient.as_ref()?, tangent.as_ref())))
        .collect();
    let mut products = tape.weighted_gradient(&targets, dummies.iter().flatten())?.into_iter();
    Ok(dummies.iter().map(|dummy| dummy.as_ref().and_then(|_| products.next()?)).collect())
}
