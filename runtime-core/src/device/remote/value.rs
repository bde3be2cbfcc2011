//! What a handle holds for a value on a worker.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::RemoteTensor;
use crate::device::Device;
use crate::error::corrupt;
use crate::op::Spec;
use crate::{DType, Error, ErrorKind, PartialShape, Result, Tensor};

pub(crate) struct RemoteValue {
    device: Device,
    /// What was inferred. A variable's `value` is an empty local one, from which shape functions learn
    /// the type and shape of its contents.
    spec: Spec,
    /// Unset while the op waits in an async executor.
    tensor: OnceLock<Result<Arc<dyn RemoteTensor>>>,
    kept: OnceLock<Tensor>,
    /// Lets threads that read at once share one fetch.
    fetching: Mutex<()>,
}

impl RemoteValue {
    pub(super) fn new(device: &Device, spec: Spec) -> Arc<Self> {
        let (tensor, kept, fetching) = Default::default();
        Arc::new(Self { device: device.clone(), spec, tensor, kept, fetching })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn dtype(&self) -> DType {
        self.spec.dtype
    }

    pub(crate) fn shape(&self) -> PartialShape {
        if let Some(tensor) = self.kept.get() {
            return tensor.shape().into();
        }
        let told = self.tensor.get().and_then(|tensor| tensor.as_ref().ok()?.shape());
        told.unwrap_or_else(|| self.spec.shape.clone())
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec { dtype: self.dtype(), shape: self.shape(), value: self.spec.value.clone() }
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.tensor.get().is_none_or(|tensor| tensor.as_ref().is_ok_and(|tensor| tensor.is_pending()))
    }

    /// Fetches the value, unless that has been done. A failure is not kept, since it may pass.
    #[inline(never)]
    pub(crate) fn read(&self) -> Result<&Tensor> {
        let _alone = self.fetching.lock();
        if let Some(tensor) = self.kept.get() {
            return Ok(tensor);
        }
        let (remote, dtype, device) = (self.remote()?, self.dtype(), &self.device);
        if matches!(dtype, DType::Resource | DType::Variant) {
            return Err(Error::new(ErrorKind::Unsupported, format!("a {dtype} cannot leave {device:?}")));
        }
        match remote.fetch()? {
            tensor if tensor.dtype() == dtype => Ok(self.kept.get_or_init(|| tensor)),
            tensor => Err(corrupt!("{device:?} sent {} for a value of {dtype}", tensor.dtype())),
        }
    }

    /// What the worker knows the value by. Waits until the op has been submitted.
    pub(super) fn remote(&self) -> Result<&dyn RemoteTensor> {
        self.device.worker()?;
        self.tensor.wait().as_deref().map_err(Error::clone)
    }

    pub(super) fn settle(&self, tensor: Result<Arc<dyn RemoteTensor>>) {
        self.tensor.get_or_init(|| tensor);
    }
}
