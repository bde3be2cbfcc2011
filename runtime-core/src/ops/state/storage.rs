//! Where a variable's value is kept.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::error::invalid;
use crate::{DType, Error, ErrorKind, PartialShape, Resource, Result, Tensor};

/// A read clones the tensor, and an update copies its buffer only if such a clone is still alive. So
/// reads are snapshots, and updates are usually in place.
pub(crate) struct Storage {
    dtype: DType,
    shape: PartialShape,
    value: Mutex<Option<Tensor>>,
}

impl Storage {
    pub(super) fn new(dtype: DType, shape: PartialShape) -> Arc<Self> {
        Arc::new(Self { dtype, shape, value: Mutex::new(None) })
    }

    /// The process's variable of that name, which lives as long as some handle to it.
    pub(super) fn shared(
        container: &str,
        name: &str,
        dtype: DType,
        shape: PartialShape,
    ) -> Result<Arc<Self>> {
        static SHARED: Mutex<BTreeMap<(String, String), Weak<Storage>>> = Mutex::new(BTreeMap::new());
        let (mut shared, key) = (SHARED.lock(), (container.to_owned(), name.to_owned()));
        if let Some(found) = shared.get(&key).and_then(Weak::upgrade) {
            if found.dtype != dtype || found.shape.merge(&shape).is_err() {
                return Err(invalid!(
                    "variable `{name}` is {} {}, not {dtype} {shape}",
                    found.dtype,
                    found.shape
                ));
            }
            return Ok(found);
        }
        let storage = Self::new(dtype, shape);
        shared.retain(|_, other| other.strong_count() > 0);
        shared.insert(key, Arc::downgrade(&storage));
        Ok(storage)
    }

    pub(super) fn into_handle(self: Arc<Self>) -> Tensor {
        Tensor::scalar(Resource::new(self))
    }

    /// A variable that never gets a value, and tells shape functions what a remote one holds.
    pub(crate) fn stand_in(dtype: DType, shape: PartialShape) -> Tensor {
        Self::new(dtype, shape).into_handle()
    }

    /// The storage that a resource refers to.
    pub(crate) fn of(handle: &Tensor) -> Result<&Self> {
        match handle.as_slice::<Resource>()? {
            [resource] => resource
                .get::<Arc<Self>>()
                .map(|storage| &**storage)
                .map_err(|_| invalid!("the resource is no variable")),
            _ => Err(invalid!("expected one variable, but the resource has shape {}", handle.shape())),
        }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(super) fn shape(&self) -> &PartialShape {
        &self.shape
    }

    pub(super) fn is_initialized(&self) -> bool {
        self.value.lock().is_some()
    }

    /// The value, which must be set and of type `dtype`.
    pub(in crate::ops) fn lock(&self, dtype: DType) -> Result<MappedMutexGuard<'_, Tensor>> {
        self.check(dtype)?;
        MutexGuard::try_map(self.value.lock(), Option::as_mut)
            .map_err(|_| Error::new(ErrorKind::FailedPrecondition, "the variable has not been given a value"))
    }

    /// With `same_shape`, lengths that the declared shape leaves open may not change either.
    pub(super) fn assign(&self, value: &Tensor, same_shape: bool) -> Result<()> {
        self.check(value.dtype())?;
        let mut held = self.value.lock();
        let shape = match &*held {
            Some(old) if same_shape => old.shape().into(),
            _ => self.shape.clone(),
        };
        if !shape.admits(value.shape()) {
            return Err(invalid!("cannot assign shape {} to a variable of shape {shape}", value.shape()));
        }
        *held = Some(value.clone());
        Ok(())
    }

    fn check(&self, dtype: DType) -> Result<()> {
        if dtype == self.dtype {
            Ok(())
        } else {
            Err(invalid!("the variable holds {}, not {dtype}", self.dtype))
        }
    }
}
