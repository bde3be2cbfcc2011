use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::tfrecord::RecordReader;
use tensorweir_runtime_core::{Bytes, DType, Handle, Result, Schema, Tensor};

use crate::{assert_fails, context, fixture};

struct Case {
    name: String,
    op: String,
    file: Bytes,
    attrs: Attrs,
    crop: Option<[i32; 4]>,
    expected: Tensor,
}

fn cases() -> Vec<Case> {
    let texts = ["name", "op", "dtype", "dct_method", "file", "pixels"];
    let schema = texts.iter().fold(Schema::new(), |schema, name| schema.fixed(name, DType::String, []));
    let schema = schema.fixed("shape", DType::I64, [3]).fixed("channels", DType::I64, []);
    let schema = schema.fixed("fancy_upscaling", DType::I64, []).fixed("crop_window", DType::I64, [4]);
    let schema = schema.fixed("acceptable_fraction", DType::F32, []);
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
            "DecodeJpeg" | "DecodeAndCropJpeg" => attrs
                .with("ratio", ints("ratio")[0])
                .with("dct_method", text("dct_method"))
                .with("fancy_upscaling", ints("fancy_upscaling") == [1])
                .with(
                    "acceptable_fraction",
                    parsed.dense("acceptable_fraction").unwrap().to_scalar::<f32>().unwrap(),
                ),
            _ => attrs.with("dtype", dtype),
        };
        let shape = Vec::from_iter(ints("shape").into_iter().map(|dim| dim as usize));
        let expected = Tensor::from_le_bytes(dtype, &shape[..], &bytes("pixels")).unwrap();
        let crop =
            (text("op") == "DecodeAndCropJpeg").then(|| [0, 1, 2, 3].map(|i| ints("crop_window")[i] as i32));
        Case { name: text("name"), op: text("op"), file: bytes("file"), attrs, crop, expected }
    };
    RecordReader::new(file, "images").unwrap().map(|record| case(record.unwrap().payload)).collect()
}

fn run(op: &str, file: &[u8], crop: Option<[i32; 4]>, attrs: Attrs) -> Result<Tensor> {
    let file = Handle::from(Tensor::scalar(Bytes::copy_from_slice(file)));
    let crop = crop.map(|window| Handle::from(Tensor::vector(window)));
    let inputs = Vec::from_iter([&file].into_iter().chain(&crop));
    Ok(context().execute_one(op, &inputs, attrs)?.tensor()?.clone())
}

fn file(name: &str) -> Bytes {
    cases().into_iter().find(|case| case.name == name).unwrap().file
}

