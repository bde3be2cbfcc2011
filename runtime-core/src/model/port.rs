//! The named inputs and outputs of a signature.

use std::collections::BTreeMap;

use tensorweir_inspect::PortInfo;

use crate::error::{corrupt, invalid};
use crate::graph::{Graph, NodeId};
use crate::op::OpRegistry;
use crate::proto::{self, CompositeTensor, CooSparse, TensorInfo, TensorShape, TypeSpec};
use crate::{DType, PartialShape, Result, Tensor};

/// An input or output of a [`Signature`](super::Signature).
///
/// A sparse tensor `x` is the three ports `x.indices`, `x.values` and `x.dense_shape`. A ragged one is
/// `x.values` and `x.row_splits`, or `x.row_splits_0`, `x.row_splits_1`, ... from the outermost axis inwards.
/// The parts of any other composite tensor are `x.0`, `x.1`, ...
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the signature.
    pub name: String,
    /// The graph's tensor, as `node:index`.
    pub tensor: String,
    /// The element type, if it is known and supported.
    pub dtype: Option<DType>,
    /// The shape, as far as it is known.
    pub shape: PartialShape,
    /// The value that the signature gives to an input that is left out.
    pub default: Option<Tensor>,
}

impl Port {
    /// A port without a default, for the first output of the node of the same name.
    pub fn new(name: &str, dtype: DType, shape: PartialShape) -> Self {
        Self { name: name.to_owned(), tensor: format!("{name}:0"), dtype: Some(dtype), shape, default: None }
    }

    /// Fails unless this input can take `value`.
    pub fn check(&self, value: &Tensor) -> Result<()> {
        let dtype = self.dtype.unwrap_or(value.dtype());
        if dtype == value.dtype() && self.shape.admits(value.shape()) {
            return Ok(());
        }
        let (name, shape) = (&self.name, &self.shape);
        let are_numbers = [dtype, value.dtype()].iter().all(|dtype| DType::PRIMITIVES.contains(dtype));
        let hint = if are_numbers && shape.admits(value.shape()) {
            format!("; cast it, as with numpy's `astype(\"{dtype}\")`")
        } else {
            String::new()
        };
        Err(invalid!("input `{name}` must be {dtype} {shape}, not {} {}{hint}", value.dtype(), value.shape()))
    }

    /// The ports of a signature's inputs, or of its outputs.
    pub(super) fn of_infos(infos: &BTreeMap<String, TensorInfo>) -> Result<Vec<Self>> {
        let mut ports = Vec::new();
        for (name, info) in infos {
            match (&info.coo_sparse, &info.composite_tensor) {
                (Some(sparse), _) => ports.extend(Self::dense(name.clone(), info)?.into_sparse(sparse)),
                (_, Some(composite)) => {
                    for (part, info) in part_names(composite).iter().zip(&composite.components) {
                        ports.push(Self::dense(format!("{name}.{part}"), info)?);
                    }
                }
                _ => ports.push(Self::dense(name.clone(), info)?),
            }
        }
        match ports.iter().find(|port| port.tensor.is_empty()) {
            Some(port) => Err(corrupt!("`{}` names no tensor", port.name)),
            None => Ok(ports),
        }
    }

    fn dense(name: String, info: &TensorInfo) -> Result<Self> {
        let shape = info.tensor_shape.as_ref().map(TensorShape::to_partial).transpose()?;
        Ok(Self {
            name,
            tensor: info.name.clone(),
            dtype: proto::decode_dtype(info.dtype).ok(),
            shape: shape.unwrap_or_else(PartialShape::unknown),
            default: None,
        })
    }

    /// The parts of the sparse tensor that has this name, type and shape.
    fn into_sparse(self, tensors: &CooSparse) -> [Self; 3] {
        let rank = self.shape.dims().map(<[_]>::len);
        let part = |part: &str, tensor: &str, dtype, dims: &[Option<usize>]| Self {
            name: format!("{}.{part}", self.name),
            tensor: tensor.to_owned(),
            dtype,
            shape: PartialShape::new(dims.iter().copied()),
            default: None,
        };
        [
            part("indices", &tensors.indices, Some(DType::I64), &[None, rank]),
            part("values", &tensors.values, self.dtype, &[None]),
            part("dense_shape", &tensors.dense_shape, Some(DType::I64), &[rank]),
        ]
    }

    /// The first output of a node.
    pub(super) fn of_node(graph: &Graph, id: NodeId, ops: &OpRegistry) -> Self {
        let node = &graph[id];
        let dtypes = ops.get(&node.op).and_then(|op| op.output_types(&node.attrs));
        let shape = node.attrs.shape("shape").ok().filter(|_| node.op == "Placeholder");
        Self {
            name: node.name.clone(),
            tensor: graph.name_of(id.output(0)),
            dtype: dtypes.ok().and_then(|dtypes| dtypes.first().copied()),
            shape: shape.cloned().unwrap_or_else(PartialShape::unknown),
            default: None,
        }
    }

    pub(super) fn to_info(&self) -> TensorInfo {
        TensorInfo {
            name: self.tensor.clone(),
            // Zero is `DT_INVALID`.
            dtype: self.dtype.and_then(|dtype| proto::encode_dtype(dtype).ok()).unwrap_or(0),
            tensor_shape: Some((&self.shape).into()),
            ..TensorInfo::default()
        }
    }

    pub(super) fn describe(&self) -> PortInfo {
        let mut info = PortInfo::default();
        info.name.clone_from(&self.name);
        info.dtype = self.dtype.map_or_else(|| "?".to_owned(), |dtype| dtype.to_string());
        info.shape = self.shape.to_string();
        info
    }
}

/// A name for each component, in the order in which TensorFlow flattens them.
fn part_names(composite: &CompositeTensor) -> Vec<String> {
    let class = composite.type_spec.as_ref().map(|spec| spec.class);
    match (class, composite.components.len()) {
        (Some(TypeSpec::SPARSE), 3) => ["indices", "values", "dense_shape"].map(String::from).into(),
        (Some(TypeSpec::RAGGED), 2) => ["values", "row_splits"].map(String::from).into(),
        (Some(TypeSpec::RAGGED), count @ 1..) => {
            let splits = (0..count - 1).map(|axis| format!("row_splits_{axis}"));
            std::iter::once("values".to_owned()).chain(splits).collect()
        }
        (_, count) => (0..count).map(|index| index.to_string()).collect(),
    }
}
