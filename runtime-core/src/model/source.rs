//! Finds and reads the file that holds a model's graph.

use tensorweir_filesystem::blocking::FileSystem;

use super::foreign;
use super::weights::{self, Split};
use crate::error::invalid;
use crate::{Bytes, Error, ErrorKind, Result, lookalike};

const SAVED_MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
/// How a `.keras` file, which is a zip archive, and an HDF5 file start.
const KERAS_MAGIC: [&[u8]; 2] = [b"PK\x03\x04", b"\x89HDF"];

pub(super) enum Source {
    GraphDef(Split),
    SavedModel {
        bytes: Bytes,
        /// Empty, or ends in a slash.
        folder: String,
    },
}

/// The URL of the file that `url` stands for: its own, or that of the SavedModel in that folder.
pub(super) fn locate(fs: &FileSystem, url: &str) -> Result<String> {
    // Asking for files by name works where listing does not, as over HTTP.
    let folder = url.trim_end_matches('/');
    let mut candidates = Vec::from(SAVED_MODEL_FILES.map(|file| format!("{folder}/{file}")));
    if !url.ends_with('/') {
        let is_named_as_file = [".pb", ".pbtxt"].iter().any(|ending| url.ends_with(ending));
        candidates.insert(if is_named_as_file { 0 } else { candidates.len() }, url.to_owned());
    }
    let mut refusal = None;
    for candidate in candidates {
        match fs.stat(&candidate) {
            Ok(found) if !found.is_dir => return Ok(candidate),
            // A store that may not be listed says that a missing key is forbidden.
            Err(error) if error.kind() == ErrorKind::Denied => refusal = refusal.or(Some(error)),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Unavailable | ErrorKind::Refused | ErrorKind::Corrupt
                ) =>
            {
                return Err(error);
            }
            Err(error) if error.kind() != ErrorKind::NotFound && candidate == url => return Err(error),
            _ => {}
        }
    }
    let url = tensorweir_filesystem::display_url(url);
    if let Some(other) = foreign::in_folder(fs, folder) {
        return Err(other.context(url));
    }
    let missing = format!("{url}: there is no such file, nor a folder with a saved_model.pb");
    Err(refusal.unwrap_or_else(|| Error::new(ErrorKind::NotFound, missing)))
}

/// Reads the file at `url`, unless it has more than `limit` bytes.
pub(super) fn read(fs: &FileSystem, url: &str, limit: u64) -> Result<Source> {
    let file = fs.open(url)?;
    let refuse = |error: Error| Err(error.context(tensorweir_filesystem::display_url(url)));
    let start = fs.block_on(file.inner().read(0..file.size().min(64)))?;
    if KERAS_MAGIC.iter().any(|magic| start.starts_with(magic)) {
        let advice = "this is an archive or a Keras file, not a graph. Export a SavedModel with \
                      `keras.models.load_model(FILE).export(FOLDER)`";
        return refuse(Error::new(ErrorKind::Unsupported, advice));
    }
    if let Some(format) = foreign::of_file(url, &start) {
        return refuse(foreign::refusal("this", format));
    }
    if let Some(other) = lookalike::recognize(&start) {
        return refuse(invalid!("this is not a TensorFlow graph; it looks like {other}"));
    }
    if file.size() > limit {
        return refuse(invalid!(
            "it has {} bytes, over the graph size limit of {limit} (--max-graph-size raises it)",
            file.size()
        ));
    }
    let mut pieces = file.read_frugally(0..file.size());
    let (folder, name) = url.split_at(url.rfind(std::path::is_separator).map_or(0, |slash| slash + 1));
    Ok(if SAVED_MODEL_FILES.contains(&name) {
        Source::SavedModel { bytes: weights::whole(&mut pieces, file.size())?, folder: folder.to_owned() }
    } else {
        Source::GraphDef(weights::split(&mut pieces, file.size())?)
    })
}
