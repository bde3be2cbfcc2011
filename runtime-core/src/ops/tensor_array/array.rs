//! The state of a tensor array.

use std::collections::HashMap;

use parking_lot::{Mutex, MutexGuard};

use crate::error::invalid;
use crate::op::Attrs;
use crate::{DType, PartialShape, Resource, Result, Tensor};

/// Items that can each be written once. Only its handles own it, so it is freed with the last of them.
pub(super) struct TensorArray {
    dtype: DType,
    element: PartialShape,
    size: usize,
    /// Only what has been written or read takes room, whatever the size.
    items: HashMap<usize, Item>,
    /// Stands for every item that is read without having been written.
    zeros: Option<Tensor>,
    grows: bool,
    clears_after_read: bool,
    has_one_shape: bool,
    is_closed: bool,
}

enum Item {
    Held(Tensor),
    Cleared,
}

impl TensorArray {
    /// The handle of a new array.
    pub(super) fn create(attrs: &Attrs, size: usize) -> Result<Tensor> {
        let array = Self {
            dtype: attrs.dtype("dtype")?,
            element: attrs.shape("element_shape")?.clone(),
            size,
            items: HashMap::new(),
            zeros: None,
            grows: attrs.bool("dynamic_size")?,
            clears_after_read: attrs.bool("clear_after_read")?,
            has_one_shape: attrs.bool("identical_element_shapes")?,
            is_closed: false,
        };
        // TensorFlow's handle is a pair, and graphs record that shape.
        Ok(Tensor::vector(std::iter::repeat_n(Resource::new(Mutex::new(array)), 2)))
    }

    /// The array of `handle`, which must hold the op's type if it has one.
    pub(super) fn of<'a>(attrs: &Attrs, handle: &'a Tensor) -> Result<MutexGuard<'a, Self>> {
        let array =
            handle.as_slice::<Resource>()?.first().and_then(|handle| handle.get::<Mutex<Self>>().ok());
        let array = array.ok_or_else(|| invalid!("`handle` is not that of a tensor array"))?.lock();
        match attrs.dtype("dtype").or_else(|_| attrs.dtype("T")) {
            _ if array.is_closed => Err(invalid!("the tensor array is closed")),
            Ok(dtype) if dtype != array.dtype => {
                Err(invalid!("the tensor array holds {}, not {dtype}", array.dtype))
            }
            _ => Ok(array),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Adds to what is known of the shape of every item, and gives all of that.
    pub(super) fn refine(&mut self, element: &PartialShape) -> Result<&PartialShape> {
        let misfit = |_| invalid!("items of shape {element} do not fit a tensor array of {}", self.element);
        self.element = self.element.merge(element).map_err(misfit)?;
        Ok(&self.element)
    }

    fn position(&self, index: i64, end: usize) -> Result<usize> {
        let fits = usize::try_from(index).ok().filter(|&at| at < end);
        fits.ok_or_else(|| invalid!("index {index} is outside a tensor array of {} items", self.size))
    }

    pub(super) fn write(&mut self, index: i64, item: Tensor) -> Result<()> {
        let at = self.position(index, if self.grows { i32::MAX as usize } else { self.size })?;
        if self.items.contains_key(&at) {
            return Err(invalid!("item {at} cannot be written, since it has been written or read already"));
        }
        if !self.element.admits(item.shape()) {
            return Err(invalid!(
                "an item of shape {} does not fit a tensor array of {}",
                item.shape(),
                self.element
            ));
        }
        if self.has_one_shape {
            self.element = item.shape().into();
        }
        self.size = self.size.max(at + 1);
        self.items.insert(at, Item::Held(item));
        Ok(())
    }

    pub(super) fn read(&mut self, index: i64) -> Result<Tensor> {
        let at = self.position(index, self.size)?;
        let item = match (self.items.get(&at), &self.zeros) {
            (Some(Item::Cleared), _) => {
                return Err(invalid!("item {at} cannot be read twice, since `clear_after_read` is set"));
            }
            (Some(Item::Held(item)), _) | (None, Some(item)) => item.clone(),
            (None, None) => {
                let unknown =
                    || invalid!("item {at} is not written, and its shape is only known as {}", self.element);
                let shape = self.element.to_shape().ok_or_else(unknown)?;
                self.zeros.insert(Tensor::zeros(self.dtype, shape)?).clone()
            }
        };
        self.items.insert(at, if self.clears_after_read { Item::Cleared } else { Item::Held(item.clone()) });
        Ok(item)
    }

    pub(super) fn close(&mut self) {
        (self.items, self.zeros, self.is_closed) = (HashMap::new(), None, true);
    }
}
