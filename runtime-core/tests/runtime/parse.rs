use std::fs::File;

use serde_json::{Value, json};
use tensorweir_runtime_core::example::{Example, ExampleBuilder};
use tensorweir_runtime_core::op::{Attrs, Spec};
use tensorweir_runtime_core::tfrecord::RecordReader;
use tensorweir_runtime_core::{Bytes, DType, ErrorKind, Handle, Parsed, PartialShape, Schema, Shape, Tensor};

use crate::{assert_fails, context, fixture, read_json};

fn payloads(name: &str) -> Vec<Bytes> {
    RecordReader::new(File::open(fixture(name)).unwrap(), name)
        .unwrap()
        .map(|record| record.unwrap().payload)
        .collect()
}

fn nested(handle: &Handle) -> Value {
    fn nest(dims: &[usize], flat: &mut impl Iterator<Item = Value>) -> Value {
        match dims {
            [] => flat.next().unwrap(),
            [length, inner @ ..] => (0..*length).map(|_| nest(inner, flat)).collect(),
        }
    }
    let flat: Vec<Value> = match handle.dtype() {
        DType::I64 => handle.as_slice::<i64>().unwrap().iter().map(|&x| x.into()).collect(),
        DType::F32 => handle.as_slice::<f32>().unwrap().iter().map(|&x| f64::from(x).into()).collect(),
        _ => handle.as_slice::<Bytes>().unwrap().iter().map(|x| hex::encode(x).into()).collect(),
    };
    nest(handle.tensor().unwrap().shape().dims(), &mut flat.into_iter())
}

/// Rounds to f32, since the last digit of a parsed double depends on the JSON parser.
fn single(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(single).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), single(value))).collect(),
        _ if value.is_f64() => (value.as_f64().unwrap() as f32).into(),
        _ => value.clone(),
    }
}

fn schema(specs: &Value) -> Schema {
    specs.as_object().unwrap().iter().fold(Schema::new(), |schema, (name, spec)| {
        let dtype =
            [DType::I64, DType::F32, DType::String].into_iter().find(|t| spec["dtype"] == t.name()).unwrap();
        let dims = spec["shape"].as_array().into_iter().flatten();
        let shape: Shape = dims.map(|dim| dim.as_u64().unwrap() as usize).collect();
        match (spec["kind"].as_str().unwrap(), &spec["default_value"]) {
            ("VarLenFeature", _) => schema.sparse(name, dtype),
            ("FixedLenSequenceFeature", _) => schema.padded(name, dtype, shape),
            (_, Value::Null) => schema.fixed(name, dtype, shape),
            (_, default) => {
                let items = default.as_array().map_or(std::slice::from_ref(default), Vec::as_slice);
                let doubles =
                    Tensor::new(shape, items.iter().map(|x| x.as_f64().unwrap()).collect()).unwrap();
                schema.fixed_or(name, context().cast(&doubles, dtype).unwrap().tensor().unwrap().clone())
            }
        }
    })
}

fn results(parsed: &Parsed, specs: &Value) -> Value {
    let result = |name: &str| match parsed.sparse(name) {
        Ok(s) => {
            json!({"indices": nested(&s.indices), "values": nested(&s.values), "dense_shape": nested(&s.dense_shape)})
        }
        Err(_) => nested(&parsed.dense(name).unwrap()),
    };
    specs.as_object().unwrap().keys().map(|name| (name.clone(), result(name))).collect()
}

#[test]
fn results_and_errors_match_tensorflow() {
    for case in read_json("parsed.json").as_array().unwrap() {
        let batch = Tensor::vector(payloads(case["file"].as_str().unwrap())).into();
        let result = if let Some(specs) = case.get("features") {
            context().parse_example(&batch, &schema(specs)).map(|parsed| results(&parsed, specs))
        } else {
            let (features, lists) = (&case["context_features"], &case["sequence_features"]);
            context().parse_sequence_example(&batch, &schema(features), &schema(lists)).map(|(a, b)| {
                let lengths = json!({"points": nested(&b.lengths("points").unwrap())});
                json!({"context": results(&a, features), "sequence": results(&b, lists), "lengths": lengths})
            })
        };
        let expected =
            if case["error"].is_null() { Ok(single(&case["result"])) } else { Err(ErrorKind::Invalid) };
        assert_eq!(result.map_err(|error| error.kind()), expected, "{case}");
    }
}

