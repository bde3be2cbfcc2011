//! Reading and writing GraphDefs.

use tensorweir_runtime_core::graph::Graph;
use tensorweir_runtime_core::op::OpRegistry;
use tensorweir_runtime_core::{Bytes, DType, PartialShape, Result, Tensor};

use crate::{assert_fails, context, fixture};

fn decode(bytes: impl AsRef<[u8]>) -> Result<Graph> {
    Graph::decode(bytes, &OpRegistry::builtin())
}

fn encode(graph: &Graph) -> Vec<u8> {
    graph.encode(&OpRegistry::builtin()).unwrap()
}

fn sample(extension: &str) -> Vec<u8> {
    std::fs::read(fixture(&format!("graphs/sample.{extension}"))).unwrap()
}

fn value(graph: &Graph, name: &str) -> Tensor {
    graph[graph.find(name).unwrap()].attrs().tensor("value").unwrap().clone()
}

fn constant(tensor: &str) -> Result<Tensor> {
    let text =
        format!("node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }} }}");
    decode(text).map(|graph| value(&graph, "c"))
}

#[test]
fn both_formats_and_our_export_hold_what_tensorflow_wrote() {
    let (cx, binary) = (context(), decode(sample("pb")).unwrap());
    for graph in [decode(sample("pbtxt")).unwrap(), decode(encode(&binary)).unwrap(), binary] {
        let dtypes =
            "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool";
        for dtype in dtypes.split(' ') {
            for (suffix, expected) in [("", &[0, 1][..]), ("_padded", &[0, 1, 1, 1])] {
                let tensor = value(&graph, &format!("{dtype}{suffix}"));
                assert_eq!(tensor.dtype().name(), dtype);
                let widened = cx.cast(&tensor, DType::I32).unwrap();
                assert_eq!(widened.as_slice::<i32>().unwrap(), expected, "{dtype}{suffix}");
            }
        }
        assert_eq!(value(&graph, "string"), Tensor::vector([Bytes::from(&b"\0\xff\"\n"[..]), "é".into()]));

        let function = graph.nodes().find_map(|(_, node)| node.attrs().func("f").ok()).unwrap();
        let function = graph.function(function).unwrap();
        let body = function.body();
        let shape = body[function.params()[0]].attrs().shape("shape").unwrap();
        assert_eq!(*shape, PartialShape::new([None, Some(4)]));
        assert_eq!(body.name_of(body[body.find("qr").unwrap()].inputs()[0]), "split:1");
    }
}

#[test]
fn export_repeats_what_we_cannot_run() {
    let exported = encode(&decode(sample("pb")).unwrap());
    assert_eq!(encode(&decode(&exported).unwrap()), exported);
    for kept in [&b"qr:r:0"[..], &1_f64.to_le_bytes(), b"full_matrices"] {
        assert!(exported.windows(kept.len()).any(|window| window == kept), "{kept:?}");
    }
}

#[test]
fn text_takes_every_spelling() {
    let text = "\u{feff}# A comment\r\nnode: < name: 'a' \"b\", op: 'Mine'; # another\r\n\
        attr [{ key: 'i' value { list { i: [0x10, -010, -9223372036854775808] i: 7 } } },\r\n\
              { key: 'f' value { list { f: [1.5f, -inf, 1e-2, 3] } } },\r\n\
              { key: 's' value { s: '\\x41\\102\\u00e9\\'#' } }, { key: 't' value { type: DT_HALF_REF } }]\r\n\
        experimental_type { type_id: TFT_PRODUCT args {} } > version: 3";
    let graph = decode(text).unwrap();
    let attrs = graph[graph.find("ab").unwrap()].attrs();
    assert_eq!(attrs.ints("i").unwrap(), [16, -8, i64::MIN, 7]);
    assert_eq!(attrs.floats("f").unwrap(), [1.5, f32::NEG_INFINITY, 0.01, 3.0]);
    assert_eq!((attrs.string("s").unwrap(), attrs.dtype("t").unwrap()), ("ABé'#", DType::F16));
}

#[test]
fn bad_text_gives_the_line_and_the_cause() {
    let deep = format!("debug_info {{ {}", "a { ".repeat(100_000));
    for (text, expected) in [
        ("node {\n nmae: 'a' }", "line 2: there is no field `nmae`"),
        ("node {\r\n\r\n name: 'a", "line 3: a string has no closing quote"),
        ("node { name: '\\q' }", "bad escape"),
        ("node { name: 'a'", "but the text ends"),
        ("versions { producer: 1.5 }", "expected an integer, but found `1.5`"),
        (&deep, "nested more than 100 deep"),
        ("# One\r\rnode {\r nmae: 'a' }", "line 4: there is no field `nmae`"),
        ("node { name: 'a\r' }", "line 1: a string has no closing quote"),
        ("", "it is empty"),
        ("\u{feff}# Only a comment\r\n\r\n", "it is empty"),
        ("node { name: 'a' }", "needs a name and an op"),
        ("node { name: 'a' op: 'A' } node { name: 'a' op: 'A' }", "already is a node `a`"),
        ("node { name: 'a' op: 'A' input: 'b' }", "unknown input `b`"),
        ("node { name: 'a' op: 'A' } node { name: 'b' op: 'A' input: ['^a', 'a'] }", "after a control input"),
        ("node { name: 'a' op: 'Const' } node { name: 'b' op: 'A' input: 'a:1' }", "reads `a:1`"),
        (
            "node { name: 'z' op: 'A' input: 'a' } node { name: 'a' op: 'A' input: '^a' }",
            "cycle through node `a`",
        ),
    ] {
        assert_fails(decode(text), expected);
    }
}

#[test]
fn constants_are_checked_before_they_are_made() {
    let pair = "tensor_shape { dim { size: 2 } }";
    assert_eq!(constant(&format!("dtype: DT_INT64 {pair}")).unwrap(), Tensor::vector([0_i64, 0]));
    let packed = constant(&format!("dtype: DT_STRING {pair} tensor_content: '\\1\\2abc'")).unwrap();
    assert_eq!(packed, Tensor::vector(["a", "bc"].map(Bytes::from)));
    assert_fails(constant(&format!("dtype: DT_STRING {pair} tensor_content: '\\1\\7abc'")), "does not fit");
    assert_fails(constant(&format!("dtype: DT_FLOAT {pair} tensor_content: 'abc'")), "3 bytes do not fill");
    assert_fails(constant("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }"), "not fully known");
    let huge = "dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000000 } } float_val: 1";
    assert_fails(constant(huge), "over the tensor size limit");
}

#[test]
fn a_cut_file_fails_unless_it_ends_between_messages() {
    let (bytes, ops) = (sample("pb"), OpRegistry::builtin());
    let read = (0..bytes.len()).filter(|&length| Graph::decode(&bytes[..length], &ops).is_ok()).count();
    // The first byte is a newline, and the library is one more message.
    assert!(read <= decode(&bytes).unwrap().len() + 2, "{read}");
}

#[test]
fn a_long_chain_needs_no_stack() {
    let link = |index: usize| format!("node {{ name: 'n{index}' op: 'A' input: 'n{}' }}", index + 1);
    let text = (0..30_000).map(link).collect::<String>() + "node { name: 'n30000' op: 'A' }";
    assert_eq!(decode(encode(&decode(text).unwrap())).unwrap().len(), 30_001);
}
