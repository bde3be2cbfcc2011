//! The only files that a model may read: those in its own `assets/`.
//!
//! A graph knows each as `assets/NAME`, and never learns where the model is. The names that reach this file
//! may be computed by the graph or come from a request, so none is trusted.

use std::path::PathBuf;

use tensorweir_filesystem::blocking::{File, FileSystem};
use tensorweir_filesystem::decode_path;

use crate::error::invalid;
use crate::{Bytes, Error, ErrorKind, Result, tensor_size_limit};

const FOLDER: &str = "assets";

#[derive(Debug)]
pub(crate) struct Assets {
    fs: FileSystem,
    /// The model's folder, which is empty or ends in a slash.
    model: String,
}

impl Assets {
    /// Why a graph that is no SavedModel cannot read a file.
    pub(crate) const NONE: &str = "only a SavedModel may read files, and only those in its assets/ folder";

    pub(crate) fn new(fs: FileSystem, model: &str) -> Self {
        Self { fs, model: model.to_owned() }
    }

    /// What the graph calls the asset with this file name.
    pub(crate) fn path_of(name: &str) -> Bytes {
        format!("{FOLDER}/{name}").into()
    }

    pub(super) fn read(&self, path: &[u8]) -> Result<Bytes> {
        let file = self.open(path)?;
        self.fs.block_on(file.inner().read(0..file.size()))
    }

    pub(crate) fn open(&self, path: &[u8]) -> Result<File> {
        let path = self.confine(path)?;
        // Whoever sent the name may see the error, and need not learn where the model is kept.
        let file = self.fs.open(&format!("{}{path}", self.model)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => missing(&path),
            _ => error,
        })?;
        match tensor_size_limit() {
            limit if file.size() > limit => Err(invalid!(
                "{path} has {} bytes, over the tensor size limit of {limit} (--max-tensor-size raises it)",
                file.size()
            )),
            _ => Ok(file),
        }
    }

    /// The plain spelling of `path`, unless it leads out of the folder.
    fn confine(&self, path: &[u8]) -> Result<String> {
        let refuse = || {
            let shown = String::from_utf8_lossy(&path[..path.len().min(200)]);
            Error::new(ErrorKind::Denied, format!("{shown:?} is not in the model's assets/ folder"))
        };
        let name = str::from_utf8(path).ok().and_then(|path| path.strip_prefix(FOLDER)?.strip_prefix('/'));
        let segments = name.ok_or_else(refuse)?.split('/').filter(|segment| !matches!(*segment, "" | "."));
        let segments: Vec<_> = segments.collect();
        let (scheme, rest) = self.model.split_once("://").unwrap_or(("file", &self.model));
        // A web server decodes `%2e%2e`, and may take a backslash for a slash.
        let is_web = ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web));
        let is_special = |c: char| c.is_control() || c == '\\' || is_web && "%?#;".contains(c);
        if segments.is_empty() || segments.iter().any(|&name| name == ".." || name.contains(is_special)) {
            return Err(refuse());
        }
        let path = format!("{FOLDER}/{}", segments.join("/"));
        if scheme.eq_ignore_ascii_case("file") {
            let folder = if rest == self.model { rest } else { rest.trim_start_matches("localhost") };
            // The model's own folder may be behind a symlink, but `assets` and what is in it may not lead out.
            let inside = real_path(&format!("{folder}."), &path)?.join(FOLDER);
            if !real_path(&format!("{folder}{path}"), &path)?.starts_with(inside) {
                return Err(refuse().context("a symlink leads elsewhere"));
            }
        }
        Ok(path)
    }
}

fn real_path(local: &str, asset: &str) -> Result<PathBuf> {
    decode_path(local).canonicalize().map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => missing(asset),
        _ => Error::from(error).context(asset),
    })
}

fn missing(path: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("the model's {path} is missing"))
}
