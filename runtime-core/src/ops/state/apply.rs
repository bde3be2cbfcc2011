//! The optimizers' updates, each one pass over a variable and its slots.

use std::{array, iter, ptr};

use smallvec::SmallVec;

use super::{Storage, no_outputs, resource};
use crate::error::invalid;
use crate::kernel::{in_parallel, through_f32};
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs};
use crate::tensor::{Primitive, Real, dispatch};
use crate::{DType, Result, Tensor};

const fn typed(name: &'static str) -> Arg {
    Arg::typed(name, "T")
}

// An update always holds its variables' locks, whatever `use_locking` says.
const ATTRS: &[AttrDef] =
    &[AttrDef::dtype("T", DType::FLOATS), AttrDef::flag("use_locking"), AttrDef::flag("use_nesterov")];

pub(super) static GRADIENT_DESCENT: OpDef =
    OpDef::new("ResourceApplyGradientDescent", no_outputs, |_, inputs| {
        apply(&GRADIENT_DESCENT, inputs, 2, Descent)
    })
    .with_inputs(&[resource("var"), typed("alpha"), typed("delta")])
    .with_attrs(ATTRS.split_at(2).0)
    .stateful();

pub(super) static KERAS_MOMENTUM: OpDef =
    OpDef::new("ResourceApplyKerasMomentum", no_outputs, |attrs, inputs| {
        apply(&KERAS_MOMENTUM, inputs, 3, Momentum { nesterov: nesterov(attrs)? })
    })
    .with_inputs(&[resource("var"), resource("accum"), typed("lr"), typed("grad"), typed("momentum")])
    .with_attrs(ATTRS)
    .stateful();

pub(super) static ADAM: OpDef = OpDef::new("ResourceApplyAdam", no_outputs, |attrs, inputs| {
    apply(&ADAM, inputs, 9, Adam { nesterov: nesterov(attrs)? })
})
.with_inputs(&[
    resource("var"),
    resource("m"),
    resource("v"),
    typed("beta1_power"),
    typed("beta2_power"),
    typed("lr"),
    typed("beta1"),
    typed("beta2"),
    typed("epsilon"),
    typed("grad"),
])
.with_attrs(ATTRS)
.stateful();

fn nesterov(attrs: &Attrs) -> Result<bool> {
    attrs.bool("use_nesterov")
}

/// The arithmetic of an op whose first `N` inputs are variables.
trait Update<const N: usize>: Sync {
    /// About how many simple operations an element takes.
    const COST: usize;

    /// All slices are equally long, and `scalars` are the op's other inputs, in order.
    fn run<T: Real>(&self, state: [&mut [T]; N], gradient: &[T], scalars: &[T]);
}

struct Descent;

impl Update<1> for Descent {
    const COST: usize = 1;

    #[inline(always)]
    fn run<T: Real>(&self, [var]: [&mut [T]; 1], gradient: &[T], scalars: &[T]) {
        let rate = scalars[0];
        for (var, &gradient) in iter::zip(var, gradient) {
            *var -= rate * gradient;
        }
    }
}

struct Momentum {
    nesterov: bool,
}

impl Update<2> for Momentum {
    const COST: usize = 2;

    #[inline(always)]
    fn run<T: Real>(&self, [var, velocity]: [&mut [T]; 2], gradient: &[T], scalars: &[T]) {
        let (rate, momentum, nesterov) = (scalars[0], scalars[1], self.nesterov);
        for ((var, velocity), &gradient) in iter::zip(var, velocity).zip(gradient) {
            let step = rate * gradient;
            *velocity = flush(*velocity * momentum - step, negligible());
            *var += if nesterov { *velocity * momentum - step } else { *velocity };
        }
    }
}

struct Adam {
    nesterov: bool,
}

impl Update<3> for Adam {
    const COST: usize = 4;

    #[inline(always)]
    fn run<T: Real>(&self, [var, m, v]: [&mut [T]; 3], gradient: &[T], scalars: &[T]) {
        let [beta1_power, beta2_power, rate, beta1, beta2, epsilon] = array::from_fn(|index| scalars[index]);
        let alpha = rate * (T::one() - beta2_power).sqrt() / (T::one() - beta1_power);
        let (rest1, rest2, nesterov) = (T::one() - beta1, T::one() - beta2, self.nesterov);
        let (tiny, tiny_root) = (negligible::<T>(), negligible::<T>().sqrt());
        for (((var, m), v), &gradient) in iter::zip(var, m).zip(v).zip(gradient) {
            let (gradient, root) = (flush(gradient, tiny), flush(gradient, tiny_root));
            *m = flush(*m + (gradient - *m) * rest1, tiny);
            *v = flush(*v + (root * root - *v) * rest2, tiny);
            let direction = if nesterov { gradient * rest1 + beta1 * *m } else { *m };
            *var -= direction * alpha / (v.sqrt() + epsilon);
        }
    }
}

/// Where a gradient is zero its averages decay into denormal numbers, on which a CPU is many times
/// slower. They become zero at this size, early enough that their products stay normal too.
#[inline(always)]
fn negligible<T: Real>() -> T {
    T::min_positive_value() / T::epsilon()
}

