//! The list that a variant tensor holds.

use super::rows::check_room;
use super::slots::Slots;
use crate::error::invalid;
use crate::op::{Attrs, Outputs};
use crate::{DType, PartialShape, Result, Shape, Tensor, Variant};

/// Lists are dropped recursively, so lists of lists cannot go deeper than this.
const MAX_NESTING: usize = 16;

#[derive(Clone)]
pub(super) struct List {
    dtype: DType,
    element: PartialShape,
    slots: Slots,
    length: u32,
    max_length: u32,
    nesting: usize,
}

impl List {
    /// A list of `length` unset items, which can grow to `max_length`.
    pub(super) fn new(
        attrs: &Attrs,
        element: PartialShape,
        length: u32,
        max_length: Option<u32>,
    ) -> Result<Self> {
        let (dtype, max_length) = (attrs.dtype("element_dtype")?, max_length.unwrap_or(i32::MAX as u32));
        Ok(Self { dtype, element, slots: Slots::default(), length, max_length, nesting: 0 })
    }

    /// The list in `handle`, which must hold the op's `element_dtype` if it has one.
    pub(super) fn of<'a>(attrs: &Attrs, handle: &'a Tensor) -> Result<&'a Self> {
        let [variant] = handle.as_slice::<Variant>()? else {
            return Err(invalid!("a list must be a scalar, but has shape {}", handle.shape()));
        };
        let list = variant.get::<Self>()?;
        match attrs.dtype("element_dtype") {
            Ok(dtype) if dtype != list.dtype => Err(invalid!("the list holds {}, not {dtype}", list.dtype)),
            _ => Ok(list),
        }
    }

    pub(super) fn into_outputs(self) -> Outputs<Tensor> {
        [Tensor::scalar(Variant::new(self))].into()
    }

    pub(super) fn len(&self) -> u32 {
        self.length
    }

    /// What is known of the shape of every item.
    pub(super) fn element(&self) -> &PartialShape {
        &self.element
    }

    /// `None` if the item is unset.
    pub(super) fn item(&self, at: u32) -> Option<&Tensor> {
        self.slots.get(at)
    }

    pub(super) fn position(&self, index: i64) -> Result<u32> {
        let fits = u32::try_from(index).ok().filter(|&at| at < self.length);
        fits.ok_or_else(|| invalid!("index {index} is outside a list of {} items", self.length))
    }

    /// Sets an item, and grows the list if it ends before it.
    pub(super) fn set(&mut self, at: u32, item: Tensor) -> Result<()> {
        if at >= self.max_length {
            return Err(invalid!("the list cannot hold more than {} items", self.max_length));
        }
        if !self.element.admits(item.shape()) {
            return Err(invalid!(
                "an item of shape {} does not fit a list of {}",
                item.shape(),
                self.element
            ));
        }
        if self.dtype == DType::Variant {
            let inner = item.as_slice::<Variant>()?.iter().filter_map(|variant| variant.get::<Self>().ok());
            self.nesting = inner.map(|list| list.nesting + 1).fold(self.nesting, usize::max);
            if self.nesting > MAX_NESTING {
                return Err(invalid!("lists are nested more than {MAX_NESTING} deep"));
            }
        }
        self.length = self.length.max(at + 1);
        self.slots.set(at, item);
        Ok(())
    }

    /// The shape of the zeros that stand for an unset item.
    fn unset_shape(&self, hint: &PartialShape) -> Result<Shape> {
        let mut shape = self.element.merge(hint)?;
        if let (None, Some(item)) = (shape.to_shape(), self.slots.first()) {
            shape = shape.merge(&item.shape().into())?;
        }
        shape.to_shape().ok_or_else(|| invalid!("no item is set, and their shape is only known as {shape}"))
    }

    pub(super) fn get(&self, at: u32, hint: &PartialShape) -> Result<Tensor> {
        self.slots
            .get(at)
            .map_or_else(|| Tensor::zeros(self.dtype, self.unset_shape(hint)?), |item| Ok(item.clone()))
    }

    pub(super) fn stack(
        &self,
        positions: impl ExactSizeIterator<Item = u32>,
        hint: &PartialShape,
    ) -> Result<Tensor> {
        if positions.len() == 0 {
            return Tensor::zeros(self.dtype, Shape::from([0]).concat(self.unset_shape(hint)?.dims()));
        }
        check_room(positions.len())?;
        let (mut items, mut zeros) = (Vec::with_capacity(positions.len()), None::<Tensor>);
        for at in positions {
            items.push(match (self.slots.get(at), &zeros) {
                (Some(item), _) | (None, Some(item)) => item.clone(),
                (None, None) => zeros.insert(self.get(at, hint)?).clone(),
            });
        }
        Tensor::stack(&items)
    }
}
