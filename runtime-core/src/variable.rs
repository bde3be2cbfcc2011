//! Tensors that change.

use std::borrow::Cow;

use crate::error::invalid;
use crate::op::Attrs;
use crate::{Context, DType, Handle, Operand, PartialShape, Result};

/// A tensor that can be assigned, such as a model's weights. Clones are the same variable.
///
/// Everything it does is an op, so it follows the thread's executor and stays on its device. A read is
/// a snapshot, which later updates leave alone; an update is atomic, and in place unless a snapshot is
/// still held. As an [`Operand`] it is read, and tapes watch it without being asked.
#[derive(Clone, Debug)]
pub struct Variable {
    handle: Handle,
    dtype: DType,
    shape: PartialShape,
}

impl Context {
    /// A new variable, with the type, shape and value of `initial`. If that is on a custom device, so is
    /// the variable, and likewise on a remote device unless a scope names another.
    ///
    /// Within a [trace](Self::trace) it is made once, at once, and the function captures it.
    pub fn variable(&self, initial: impl Operand) -> Result<Variable> {
        self.shared_variable("", initial)
    }

    /// As [`variable`](Self::variable), under a name by which any `VarHandleOp` of its process finds
    /// it. If the name is in use, that variable is assigned `initial`.
    pub fn shared_variable(&self, name: &str, initial: impl Operand) -> Result<Variable> {
        let initial = initial.to_handle(self, None)?;
        if initial.is_symbolic() {
            return Err(invalid!("a variable's first value cannot be symbolic; make it within `untraced`"));
        }
        let _now = self.untraced();
        let (dtype, shape) = (initial.dtype(), initial.shape());
        let holder = initial.remote_device().filter(|_| self.requested().is_none());
        let _scope = initial
            .custom_device()
            .or(holder)
            .map(|device| self.place_on(&device.name().to_string()))
            .transpose()?;
        let attrs = Attrs::new()
            .with("dtype", dtype)
            .with("shape", shape.clone())
            .with("shared_name", name.to_owned());
        let variable = Variable { handle: self.execute_one("VarHandleOp", &[], attrs)?, dtype, shape };
        variable.assign(self, &*initial)?;
        Ok(variable)
    }

    pub(crate) fn read_variable(&self, resource: &Handle, dtype: DType) -> Result<Handle> {
        self.execute_one("ReadVariableOp", &[resource], Attrs::new().with("dtype", dtype))
    }
}

impl Variable {
    /// The resource that ops on the variable take.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// What was known of the initial value's shape.
    pub fn shape(&self) -> &PartialShape {
        &self.shape
    }

    /// The present value.
    pub fn read(&self, cx: &Context) -> Result<Handle> {
        cx.read_variable(&self.handle, self.dtype)
    }

    /// The rows at `indices`, as for an embedding.
    pub fn gather(&self, cx: &Context, indices: impl Operand) -> Result<Handle> {
        let indices = indices.to_handle(cx, None)?;
        cx.execute_one("ResourceGather", &[&self.handle, &indices], Attrs::new().with("dtype", self.dtype))
    }

    /// Replaces the value with another of the same type and shape.
    pub fn assign(&self, cx: &Context, value: impl Operand) -> Result<()> {
        self.update(cx, "AssignVariableOp", &value, Attrs::new().with("validate_shape", true))
    }

    /// Adds a value of the same type and shape.
    pub fn assign_add(&self, cx: &Context, value: impl Operand) -> Result<()> {
        self.update(cx, "AssignAddVariableOp", &value, Attrs::new())
    }

    /// Subtracts a value of the same type and shape.
    pub fn assign_sub(&self, cx: &Context, value: impl Operand) -> Result<()> {
        self.update(cx, "AssignSubVariableOp", &value, Attrs::new())
    }

    fn update(&self, cx: &Context, op: &str, value: &dyn Operand, attrs: Attrs) -> Result<()> {
        cx.execute(op, &[&self.handle, &*value.to_handle(cx, Some(self.dtype))?], attrs).map(drop)
    }
}

impl Operand for Variable {
    fn own_dtype(&self) -> Option<DType> {
        Some(self.dtype)
    }

    fn to_handle(&self, cx: &Context, _: Option<DType>) -> Result<Cow<'_, Handle>> {
        self.read(cx).map(Cow::Owned)
    }
}