/// NaN passes through.
#[inline(always)]
fn flush<T: Real>(x: T, least: T) -> T {
    if x.abs() < least { T::zero() } else { x }
}

/// Checks everything before changing anything. `gradient` is that input's index.
fn apply<const N: usize>(
    op: &OpDef,
    inputs: &[&Tensor],
    gradient: usize,
    update: impl Update<N>,
) -> Result<Outputs<Tensor>> {
    let scalars = read_scalars(op, inputs, gradient)?;
    let gradient = inputs[gradient];
    let mut locked = lock(op, &inputs[..N], gradient)?;
    let mut state: SmallVec<[&mut Tensor; 3]> = locked.iter_mut().map(|value| &mut **value).collect();
    let run = |state: &mut [&mut Tensor], gradient: &Tensor| dispatch!(real gradient.dtype(), T => run_in_blocks::<T, N, _>(&update, state, gradient, &scalars));
    if matches!(gradient.dtype(), DType::F32 | DType::F64) {
        run(&mut state, gradient)?;
    } else {
        let halves: Vec<&Tensor> = state.iter().map(|value| &**value).chain([gradient]).collect();
        let updated = through_f32(&halves, |wide| {
            let mut state: Outputs<Tensor> = wide[..N].iter().copied().cloned().collect();
            run(&mut state.iter_mut().collect::<Vec<_>>(), wide[N])?;
            Ok(state)
        })?;
        iter::zip(state, updated).for_each(|(value, updated)| *value = updated);
    }
    Ok(Outputs::new())
}

fn read_scalars(op: &OpDef, inputs: &[&Tensor], gradient: usize) -> Result<SmallVec<[f64; 6]>> {
    let others = iter::zip(op.inputs(), inputs).enumerate().filter(|&(index, _)| index != gradient);
    others
        .filter(|(_, (_, input))| input.dtype() != DType::Resource)
        .map(|(_, (arg, input))| match input.shape().rank() {
            0 => dispatch!(float input.dtype(), T => input.to_scalar::<T>().map(Primitive::cast)),
            _ => Err(invalid!("`{}` must be a scalar, not of shape {}", arg.name, input.shape())),
        })
        .collect()
}

type Locked<'a> = parking_lot::MappedMutexGuard<'a, Tensor>;

/// Locks are taken in the order of their addresses, so that updates cannot wait for each other.
fn lock<'a>(op: &OpDef, variables: &[&'a Tensor], gradient: &Tensor) -> Result<SmallVec<[Locked<'a>; 3]>> {
    let mut storages: SmallVec<[(usize, &Storage); 3]> = variables
        .iter()
        .enumerate()
        .map(|(index, handle)| Ok((index, Storage::of(handle)?)))
        .collect::<Result<_>>()?;
    storages.sort_unstable_by_key(|&(_, storage)| ptr::from_ref(storage));
    let name = |index: usize| op.inputs()[index].name;
    if let Some(pair) = storages.windows(2).find(|pair| ptr::eq(pair[0].1, pair[1].1)) {
        return Err(invalid!("`{}` and `{}` are the same variable", name(pair[0].0), name(pair[1].0)));
    }
    let mut locked = SmallVec::<[_; 3]>::new();
    for (index, storage) in storages {
        let value = storage
            .lock(gradient.dtype())
            .map_err(|error| error.context(format_args!("`{}`", name(index))))?;
        if value.shape() != gradient.shape() {
            let (name, shape) = (name(index), value.shape());
            return Err(invalid!(
                "`{name}` has shape {shape}, but the gradient has shape {}",
                gradient.shape()
            ));
        }
        locked.push((index, value));
    }
    locked.sort_unstable_by_key(|&(index, _)| index);
    Ok(locked.into_iter().map(|(_, value)| value).collect())
}

fn run_in_blocks<T: Real, const N: usize, U: Update<N>>(
    update: &U,
    state: &mut [&mut Tensor],
    gradient: &Tensor,
    scalars: &[f64],
) -> Result<()> {
    const BLOCK: usize = 4096;
    let scalars: SmallVec<[T; 6]> =
        scalars.iter().map(|&scalar| <T as Primitive>::from_f64(scalar)).collect();
    let mut state: SmallVec<[_; 3]> =
        state.iter_mut().map(|value| Ok(value.make_mut::<T>()?.chunks_mut(BLOCK))).collect::<Result<_>>()?;
    let mut blocks: Vec<([&mut [T]; N], &[T])> = (gradient.as_slice::<T>()?.chunks(BLOCK))
        .map(|gradient| (array::from_fn(|index| state[index].next().unwrap_or_default()), gradient))
        .collect();
    in_parallel(
        &mut blocks,
        1,
        BLOCK * U::COST,
        #[inline(always)]
        |_, blocks| {
            for (state, gradient) in blocks {
                update.run(state.each_mut().map(|values| &mut **values), gradient, &scalars);
            }
        },
    );
    Ok(())
}
