//! What `saved_model.pb` holds.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{GraphDef, TensorProto, TensorShape};

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SavedModel {
    #[prost(message, repeated, tag = "2")]
    pub(crate) meta_graphs: Vec<MetaGraphDef>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct MetaGraphDef {
    #[prost(message, optional, tag = "1")]
    pub(crate) meta_info_def: Option<MetaInfoDef>,
    #[prost(message, optional, tag = "2")]
    pub(crate) graph_def: Option<GraphDef>,
    #[prost(message, optional, tag = "3")]
    pub(crate) saver_def: Option<SaverDef>,
    #[prost(btree_map = "string, message", tag = "4")]
    pub(crate) collection_def: BTreeMap<String, CollectionDef>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub(crate) signature_def: BTreeMap<String, SignatureDef>,
    #[prost(message, repeated, tag = "6")]
    pub(crate) asset_file_def: Vec<AssetFileDef>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct MetaInfoDef {
    #[prost(string, repeated, tag = "4")]
    pub(crate) tags: Vec<String>,
    #[prost(string, tag = "5")]
    pub(crate) tensorflow_version: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SaverDef {
    #[prost(string, tag = "1")]
    pub(crate) filename_tensor_name: String,
    #[prost(string, tag = "3")]
    pub(crate) restore_op_name: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct CollectionDef {
    #[prost(message, optional, tag = "1")]
    pub(crate) node_list: Option<NodeList>,
    #[prost(message, optional, tag = "5")]
    pub(crate) any_list: Option<AnyList>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct NodeList {
    #[prost(string, repeated, tag = "1")]
    pub(crate) value: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AnyList {
    #[prost(message, repeated, tag = "1")]
    pub(crate) value: Vec<Any>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Any {
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) value: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SignatureDef {
    #[prost(btree_map = "string, message", tag = "1")]
    pub(crate) inputs: BTreeMap<String, TensorInfo>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub(crate) outputs: BTreeMap<String, TensorInfo>,
    #[prost(string, tag = "3")]
    pub(crate) method_name: String,
    /// The values of inputs that may be left out.
    #[prost(btree_map = "string, message", tag = "4")]
    pub(crate) defaults: BTreeMap<String, TensorProto>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TensorInfo {
    /// Empty for a sparse or composite tensor.
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(int32, tag = "2")]
    pub(crate) dtype: i32,
    #[prost(message, optional, tag = "3")]
    pub(crate) tensor_shape: Option<TensorShape>,
    #[prost(message, optional, tag = "4")]
    pub(crate) coo_sparse: Option<CooSparse>,
    #[prost(message, optional, tag = "5")]
    pub(crate) composite_tensor: Option<CompositeTensor>,
}

/// The names of the three tensors of a sparse one.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct CooSparse {
    #[prost(string, tag = "1")]
    pub(crate) values: String,
    #[prost(string, tag = "2")]
    pub(crate) indices: String,
    #[prost(string, tag = "3")]
    pub(crate) dense_shape: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct CompositeTensor {
    #[prost(message, optional, tag = "1")]
    pub(crate) type_spec: Option<TypeSpec>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) components: Vec<TensorInfo>,
}

/// `TypeSpecProto`: the Python class of a composite tensor.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TypeSpec {
    #[prost(int32, tag = "1")]
    pub(crate) class: i32,
    /// A `StructuredValue`, which is only passed on.
    #[prost(bytes = "vec", optional, tag = "2")]
    pub(crate) state: Option<Vec<u8>>,
    #[prost(string, tag = "3")]
    pub(crate) class_name: String,
    #[prost(int32, tag = "4")]
    pub(crate) flat_components: i32,
}

impl TypeSpec {
    pub(crate) const SPARSE: i32 = 1;
    pub(crate) const RAGGED: i32 = 3;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AssetFileDef {
    #[prost(message, optional, tag = "1")]
    pub(crate) tensor_info: Option<TensorInfo>,
    #[prost(string, tag = "2")]
    pub(crate) filename: String,
}