#[test]
fn every_sample_is_tensorflows() {
    let cases = cases();
    assert!(cases.len() > 300);
    let differs = |case: &&Case| {
        run(&case.op, &case.file, case.crop, case.attrs.clone()).ok().as_ref() != Some(&case.expected)
    };
    let describe = |case: &Case| format!("{} of {}, {:?} {:?}", case.op, case.name, case.crop, case.attrs);
    let failures = Vec::from_iter(cases.iter().filter(differs).map(describe));
    assert!(failures.is_empty(), "{} differ:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn a_crop_window_must_lie_within_a_jpeg() {
    let jpeg = file("jpeg baseline full");
    let crop = |file: &[u8], window| run("DecodeAndCropJpeg", file, Some(window), Attrs::new());
    assert_eq!(crop(&jpeg, [0, 0, 37, 45]).unwrap(), run("DecodeJpeg", &jpeg, None, Attrs::new()).unwrap());
    for window in [[0, 0, 38, 45], [0, 1, 37, 45], [-1, 0, 2, 2], [0, 0, 0, 1], [i32::MAX; 4]] {
        assert_fails(crop(&jpeg, window), "not within the image's 37 rows and 45 columns");
    }
    assert_fails(crop(&file("png palette"), [0, 0, 1, 1]), "only JPEG can be cropped");
}

#[test]
fn the_narrowest_crop_without_fancy_upscaling_is_a_column_of_the_whole() {
    let attrs = || Attrs::new().with("fancy_upscaling", false);
    for jpeg in ["jpeg 4:2:2 with restarts", "jpeg baseline subsampled"].map(file) {
        let whole = run("DecodeJpeg", &jpeg, None, attrs()).unwrap();
        let rows = whole.as_slice::<u8>().unwrap().chunks(45 * 3).skip(15);
        let column = run("DecodeAndCropJpeg", &jpeg, Some([15, 0, 22, 1]), attrs()).unwrap();
        assert_eq!(column.as_slice::<u8>().unwrap(), Vec::from_iter(rows.flat_map(|row| &row[..3]).copied()));
    }
}

#[test]
fn a_cut_jpeg_is_recovered_only_on_request() {
    let whole = file("jpeg baseline grey");
    let decode = |file: &[u8], attrs| run("DecodeJpeg", file, None, attrs);
    let cut = &whole[..whole.len() - 150];
    assert_fails(decode(cut, Attrs::new()), "cut short");
    assert_fails(decode(cut, Attrs::new().with("acceptable_fraction", 0.9_f32)), "cut short");

    let recovered = decode(cut, Attrs::new().with("try_recover_truncated", true)).unwrap();
    let whole = decode(&whole, Attrs::new()).unwrap();
    let (recovered, whole) = (recovered.as_slice::<u8>().unwrap(), whole.as_slice::<u8>().unwrap());
    assert_eq!(recovered[..8 * 45], whole[..8 * 45]);
    assert_eq!(recovered[36 * 45..], [128; 45]);
}

#[test]
fn a_jpeg_may_not_have_endless_scans() {
    let file = file("jpeg progressive grey");
    let last_scan = file.windows(2).rposition(|pair| pair == [0xff, 0xda]).unwrap();
    let (start, end) = file.split_at(file.len() - 2);
    let repeated = [start, &start[last_scan..].repeat(500), end].concat();
    assert_fails(run("DecodeJpeg", &repeated, None, Attrs::new()), "more than 500 scans");
}

#[test]
fn a_damaged_jpeg_gives_an_image_or_says_why_not() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    let cases = Vec::from_iter(cases().into_iter().filter(|case| case.op.ends_with("Jpeg")));
    for case in cases.iter().cycle().take(2000) {
        let mut file = case.file.to_vec();
        // The frame's size stays, so that each image is small.
        let frame = file.windows(2).position(|pair| matches!(pair, [0xff, 0xc0 | 0xc2])).unwrap();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(3..file.len());
            if !(frame..frame + 9).contains(&at) {
                file[at] = random.u8(..);
            }
        }
        file.truncate(random.usize(3..4 * file.len()));
        match run(&case.op, &file, case.crop, case.attrs.clone().with("try_recover_truncated", random.bool()))
        {
            Ok(image) => assert_eq!(image.shape(), case.expected.shape()),
            failed => {
                assert_fails(failed, "cannot decode the JPEG image: ");
                refused += 1;
            }
        }
    }
    assert!((200..1800).contains(&refused), "{refused}");
}

#[test]
fn bad_files_are_errors() {
    let (context, mut cases) = (context(), cases());
    let decode = |file: &[u8], channels| {
        context.decode_image(Tensor::scalar(Bytes::copy_from_slice(file)), channels, DType::U8)
    };
    cases.retain(|case| case.name != "cut jpeg");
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
    assert_fails(decode(b"%PDF-1", 0), "not JPEG, PNG, GIF, BMP or WebP: they start \"%PDF-1\"");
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

#[test]
fn the_claimed_size_of_an_animation_or_a_bitmap_is_checked_too() {
    let claim = |name: &str, at: usize, size: &[u8]| {
        let mut file = std::fs::read(fixture("images").join(name)).unwrap();
        file[at..][..size.len()].copy_from_slice(size);
        run("DecodeImage", &file, None, Attrs::new())
    };
    assert_fails(claim("no_trailer.gif", 26, &[0xff; 4]), "cannot hold a frame of 65535 by 65535");
    assert_fails(claim("rgb.bmp", 18, &[0xff, 0xff, 0, 0, 0xff, 0xff]), "cut short");
    assert_fails(claim("lossy_rgba.webp", 24, &[0; 6]), "does not fit the canvas");
    assert_fails(claim("animated.webp", 24, &[0xf0, 0xff, 0, 0xf0, 0xff]), "over the tensor size limit");
}

/// TensorFlow gives these an axis of frames, against the shape that it declares for the op.
#[test]
fn the_ops_for_one_image_read_a_still_webp() {
    let read = |name: &str| std::fs::read(fixture("images").join(name)).unwrap();
    let (still, first_frame) = (read("lossy_rgb.webp"), Attrs::new().with("expand_animations", false));
    let expected = run("DecodeImage", &still, None, first_frame).unwrap();
    for op in ["DecodeJpeg", "DecodePng"] {
        assert_eq!(run(op, &still, None, Attrs::new()).unwrap(), expected);
        assert_fails(run(op, &read("animated.webp"), None, Attrs::new()), "has 4 frames");
    }
}
