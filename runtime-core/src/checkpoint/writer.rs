//! Writes one bundle.

use std::collections::BTreeMap;
use std::iter;

use prost::Message;
use tensorweir_filesystem::blocking::{self, FileSystem};
use tensorweir_filesystem::{Condition, WriteOptions, display_url};

use super::{VERSION, encoding, index_url, shard_url, table};
use crate::error::invalid;
use crate::proto::{self, BundleEntry, BundleHeader, Versions};
use crate::{Context, DType, Error, ErrorKind, Result, Tensor};

/// Streams tensors into a new bundle of one shard. The index comes last, so a bundle that has one is whole.
#[derive(Debug)]
#[must_use = "nothing is written until `finish` is called"]
pub struct Writer {
    fs: FileSystem,
    index_url: String,
    shard: blocking::Writer,
    entries: BTreeMap<String, BundleEntry>,
}

impl Writer {
    /// Starts the bundle at `prefix`. On a disk, its folder must exist.
    ///
    /// If there is one already, this is [`ErrorKind::AlreadyExists`]: two files cannot be replaced in one
    /// step, so a crash would lose both the old bundle and the new.
    pub fn create(cx: &Context, prefix: &str) -> Result<Self> {
        let (fs, index_url) = (cx.filesystem()?.clone(), index_url(prefix));
        if fs.exists(&index_url)? {
            let error = Error::new(ErrorKind::AlreadyExists, "a checkpoint is never replaced");
            return Err(error.context(display_url(&index_url)));
        }
        // Of two writers of one prefix only the first may publish, or its index would describe the other's shard.
        // What a crash has left is replaced.
        let shard_url = shard_url(prefix, 0, 1);
        let condition = match fs.stat(&shard_url) {
            Ok(leftover) => leftover.etag.map_or(Condition::Always, Condition::IfMatch),
            Err(error) if error.kind() == ErrorKind::NotFound => Condition::IfAbsent,
            Err(error) => return Err(error),
        };
        let shard = fs.create_with(&shard_url, WriteOptions::default().condition(condition))?;
        Ok(Self { fs, index_url, shard, entries: BTreeMap::new() })
    }

    /// Adds a tensor. Names may come in any order, but not twice.
    pub fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        if name.is_empty() || name.starts_with('\0') {
            return Err(invalid!("{name:?} cannot name a tensor in a checkpoint"));
        }
        if self.entries.contains_key(name) {
            return Err(invalid!("the checkpoint has a tensor {name:?} already"));
        }
        if matches!(tensor.dtype(), DType::Resource | DType::Variant) {
            return Err(invalid!("{name:?} is a resource, which a checkpoint cannot hold"));
        }
        let (dtype, offset) = (proto::encode_dtype(tensor.dtype())?, self.shard.position());
        let checksum = encoding::write(tensor, &mut self.shard)?;
        let (shape, size) = (tensor.shape().into(), self.shard.position() - offset);
        let entry = BundleEntry { dtype, shape, offset, size, checksum, ..BundleEntry::default() };
        self.entries.insert(name.to_owned(), entry);
        Ok(())
    }

    /// Publishes the shard, and then the index.
    pub fn finish(self) -> Result<()> {
        let versions = Some(Versions { producer: VERSION, ..Versions::default() });
        let header = BundleHeader { shards: 1, big_endian: false, versions };
        let entries = self.entries.into_iter().map(|(name, entry)| (name.into(), entry.encode_to_vec()));
        let entries: Vec<_> = iter::once((Vec::new(), header.encode_to_vec())).chain(entries).collect();
        self.shard.finish()?;
        self.fs.write(&self.index_url, table::encode(&entries)).map(drop)
    }
}
