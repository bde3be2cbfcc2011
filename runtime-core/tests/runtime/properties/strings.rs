//! What must hold for any text that a string or parsing op is given.

use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::{Bytes, DType, Handle, PartialShape, Result, Tensor};

use super::bundles::CONTEXT;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        r"(?i)^[^\W_a-c[:punct:]]{1,3}?\b(?P<n>\x{e9}|\Q.*\E)+\101\C$",
        r"\pN[]-a\d]*(?s:.)|\x41{2}\z",
        "1,\"a,\"\"b\"\"\",,\r\n2.5e3",
        " -0x1.8p-3 ",
        "+9223372036854775807",
        "YWJjZA-_YQ==",
        "é日😀 a\tb",
        "\n\x0e\n\x0c\n\x01x\x12\x07\n\x05\n\x03abc",
        "\x08\x07\x12\x04\x12\x02\x08\x02B\x01aB\x02bc",
        "RIFF(\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x08\0\0\0\x10\0\0\0\x02\0\x10\0data\x04\0\0\0abcd",
    ];
    texts.map(Vec::from).into()
}

pub(crate) fn check(input: &[u8]) {
    patterns(input);
    csv(input);
    numbers(input);
    encodings(input);
    messages(input);
    if let Ok(audio) = run_one("DecodeWav", &[&text(input)], Attrs::new()) {
        assert!(2 * audio.len() <= input.len(), "each sample takes two bytes of the file");
    }
}

fn text(bytes: &[u8]) -> Tensor {
    Tensor::scalar(Bytes::copy_from_slice(bytes))
}

fn run(op: &str, inputs: &[&Tensor], attrs: Attrs) -> Result<Vec<Tensor>> {
    let inputs: Vec<Handle> = inputs.iter().map(|&input| input.clone().into()).collect();
    let outputs = CONTEXT.execute(op, &inputs.iter().collect::<Vec<_>>(), attrs)?;
    outputs.iter().map(|output| output.tensor().cloned()).collect()
}

fn run_one(op: &str, inputs: &[&Tensor], attrs: Attrs) -> Result<Tensor> {
    Ok(run(op, inputs, attrs)?.remove(0))
}

fn patterns(input: &[u8]) {
    let subject = text(input);
    if let Ok(same) = run_one("RegexReplace", &[&subject, &subject, &text(br"\0")], Attrs::new()) {
        assert_eq!(same, subject, "each match is replaced by itself");
    }
    run("RegexReplace", &[&subject, &text(b"(a)|"), &subject], Attrs::new()).unwrap();
    if input.len() < 1000 && str::from_utf8(input).is_ok_and(|input| !input.contains(r"\E")) {
        let quoted = text(&[br"\Q", input].concat());
        assert_eq!(
            run_one("RegexFullMatch", &[&subject, &quoted], Attrs::new()).unwrap(),
            Tensor::scalar(true)
        );
    }
}

fn csv(input: &[u8]) {
    let decode = |record: &[u8], width| {
        let (record, default) = (text(record), text(b""));
        run("DecodeCSV", &[vec![&record], vec![&default; width]].concat(), Attrs::new())
    };
    let widths = (1..6).filter(|&width| decode(input, width).is_ok());
    assert!(widths.count() <= 1, "a record has one number of fields");
    let escaped = input.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
    assert_eq!(decode(&[b"\"", &escaped[..], b"\",x"].concat(), 2).unwrap(), [text(input), text(b"x")]);
}

fn numbers(input: &[u8]) {
    for (dtype, format) in [
        (DType::I64, Attrs::new()),
        (DType::F64, Attrs::new().with("shortest", true).with("precision", 17_i64)),
    ] {
        let parse = |text: &Tensor| run_one("StringToNumber", &[text], Attrs::new().with("out_type", dtype));
        let Ok(number) = parse(&text(input)) else { continue };
        let again = parse(&run_one("AsString", &[&number], format).unwrap()).unwrap();
        assert!(again == number || number.to_scalar().is_ok_and(f64::is_nan), "{number:?} became {again:?}");
    }
}

fn encodings(input: &[u8]) {
    let (subject, decode) = (text(input), |text: &Tensor| run_one("DecodeBase64", &[text], Attrs::new()));
    assert_eq!(decode(&run_one("EncodeBase64", &[&subject], Attrs::new()).unwrap()).unwrap(), subject);
    if let Ok(bytes) = decode(&subject) {
        let digits = input.iter().filter(|&&byte| byte != b'=').count();
        assert_eq!(bytes.to_scalar::<Bytes>().unwrap().len(), digits * 3 / 4);
    }
    let decoded = run("UnicodeDecode", &[&subject], Attrs::new().with("input_encoding", "UTF-8")).unwrap();
    let encoded =
        run_one("UnicodeEncode", &[&decoded[1], &decoded[0]], Attrs::new().with("output_encoding", "UTF-8"));
    assert_eq!(encoded.unwrap().reshape([]).unwrap(), text(String::from_utf8_lossy(input).as_bytes()));
}

fn messages(input: &[u8]) {
    let attrs = Attrs::new()
        .with("num_sparse", 1_i64)
        .with("sparse_keys", vec!["x".to_owned()])
        .with("sparse_types", vec![DType::String])
        .with("dense_keys", Vec::<String>::new())
        .with("dense_shapes", Vec::<PartialShape>::new());
    if let Ok(parts) = run("ParseSingleExample", &[&text(input)], attrs) {
        assert_eq!(parts[2], Tensor::vector([parts[1].len() as i64]));
    }
    // A few bytes can describe a huge tensor of one repeated value.
    let parse =
        |bytes: &Tensor| run_one("ParseTensor", &[bytes], Attrs::new().with("out_type", DType::String));
    if let Some(tensor) = parse(&text(input)).ok().filter(|tensor| tensor.len() < 1000) {
        assert_eq!(parse(&run_one("SerializeTensor", &[&tensor], Attrs::new()).unwrap()).unwrap(), tensor);
    }
}
