//! Names the formats of models that we do not run.

use tensorweir_filesystem::blocking::FileSystem;

use crate::{Error, ErrorKind};

/// The op that holds a StableHLO program in a SavedModel, as JAX exports it.
pub(super) const STABLEHLO_OP: &str = "XlaCallModule";

pub(super) const STABLEHLO: &str = "a StableHLO program";
const ONNX: &str = "an ONNX model";
const TFLITE: &str = "a TFLite model";
const SAFETENSORS: &str = "a safetensors file";

/// The format of a file that begins with `start`. ONNX has no magic bytes, and text has few, so names count too.
pub(super) fn of_file(url: &str, start: &[u8]) -> Option<&'static str> {
    const MLIR_STARTS: [&[u8]; 5] =
        [b"ML\xefR", b"module @", b"module {", b"module attributes", b"func.func"];
    match start {
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Some(TFLITE),
        // The length of a JSON header, and its start.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(SAFETENSORS),
        _ if MLIR_STARTS.iter().any(|magic| start.trim_ascii_start().starts_with(magic)) => Some(STABLEHLO),
        _ => match url.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "onnx" => Some(ONNX),
            "mlir" | "mlirbc" | "stablehlo" => Some(STABLEHLO),
            _ => None,
        },
    }
}

/// The refusal of a folder that holds a model of another format, under the name that it usually has.
pub(super) fn in_folder(fs: &FileSystem, folder: &str) -> Option<Error> {
    const USUAL: [(&str, &str); 4] = [
        ("model.safetensors", SAFETENSORS),
        ("model.safetensors.index.json", SAFETENSORS),
        ("model.onnx", ONNX),
        ("model.tflite", TFLITE),
    ];
    let (name, format) = USUAL.iter().find(|(name, _)| fs.stat(&format!("{folder}/{name}")).is_ok())?;
    Some(refusal(name, format))
}

pub(super) fn refusal(subject: &str, format: &str) -> Error {
    let message = format!("{subject} is {format}, which is not supported; only TensorFlow's own graphs run");
    Error::new(ErrorKind::Unsupported, message)
}
