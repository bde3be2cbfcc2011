//! Ops and functions as a stock TensorFlow worker takes them.

use std::ptr;
use std::sync::LazyLock;

use prost::Message;
use sha2::{Digest, Sha256};

use super::Function;
use crate::op::{AttrKind, Attrs, OpDef, OpRegistry};
use crate::ops::state::ANONYMOUS;
use crate::proto::AttrValue;
use crate::{Bytes, Error, ErrorKind, Result, graph};

static BUILTIN: LazyLock<OpRegistry> = LazyLock::new(OpRegistry::builtin);

/// Whether a worker knows the op as we do. Fused ops and a program's own have kernels only here, and the
/// functions that an attribute names belong to a local graph.
pub(super) fn is_standard(op: &OpDef) -> bool {
    !op.name().starts_with('_')
        && BUILTIN.get(op.name()).is_ok_and(|builtin| ptr::eq(builtin, op))
        && !op.attrs().iter().any(|attr| matches!(attr.kind, AttrKind::Func | AttrKind::Funcs))
}

/// Bound attributes are complete, and are those of TensorFlow's definition.
pub(super) fn attributes(op: &OpDef, attrs: &Attrs) -> Result<Vec<(String, Bytes)>> {
    if !is_standard(op) {
        let message = "only this process can run the op; place it on a device of /job:localhost";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    // A worker takes all variables without a name for one. This name makes each its own, freed with its handle.
    let is_unnamed = op.name() == "VarHandleOp" && attrs.string("shared_name")?.is_empty();
    let renamed = is_unnamed.then(|| attrs.clone().with("shared_name", ANONYMOUS));
    let attrs = renamed.as_ref().unwrap_or(attrs).iter();
    attrs.map(|(name, value)| Ok((name.to_owned(), AttrValue::of_value(value)?.to_bytes()))).collect()
}

impl Function {
    /// `None` if the function has an op that must be issued on its own.
    pub(crate) fn encode(function: &graph::Function, ops: &OpRegistry) -> Result<Option<Self>> {
        let fits = |op: &OpDef| is_standard(op) && op.name() != "VarHandleOp";
        if !function.body().nodes().all(|(_, node)| ops.get(node.op()).is_ok_and(fits)) {
            return Ok(None);
        }
        let mut def = function.to_def(ops)?;
        let digest = Sha256::digest(def.encode_to_vec());
        let label = function.name().chars().filter(|letter| letter.is_ascii_alphanumeric() || *letter == '_');
        let number = digest.iter().take(16).fold(0, |number, &byte| number << 8 | u128::from(byte));
        def.signature.name = format!("weir_{}_{number:032x}", label.take(64).collect::<String>());
        Ok(Some(Self { definitions: vec![def.encode_to_vec().into()], name: def.signature.name }))
    }
}
