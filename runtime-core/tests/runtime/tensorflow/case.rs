//! Reading the fixtures, and comparing tensors.

use serde_json::Value;
use tensorweir_runtime_core::op::{AttrValue, Attrs, OpDef, Outputs};
use tensorweir_runtime_core::{Bytes, Context, DType, Handle, PartialShape, Shape, Tensor};

use crate::{context, fixture, read_json};

pub(super) struct Case {
    /// The file and line.
    pub(super) name: String,
    pub(super) op: String,
    pub(super) inputs: Vec<Tensor>,
    pub(super) attrs: Attrs,
    /// `None` where TensorFlow fails.
    pub(super) outputs: Option<Vec<Tensor>>,
    /// For each order that TensorFlow has, those of the float inputs.
    pub(super) gradients: Vec<Vec<Option<Tensor>>>,
    pub(super) is_smooth: bool,
}

impl Case {
    pub(super) fn def(&self, cx: &Context) -> Result<&'static OpDef, String> {
        cx.ops().get(&self.op).map_err(|error| error.to_string())
    }

    pub(super) fn handles(&self) -> Vec<Handle> {
        self.inputs.iter().cloned().map(Handle::from).collect()
    }

    pub(super) fn run(
        &self,
        cx: &Context,
        inputs: &[Handle],
    ) -> tensorweir_runtime_core::Result<Outputs<Handle>> {
        cx.execute(&self.op, &inputs.iter().collect::<Vec<_>>(), self.attrs.clone())
    }
}

pub(super) fn records() -> Vec<(String, Value)> {
    let files = std::fs::read_dir(fixture("ops"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let family = std::env::var("FAMILY").unwrap_or_default();
    let mut records = Vec::new();
    for file in files.filter(|file| file.starts_with(&family) && file.ends_with(".json")) {
        let Value::Array(lines) = read_json(&format!("ops/{file}")) else { panic!("{file} is no list") };
        records.extend(
            (2..).zip(lines).map(|(line, record)| (format!("{file}:{line} {}", record["op"]), record)),
        );
    }
    assert!(!records.is_empty());
    records
}

pub(super) fn cases() -> Vec<Case> {
    let case = |(name, record): (String, Value)| {
        let attr = |attrs: Attrs, (name, pair): (&String, &Value)| {
            attrs.with(name.clone(), attribute(&pair[0], &pair[1]))
        };
        let optional = |value: &Value| value.is_object().then(|| tensor(value));
        Some(Case {
            attrs: record["attrs"].as_object()?.iter().fold(Attrs::new(), attr),
            op: text(&record["op"]),
            inputs: list(&record["inputs"], tensor),
            outputs: record.get("outputs").map(|outputs| list(outputs, tensor)),
            gradients: list(&record["gradients"], |order| list(order, optional)),
            is_smooth: record["smooth"] == true,
            name,
        })
    };
    records().into_iter().filter_map(case).collect()
}

fn list<T>(value: &Value, item: impl Fn(&Value) -> T) -> Vec<T> {
    value.as_array().into_iter().flatten().map(item).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn dtype(value: &Value) -> DType {
    use DType::*;
    let all = [C64, C128, F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, String];
    all.into_iter().find(|dtype| value == dtype.name()).unwrap()
}

fn tensor(value: &Value) -> Tensor {
    let shape = Shape::from_iter(list(&value["shape"], |dim| dim.as_u64().unwrap() as usize));
    let bytes = |value: &Value| hex::decode(text(value)).unwrap();
    match dtype(&value["dtype"]) {
        DType::String => Tensor::new(shape, list(&value["data"], |item| Bytes::from(bytes(item)))).unwrap(),
        dtype => Tensor::from_le_bytes(dtype, shape, &bytes(&value["data"])).unwrap(),
    }
}

/// `null` is an unknown rank or length, as is -1.
fn shape(value: &Value) -> PartialShape {
    let dims = list(value, |dim| dim.as_u64().map(|dim| dim as usize));
    if value.is_null() { PartialShape::unknown() } else { PartialShape::new(dims) }
}

fn attribute(kind: &Value, value: &Value) -> AttrValue {
    let (int, float) =
        (|value: &Value| value.as_i64().unwrap(), |value: &Value| value.as_f64().unwrap() as f32);
    match kind.as_str().unwrap() {
        "bool" => value.as_bool().unwrap().into(),
        "int" => int(value).into(),
        "float" => float(value).into(),
        "string" => text(value).into(),
        "type" => dtype(value).into(),
        "tensor" => tensor(value).into(),
        "shape" => shape(value).into(),
        "list(shape)" => list(value, shape).into(),
        "list(int)" => list(value, int).into(),
        "list(float)" => list(value, float).into(),
        "list(string)" => list(value, text).into(),
        "list(type)" => list(value, dtype).into(),
        other => panic!("no attribute is a {other}"),
    }
}

/// The floats of a complex tensor, in pairs.
fn parts(complex: &Tensor) -> Tensor {
    let dtype = if complex.dtype() == DType::C64 { DType::F32 } else { DType::F64 };
    let shape = Shape::from_iter(complex.shape().dims().iter().copied().chain([2]));
    Tensor::from_le_bytes(dtype, shape, &complex.to_le_bytes().unwrap()).unwrap()
}

/// Floats may differ by `slack` times a few roundings of their type, and anything else not at all.
pub(super) fn agree(got: &Tensor, want: &Tensor, slack: f64) -> Result<(), String> {
    thread_local!(static CX: Context = context());
    if want.dtype().is_complex() && got.dtype() == want.dtype() {
        return agree(&parts(got), &parts(want), slack);
    }
    let tolerance = match want.dtype() {
        DType::F64 => 1e-10,
        DType::F32 => 2e-5,
        DType::F16 => 5e-3,
        DType::BF16 => 4e-2,
        _ => return if got == want { Ok(()) } else { Err(format!("got {got:?}, not {want:?}")) },
    };
    if (got.dtype(), got.shape()) != (want.dtype(), want.shape()) {
        return Err(format!("got {got:?}, not {want:?}"));
    }
    let [a, b] = [got, want].map(|tensor| CX.with(|cx| cx.cast(tensor, DType::F64)).unwrap());
    let is_near = |a: f64, b: f64| b.is_finite() && (a - b).abs() <= slack * tolerance * b.abs().max(1.0);
    let pairs = a.as_slice::<f64>().unwrap().iter().zip(b.as_slice::<f64>().unwrap());
    match pairs.enumerate().find(|&(_, (&a, &b))| !(a == b || (a.is_nan() && b.is_nan()) || is_near(a, b))) {
        Some((at, (a, b))) => {
            Err(format!("element {at} of {} {} is {a}, not {b}", want.dtype(), want.shape()))
        }
        None => Ok(()),
    }
}
