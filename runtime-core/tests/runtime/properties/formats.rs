//! What must hold for any file of records, example, graph or array.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use tensorweir_runtime_core::example::{Example, ExampleBuilder, Values};
use tensorweir_runtime_core::graph::infer::{InferOptions, infer};
use tensorweir_runtime_core::graph::{Graph, ImportOptions};
use tensorweir_runtime_core::op::OpRegistry;
use tensorweir_runtime_core::tfrecord::{OnDamage, RecordReader};
use tensorweir_runtime_core::{Bytes, DType, Schema, Tensor, npy};

use super::bundles::{CONTEXT, checksum};

type Target = (fn(&[u8]), Vec<Vec<u8>>);

/// A check, and the inputs to start from.
pub(crate) fn target(name: &str, fixtures: &Path) -> Option<Target> {
    let file = |name: &str| fs::read(fixtures.join(name)).unwrap();
    let messages =
        ["features", "sequence", "unpacked", "merged"].map(|name| file(&format!("{name}.tfrecord")));
    Some(match name {
        "records" => {
            let packed = messages.iter().flat_map(|plain| compressed(plain));
            (records, packed.chain(messages.clone()).collect())
        }
        "examples" => (examples, messages.iter().flat_map(|file| plain_records(file).0).collect()),
        "graphs" => {
            let names =
                ["graphs/sample.pb", "graphs/sample.pbtxt", "sessions/functional.pb", "sessions/lowered.pb"];
            (graphs, names.map(file).into_iter().chain(one_op_graphs()).collect())
        }
        "npy" => {
            let all = file("npy/arrays.npy");
            let starts = (0..all.len()).filter(|&at| all[at..].starts_with(b"\x93NUMPY"));
            (arrays, starts.map(|at| all[at..all.len().min(at + 400)].to_vec()).collect())
        }
        _ => return None,
    })
}

fn records(input: &[u8]) {
    // As it is, the input may be a compressed stream, and is mostly damaged.
    let (strict, skipping) = (read(input, OnDamage::Fail), read(input, OnDamage::Skip));
    assert!(skipping.0.starts_with(&strict.0), "skipping loses nothing before the damage");

    let file = with_checksums(input);
    let expected = plain_records(&file);
    if !expected.0.is_empty() {
        let (first, second) = file.split_at(usize::from(file[file.len() - 1]) % file.len());
        assert_eq!(read(first.chain(second), OnDamage::Fail), expected);
        assert!(read(&file[..], OnDamage::Skip).0.starts_with(&expected.0));
        if first.len().is_multiple_of(8) {
            compressed(&file).iter().for_each(|file| assert_eq!(read(&file[..], OnDamage::Fail), expected));
        }
    }
}

/// The records before the first error, and whether there was none.
fn read(source: impl Read, on_damage: OnDamage) -> (Vec<Vec<u8>>, bool) {
    let Ok(reader) = RecordReader::new(source, "input") else { return (Vec::new(), false) };
    let mut payloads = Vec::new();
    for record in reader.on_damage(on_damage) {
        let Ok(record) = record else { return (payloads, false) };
        payloads.push(record.payload.to_vec());
    }
    (payloads, true)
}

/// The reference for [`read`].
fn plain_records(mut file: &[u8]) -> (Vec<Vec<u8>>, bool) {
    fn checked<'a>(rest: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
        let bytes = rest.split_off(..length)?;
        (rest.split_off(..4)? == checksum(bytes)).then_some(bytes)
    }
    let mut payloads = Vec::new();
    while !file.is_empty() {
        let length = checked(&mut file, 8).map(|bytes| u64::from_le_bytes(bytes.try_into().unwrap()));
        match length.and_then(|length| checked(&mut file, length as usize)) {
            Some(payload) => payloads.push(payload.to_vec()),
            None => return (payloads, false),
        }
    }
    (payloads, true)
}

fn with_checksums(mut rest: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    while let Some(header) = rest.split_off(..12) {
        file.extend(header[..8].iter().chain(&checksum(&header[..8])));
        let length = u64::from_le_bytes(header[..8].try_into().unwrap()) as usize;
        let Some(body) = rest.split_off(..length.saturating_add(4)) else { break };
        file.extend(body[..length].iter().chain(&checksum(&body[..length])));
    }
    [&file, rest].concat()
}

