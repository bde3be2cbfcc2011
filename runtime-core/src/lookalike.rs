//! Names the files that people give by mistake for records, a model or an array.

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// What a file that begins with `start` seems to be. Eight bytes are enough for most kinds.
pub(crate) fn recognize(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [b'P', b'A', b'R', b'1', ..] => "a Parquet file",
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as a .keras, .npz or PyTorch file",
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 file",
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "an .npy file",
        // The format's version and the next field's tag. A SavedModel starts alike, with version 1.
        [8, 3..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x3a, ..] => "an ONNX model",
        [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] => "text saved as UTF-16 instead of UTF-8",
        _ if start.len() >= 8 && start.iter().zip(LFS_POINTER).all(|(a, b)| a == b) => {
            "a Git LFS pointer, whose file `git lfs pull` fetches"
        }
        _ if is_table(start) => "a CSV file",
        _ => return None,
    })
}

/// Whether this is text whose first line has separators, and none of the punctuation of JSON or a text proto.
fn is_table(start: &[u8]) -> bool {
    let line = start.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
        && line.iter().any(|byte| b",;".contains(byte))
        && !line.iter().any(|byte| b"{[<:#".contains(byte))
}
