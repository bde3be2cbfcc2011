use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::tfrecord::RecordReader;
use tensorweir_runtime_core::{Bytes, DType, Schema, Tensor};

use crate::{assert_fails, context, fixture};

struct Case {
    name: String,
    op: String,
    file: Bytes,
    attrs: Attrs,
    expected: Tensor,
}

fn cases() -> Vec<Case> {
    let texts = ["name", "op", "dtype", "dct_method", "file", "pixels"];
    let schema = texts.iter().fold(Schema::new(), |schema, name| schema.fixed(name, DType::String, []));
    let schema = schema.fixed("shape", DType::I64, [3]).fixed("channels", DType::I64, []);
    let (schema, context) = (schema.fixed("ratio", DType::I64, []), context());
    let file = std::fs::File::open(fixture("decoded_images.tfrecord.gz")).unwrap();
    let case = |payload: Bytes| {
        let parsed = context.parse_example(&Tensor::vector([payload]).into(), &schema).unwrap();
        let bytes = |name: &str| parsed.dense(name).unwrap().to_scalar::<Bytes>().unwrap();
        let text = |name: &str| String::from_utf8(bytes(name).to_vec()).unwrap();
        let ints = |name| parsed.dense(name).unwrap().as_slice::<i64>().unwrap().to_vec();
        let dtype = [DType::U8, DType::U16, DType::F32].into_iter().find(|d| d.to_string() == text("dtype"));
        let (dtype, attrs) = (dtype.unwrap(), Attrs::new().with("channels", ints("channels")[0]));
        let attrs = match text("op").as_str() {
            "DecodeJpeg" => attrs.with("ratio", ints("ratio")[0]).with("dct_method", text("dct_method")),
            _ => attrs.with("dtype", dtype),
        };
        let shape = Vec::from_iter(ints("shape").into_iter().map(|dim| dim as usize));
        let expected = Tensor::from_le_bytes(dtype, &shape[..], &bytes("pixels")).unwrap();
        Case { name: text("name"), op: text("op"), file: bytes("file"), attrs, expected }
    };
    RecordReader::new(file, "images").unwrap().map(|record| case(record.unwrap().payload)).collect()
}

/// The largest and the mean difference from TensorFlow's samples, in 255ths.
fn difference(case: &Case) -> (f64, f64) {
    let context = context();
    let image =
        context.execute_one(&case.op, &[&Tensor::scalar(case.file.clone()).into()], case.attrs.clone());
    let image = image.unwrap().tensor().unwrap().clone();
    assert_eq!(
        (image.dtype(), image.shape()),
        (case.expected.dtype(), case.expected.shape()),
        "{}",
        case.name
    );
    let levels = |image: &Tensor| -> Vec<f64> {
        match image.dtype() {
            DType::U8 => image.as_slice::<u8>().unwrap().iter().map(|&v| v.into()).collect(),
            DType::U16 => image.as_slice::<u16>().unwrap().iter().map(|&v| f64::from(v) / 257.0).collect(),
            _ => image.as_slice::<f32>().unwrap().iter().map(|&v| f64::from(v) * 255.0).collect(),
        }
    };
    let gaps = Vec::from_iter(levels(&image).iter().zip(levels(&case.expected)).map(|(a, b)| (a - b).abs()));
    (gaps.iter().copied().fold(0.0, f64::max), gaps.iter().sum::<f64>() / gaps.len() as f64)
}

#[test]
fn png_is_exact_and_jpeg_within_the_documented_tolerance() {
    let (cases, mut failures) = (cases(), 0);
    assert!(cases.len() > 200);
    for case in &cases {
        let (largest, mean) = difference(case);
        let accurate = case.attrs.string("dct_method").is_ok_and(|method| method == "INTEGER_ACCURATE");
        let tolerance = if accurate || case.name.starts_with("png") { (0.0, 0.0) } else { (4.0, 1.1) };
        if largest > tolerance.0 || mean > tolerance.1 {
            println!("{}, {:?}: off by up to {largest}, and {mean:.2} on average", case.name, case.attrs);
            failures += 1;
        }
    }
    assert_eq!(failures, 0);
}

#[test]
fn bad_files_are_errors() {
    let (context, mut cases) = (context(), cases());
    let decode = |file: &[u8], channels| {
        context.decode_image(Tensor::scalar(Bytes::copy_from_slice(file)), channels, DType::U8)
    };
    cases.dedup_by(|a, b| a.name == b.name);
    for Case { name, file, .. } in &cases {
        assert!(decode(file, 3).is_ok(), "{name}");
        for quarters in 1..4 {
            assert!(decode(&file[..file.len() * quarters / 4], 0).is_err(), "{name} cut to {quarters}/4");
        }
    }
    let jpeg = &cases.last().unwrap().file;
    assert_fails(decode(jpeg, 4), "cannot have 4 channels");
    assert_fails(decode(jpeg, 2), "must be 0, 1, 3 or 4");
    assert_fails(decode(b"GIF89a", 0), "neither PNG nor JPEG: they start \"GIF89a\"");
    assert_fails(context.decode_image(Tensor::vector([jpeg.clone()]), 0, DType::U8), "must be a scalar");
}

#[test]
fn a_claimed_size_is_checked_before_it_is_allocated() {
    let mut file = Vec::new();
    let mut writer = png::Encoder::new(&mut file, 1 << 20, 1 << 30).write_header().unwrap();
    writer.write_chunk(png::chunk::IDAT, &[0x78, 0x9c]).unwrap();
    drop(writer);
    let decoded = context().decode_image(Tensor::scalar(Bytes::from(file)), 0, DType::U8);
    assert_fails(decoded, "over the tensor size limit");
}