#[test]
fn the_builder_gives_tensorflows_bytes() {
    let new = ExampleBuilder::new;
    let example =
        new().int64s("label", [3]).int64s("ids", [1, 2, 3]).floats("weights", [0.5]).bytes("tags", ["a", ""]);
    assert_eq!(example.encode(), payloads("features.tfrecord")[0]);
    let step = |points: [f32; 2], ids: &[i64]| new().floats("points", points).int64s("ids", ids.to_vec());
    let sequence = new().int64s("label", [1]).step(step([0.0, 1.0], &[7])).step(step([2.0, 3.0], &[8, 9]));
    assert_eq!(sequence.encode(), payloads("sequence.tfrecord")[0]);
}

#[test]
fn ragged_lists_have_two_levels_of_splits() {
    let (batch, lists) =
        (Tensor::vector(payloads("sequence.tfrecord")).into(), Schema::new().ragged("ids", DType::I64));
    let ids =
        context().parse_sequence_example(&batch, &Schema::new(), &lists).unwrap().1.ragged("ids").unwrap();
    assert_eq!(nested(&ids.values), json!([7, 8, 9, 1, 2, 3, 4]));
    assert_eq!(nested(&ids.row_splits), json!([0, 2, 5, 5]));
    assert_eq!(nested(&ids.step_splits.unwrap()), json!([0, 1, 3, 3, 4, 7]));
}

#[test]
fn a_single_record_has_no_batch_axis() {
    let record = Tensor::scalar(payloads("features.tfrecord")[0].clone()).into();
    let schema = Schema::new().fixed("label", DType::I64, []).sparse("ids", DType::I64);
    let parsed = context().parse_example(&record, &schema).unwrap();
    assert_eq!(nested(&parsed.dense("label").unwrap()), 3);
    assert_eq!(nested(&parsed.sparse("ids").unwrap().indices), json!([[0], [1], [2]]));
}

#[test]
fn errors_name_the_feature_and_the_example() {
    let batch = Tensor::vector(payloads("features.tfrecord")).into();
    let parse = |schema: Schema| context().parse_example(&batch, &schema);
    assert_fails(
        parse(Schema::new().fixed("label", DType::I64, [])),
        "ParseExampleV2: feature \"label\": example 1",
    );
    assert_fails(parse(Schema::new().ragged("ids", DType::F32)), "it holds int64, not float32");
    assert_fails(parse(Schema::new().ragged("ids", DType::U8)), "cannot be uint8");
    assert_fails(parse(Schema::new().padded("ids", DType::I64, [0])), "3 values do not fit shape [?, 0]");
    let (batch, lists) =
        (Tensor::vector(payloads("sequence.tfrecord")).into(), Schema::new().padded("ids", DType::I64, []));
    assert_fails(
        context().parse_sequence_example(&batch, &Schema::new(), &lists),
        "example 0, step 1: 2 values",
    );
}

#[test]
fn shapes_are_inferred_for_an_unknown_batch_size() {
    let strings = Spec::new(DType::String, PartialShape::new([None]));
    let mut inputs = vec![strings; 5];
    inputs.push(Tensor::scalar(0_f32).into());
    let attrs = Attrs::new()
        .with("num_sparse", 1_i64)
        .with("sparse_types", vec![DType::String])
        .with("dense_shapes", vec![PartialShape::new([None, Some(3)])])
        .with("ragged_value_types", vec![DType::I64])
        .with("ragged_split_types", vec![DType::I32]);
    let outputs = context().ops().get("ParseExampleV2").unwrap().infer(&inputs, attrs).unwrap();
    let outputs: Vec<_> = outputs.iter().map(|spec| format!("{} {}", spec.dtype, spec.shape)).collect();
    assert_eq!(
        outputs,
        ["int64 [?, 2]", "string [?]", "int64 [2]", "float32 [?, ?, 3]", "int64 [?]", "int32 [?]"]
    );
}

#[test]
fn damaged_messages_are_refused_by_the_op_and_the_view_alike() {
    let (context, mut random) = (context(), fastrand::Rng::with_seed(7));
    let (originals, mut refused) =
        ([payloads("features.tfrecord"), payloads("sequence.tfrecord")].concat(), 0);
    let features = Schema::new()
        .sparse("ids", DType::I64)
        .padded("weights", DType::F32, [])
        .ragged("tags", DType::String);
    let lists = Schema::new().padded("points", DType::F32, [2]).sparse("ids", DType::I64);
    for original in originals.iter().cycle().take(3000) {
        let mut record = original.to_vec();
        let at = random.usize(..record.len());
        let cut = random.bool();
        if cut {
            record.truncate(at)
        } else {
            record[at] = random.u8(..)
        }
        let viewed = Example::parse(&record).is_ok();
        let parsed =
            context.parse_sequence_example(&Tensor::scalar(Bytes::from(record)).into(), &features, &lists);
        assert!(!cut || viewed == parsed.is_ok());
        refused += usize::from(parsed.is_err());
    }
    assert!(refused > 1500, "{refused}");
}
