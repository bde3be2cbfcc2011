//! Reads the value of an `--input`.

use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context as _, bail};
use serde::de::IgnoredAny;
use tensorweir::filesystem::blocking::FileSystem;
use tensorweir::filesystem::display_url;
use tensorweir::predict::json;
use tensorweir::runtime::model::Port;
use tensorweir::runtime::{DType, Tensor, npy, tensor_size_limit};

const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// `source` is a file or JSON. Only a `.npy` file says what its type is, so the others need the signature's `port`.
pub(super) fn read(fs: &FileSystem, source: &str, port: Option<&Port>) -> anyhow::Result<Tensor> {
    let dtype =
        || port.and_then(|port| port.dtype).context("the signature gives it no type, so feed it a .npy file");
    // Brackets go to the JSON parser even if they are malformed, so that its message names the mistake.
    let is_json = (source.starts_with(['[', '{']) && !source.ends_with(".npy"))
        || serde_json::from_str::<IgnoredAny>(source).is_ok();
    if is_json && !Path::new(source).exists() {
        return Ok(json::parse(source.as_bytes(), dtype()?)?);
    }
    let mut file = BufReader::new(fs.open(source)?);
    let has_ending =
        |ending: &str| Path::new(source).extension().is_some_and(|found| found.eq_ignore_ascii_case(ending));
    let takes_strings = port.is_some_and(|port| port.dtype == Some(DType::String));
    let mut read = || {
        if file.fill_buf()?.starts_with(NPY_MAGIC)
            || has_ending("npy")
            || !(takes_strings || has_ending("json"))
        {
            return Ok(npy::read(&mut file)?);
        }
        let size = file.get_ref().size();
        if size > tensor_size_limit() {
            bail!("its {size} bytes are over the tensor size limit (--max-tensor-size raises it)");
        }
        let bytes = fs.block_on(file.get_ref().inner().read(0..size))?;
        if has_ending("json") {
            return Ok(json::parse(&bytes, dtype()?)?);
        }
        // One string, as a batch of one if the input has a batch.
        let rank = port.and_then(|port| port.shape.rank()).unwrap_or(1);
        Ok(Tensor::scalar(bytes).reshape(vec![1; rank].as_slice())?)
    };
    read().with_context(|| display_url(source).to_string())
}