fn compressed(plain: &[u8]) -> [Vec<u8>; 2] {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(plain).and_then(|()| zlib.write_all(plain)).unwrap();
    [gzip.finish().unwrap(), zlib.finish().unwrap()]
}

fn examples(input: &[u8]) {
    let features = Schema::new()
        .sparse("ids", DType::I64)
        .padded("weights", DType::F32, [])
        .ragged("tags", DType::String);
    let lists = Schema::new().padded("points", DType::F32, [2]).sparse("ids", DType::I64);
    let record = Tensor::scalar(Bytes::copy_from_slice(input)).into();
    drop(CONTEXT.parse_sequence_example(&record, &features, &lists));
    if let Some(built) = rebuilt(input) {
        assert_eq!(rebuilt(&built), Some(built));
    }
}

fn rebuilt(record: &[u8]) -> Option<Bytes> {
    let (example, mut builder) = (Example::parse(record).ok()?, ExampleBuilder::new());
    for (_, list) in example.feature_lists() {
        list.for_each_step(|step| step.values().map(drop)).ok()?;
    }
    for (name, feature) in example.features() {
        builder = match feature.values().ok()? {
            Values::Bytes(values) => builder.bytes(name, values),
            Values::Float(values) => builder.floats(name, values),
            Values::Int64(values) => builder.int64s(name, values),
            _ => builder,
        };
    }
    Some(builder.encode())
}

static OPS: LazyLock<OpRegistry> = LazyLock::new(OpRegistry::builtin);

fn graphs(input: &[u8]) {
    let Ok(graph) = Graph::decode(input, &OPS) else { return };
    if let Ok(exported) = graph.encode(&OPS) {
        assert_eq!(Graph::decode(exported, &OPS).unwrap().len(), graph.len());
    }
    let mut imported = Graph::new();
    match imported.import(&graph, &ImportOptions::default(), &OPS) {
        Ok(_) => assert_eq!(imported.len(), graph.len()),
        Err(_) => assert!(imported.is_empty(), "a failed import changes nothing"),
    }
    let options = InferOptions::default().aggressive_shape_inference(input.len().is_multiple_of(2));
    drop(infer(&graph, &OPS, &[], options));
}

/// Small graphs, so that a change is likely to reach a shape function.
fn one_op_graphs() -> impl Iterator<Item = Vec<u8>> {
    const INPUTS: &str = "node{name:'x' op:'Placeholder' attr{key:'dtype' value{type:DT_FLOAT}}\
        attr{key:'shape' value{shape{dim{size:-1} dim{size:4}}}}}\
        node{name:'i' op:'Const' attr{key:'dtype' value{type:DT_INT32}}\
        attr{key:'value' value{tensor{dtype:DT_INT32 tensor_shape{dim{size:2}} int_val:[1,0]}}}}";
    let nodes =
        "Reshape xi,Transpose xi,Tile xi,Sum xi,BroadcastTo xi,Fill ix,Slice xii,StridedSlice xiii,MatMul xx";
    nodes.split(',').flat_map(|node| {
        let (op, inputs) = node.split_once(' ').unwrap();
        let inputs: String = inputs.chars().map(|name| format!("input:'{name}' ")).collect();
        let text = format!("{INPUTS} node{{name:'y' op:'{op}' {inputs}}}");
        [
            Graph::decode(&text, &OPS).and_then(|graph| graph.encode(&OPS)).unwrap_or_default(),
            text.into_bytes(),
        ]
    })
}

fn arrays(input: &[u8]) {
    // Files are compared, since NaN is not equal to itself.
    let written = |tensor: &Tensor| {
        let mut file = Vec::new();
        npy::write(&mut file, tensor).ok().map(|()| file)
    };
    let Some(tensor) = npy::read(input).ok().filter(|tensor| tensor.len() <= 4096) else { return };
    if let Some(file) = written(&tensor) {
        let again = npy::read(&file[..]).unwrap();
        assert_eq!((again.dtype(), again.shape()), (tensor.dtype(), tensor.shape()));
        assert_eq!(written(&again), Some(file));
    }
}
