//! Graphs and their functions.

use std::collections::BTreeMap;

use super::{Attr, Versions};

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct GraphDef {
    #[prost(message, repeated, tag = "1")]
    pub(crate) node: Vec<NodeDef>,
    #[prost(message, optional, tag = "2")]
    pub(crate) library: Option<FunctionDefLibrary>,
    #[prost(message, optional, tag = "4")]
    pub(crate) versions: Option<Versions>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct NodeDef {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) op: String,
    /// `node:index`, or in a function `parameter` or `node:output:index`. `^node` is a control input.
    #[prost(string, repeated, tag = "3")]
    pub(crate) input: Vec<String>,
    #[prost(string, tag = "4")]
    pub(crate) device: String,
    #[prost(message, repeated, tag = "5")]
    pub(crate) attr: Vec<Attr>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct FunctionDefLibrary {
    #[prost(message, repeated, tag = "1")]
    pub(crate) function: Vec<FunctionDef>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct FunctionDef {
    #[prost(message, required, tag = "1")]
    pub(crate) signature: FunctionSignature,
    #[prost(message, repeated, tag = "3")]
    pub(crate) node_def: Vec<NodeDef>,
    /// The tensor of each result.
    #[prost(btree_map = "string, string", tag = "4")]
    pub(crate) ret: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) attr: Vec<Attr>,
    /// The node of each control result.
    #[prost(btree_map = "string, string", tag = "6")]
    pub(crate) control_ret: BTreeMap<String, String>,
    /// By the parameter's position.
    #[prost(btree_map = "uint32, message", tag = "7")]
    pub(crate) arg_attr: BTreeMap<u32, ArgAttrs>,
}

/// An `OpDef`.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct FunctionSignature {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, repeated, tag = "2")]
    pub(crate) input_arg: Vec<ArgDef>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) output_arg: Vec<ArgDef>,
    #[prost(bool, tag = "17")]
    pub(crate) is_stateful: bool,
    #[prost(string, repeated, tag = "20")]
    pub(crate) control_output: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ArgDef {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(int32, tag = "3")]
    pub(crate) dtype: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ArgAttrs {
    #[prost(message, repeated, tag = "1")]
    pub(crate) attr: Vec<Attr>,
}
