//! The names and numbers of the fields that the messages in [`proto`](crate::proto) have.

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Signed or not. It is written as a varint.
    Int,
    /// `sint64`.
    ZigZag,
    Bool,
    Float,
    Double,
    Bytes,
    DataType,
    TypeSpecClass,
    Message(&'static Schema),
}

pub(super) struct Schema {
    pub(super) fields: &'static [(&'static str, u32, Kind)],
    /// The fields that we skip. `None` admits any, where TensorFlow keeps adding them. Elsewhere a misspelt
    /// field would silently change what a graph computes.
    pub(super) skipped: Option<&'static [&'static str]>,
}

use Kind::{Bool, Bytes, DataType, Double, Float, Int, Message, TypeSpecClass, ZigZag};

macro_rules! schemas {
    ($($name:ident { $($field:ident = $number:literal $kind:expr),* } $skipped:expr;)*) => {
        $(pub(super) static $name: Schema =
            Schema { fields: &[$((stringify!($field), $number, $kind)),*], skipped: $skipped };)*
    };
}

const ANY: Option<&[&str]> = None;
const NOTHING: Option<&[&str]> = Some(&[]);

schemas! {
    SKIPPED {} ANY;
    GRAPH { node = 1 Message(&NODE), library = 2 Message(&LIBRARY), versions = 4 Message(&VERSIONS) }
        Some(&["version", "debug_info"]);
    VERSIONS { producer = 1 Int, min_consumer = 2 Int, bad_consumers = 3 Int } NOTHING;
    NODE { name = 1 Bytes, op = 2 Bytes, input = 3 Bytes, device = 4 Bytes, attr = 5 Message(&ATTR) }
        Some(&["experimental_debug_info", "experimental_type"]);
    ATTR { key = 1 Bytes, value = 2 Message(&VALUE) } NOTHING;
    VALUE {
        list = 1 Message(&LIST), s = 2 Bytes, i = 3 Int, f = 4 Float, b = 5 Bool, type = 6 DataType,
        shape = 7 Message(&SHAPE), tensor = 8 Message(&TENSOR), placeholder = 9 Bytes, func = 10 Message(&FUNC)
    } NOTHING;
    LIST {
        s = 2 Bytes, i = 3 Int, f = 4 Float, b = 5 Bool, type = 6 DataType, shape = 7 Message(&SHAPE),
        tensor = 8 Message(&TENSOR), func = 9 Message(&FUNC)
    } NOTHING;
    FUNC { name = 1 Bytes, attr = 2 Message(&ATTR) } NOTHING;
    SHAPE { dim = 2 Message(&DIM), unknown_rank = 3 Bool } NOTHING;
    DIM { size = 1 Int, name = 2 Bytes } NOTHING;
    TENSOR {
        dtype = 1 DataType, tensor_shape = 2 Message(&SHAPE), tensor_content = 4 Bytes, float_val = 5 Float,
        double_val = 6 Double, int_val = 7 Int, string_val = 8 Bytes, scomplex_val = 9 Float, int64_val = 10 Int,
        bool_val = 11 Bool, dcomplex_val = 12 Double, half_val = 13 Int, uint32_val = 16 Int, uint64_val = 17 Int,
        float8_val = 18 Bytes
    } Some(&["version_number", "resource_handle_val", "variant_val"]);

    LIBRARY { function = 1 Message(&FUNCTION) } Some(&["gradient", "registered_gradients"]);
    FUNCTION {
        signature = 1 Message(&OP), node_def = 3 Message(&NODE), ret = 4 Message(&PAIR), attr = 5 Message(&ATTR),
        control_ret = 6 Message(&PAIR), arg_attr = 7 Message(&ARG_ENTRY)
    } Some(&["resource_arg_unique_id"]);
    PAIR { key = 1 Bytes, value = 2 Bytes } NOTHING;
    ARG_ENTRY { key = 1 Int, value = 2 Message(&ARG_ATTRS) } NOTHING;
    ARG_ATTRS { attr = 1 Message(&ATTR) } NOTHING;
    OP {
        name = 1 Bytes, input_arg = 2 Message(&ARG), output_arg = 3 Message(&ARG), is_stateful = 17 Bool,
        control_output = 20 Bytes
    } ANY;
    ARG { name = 1 Bytes, type = 3 DataType } ANY;

    SAVED_MODEL { saved_model_schema_version = 1 Int, meta_graphs = 2 Message(&META_GRAPH) } NOTHING;
    META_GRAPH {
        meta_info_def = 1 Message(&META_INFO), graph_def = 2 Message(&GRAPH), saver_def = 3 Message(&SAVER),
        collection_def = 4 Message(&COLLECTION_ENTRY), signature_def = 5 Message(&SIGNATURE_ENTRY),
        asset_file_def = 6 Message(&ASSET)
    } ANY;
    META_INFO { tags = 4 Bytes, tensorflow_version = 5 Bytes } ANY;
    SAVER { filename_tensor_name = 1 Bytes, save_tensor_name = 2 Bytes, restore_op_name = 3 Bytes } ANY;
    COLLECTION_ENTRY { key = 1 Bytes, value = 2 Message(&COLLECTION) } NOTHING;
    COLLECTION { node_list = 1 Message(&NODE_LIST), any_list = 5 Message(&ANY_LIST) } ANY;
    NODE_LIST { value = 1 Bytes } NOTHING;
    ANY_LIST { value = 1 Message(&ANY_MESSAGE) } NOTHING;
    SIGNATURE_ENTRY { key = 1 Bytes, value = 2 Message(&SIGNATURE) } NOTHING;
    SIGNATURE {
        inputs = 1 Message(&INFO_ENTRY), outputs = 2 Message(&INFO_ENTRY), method_name = 3 Bytes,
        defaults = 4 Message(&TENSOR_ENTRY)
    } ANY;
    TENSOR_ENTRY { key = 1 Bytes, value = 2 Message(&TENSOR) } NOTHING;
    INFO_ENTRY { key = 1 Bytes, value = 2 Message(&INFO) } NOTHING;
    INFO {
        name = 1 Bytes, dtype = 2 DataType, tensor_shape = 3 Message(&SHAPE), coo_sparse = 4 Message(&SPARSE),
        composite_tensor = 5 Message(&COMPOSITE)
    } ANY;
    SPARSE { values_tensor_name = 1 Bytes, indices_tensor_name = 2 Bytes, dense_shape_tensor_name = 3 Bytes }
        NOTHING;
    COMPOSITE { type_spec = 1 Message(&TYPE_SPEC), components = 2 Message(&INFO) } NOTHING;
    TYPE_SPEC {
        type_spec_class = 1 TypeSpecClass, type_state = 2 Message(&STRUCTURED), type_spec_class_name = 3 Bytes,
        num_flat_components = 4 Int
    } ANY;
    STRUCTURED {
        none_value = 1 Message(&SKIPPED), int64_value = 12 ZigZag, string_value = 13 Bytes, bool_value = 14 Bool,
        tensor_shape_value = 31 Message(&SHAPE), tensor_dtype_value = 32 DataType,
        list_value = 51 Message(&SEQUENCE), tuple_value = 52 Message(&SEQUENCE)
    } ANY;
    SEQUENCE { values = 1 Message(&STRUCTURED) } NOTHING;
    ASSET { tensor_info = 1 Message(&INFO), filename = 2 Bytes } NOTHING;
}

/// `google.protobuf.Any`, whose value text may spell out under the name of its type.
static ANY_MESSAGE: Schema = Schema {
    fields: &[("value", 2, Bytes), ("type.googleapis.com/tensorflow.AssetFileDef", 2, Message(&ASSET))],
    skipped: ANY,
};

/// The number of a `DataType`.
pub(super) fn data_type(name: &str) -> Option<u64> {
    const NAMES: &str = "INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 \
        QINT32 BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 \
        FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN";
    let name = name.strip_prefix("DT_")?;
    let (name, base) = name.strip_suffix("_REF").map_or((name, 0), |name| (name, 100));
    NAMES.split(' ').position(|known| known == name).map(|position| base + position as u64)
}

/// The number of a `TypeSpecClass`. TensorFlow keeps adding classes, so any other name is `UNKNOWN`.
pub(super) fn type_spec_class(name: &str) -> u64 {
    const NAMES: [&str; 4] = ["UNKNOWN", "SPARSE_TENSOR_SPEC", "INDEXED_SLICES_SPEC", "RAGGED_TENSOR_SPEC"];
    NAMES.iter().position(|&known| known == name).unwrap_or(0) as u64
}
