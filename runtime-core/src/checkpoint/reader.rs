//! Reads one bundle.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use tensorweir_filesystem::blocking::FileSystem;
use tensorweir_filesystem::display_url;

use super::encoding::Checksum;
use super::slice::{self, Slice};
use super::{VERSION, encoding, index_url, read_numbers, shard_url, table};
use crate::error::{corrupt, invalid};
use crate::proto::{self, BundleEntry, BundleHeader};
use crate::{Context, DType, Error, ErrorKind, Result, Shape, Tensor, Variable, tensor_size_limit};

/// The tensors of one bundle. Each is fetched through the cache, and checked, when it is asked for.
///
/// Damage is [`ErrorKind::Corrupt`], and names the file. A tensor of a type that has no [`DType`] is
/// [`ErrorKind::Unsupported`], and does not keep the others from being read.
pub struct Reader {
    cx: Context,
    prefix: String,
    shards: u32,
    entries: BTreeMap<String, BundleEntry>,
    /// The parts of partitioned tensors, by [`slice::key`].
    parts: BTreeMap<Vec<u8>, BundleEntry>,
}

impl Reader {
    /// Reads the index of the bundle at `prefix`, such as `s3://models/mlp/variables/variables`.
    pub fn open(cx: &Context, prefix: &str) -> Result<Self> {
        let (fs, url) = (cx.filesystem()?, index_url(prefix));
        let file = fs.open(&url)?;
        if file.size() > table::MAX_SIZE {
            return Err(in_file(corrupt!("it is over the limit of {} bytes", table::MAX_SIZE), &url));
        }
        let index = fs.block_on(file.inner().read(0..file.size()))?;
        Self::of_index(cx, prefix, &index).map_err(|error| in_file(error, &url))
    }

    fn of_index(cx: &Context, prefix: &str, index: &[u8]) -> Result<Self> {
        let mut table = table::decode(index)?.into_iter();
        let (_, header) =
            table.next().filter(|(key, _)| key.is_empty()).ok_or_else(|| corrupt!("it has no header"))?;
        let shards = count_shards(&header)?;
        let (mut entries, mut parts) = (BTreeMap::new(), BTreeMap::new());
        for (key, value) in table {
            let entry: BundleEntry = proto::decode(&value)?;
            if entry.shard >= shards {
                let name = String::from_utf8_lossy(&key);
                return Err(corrupt!("tensor {name:?} is in shard {} of {shards}", entry.shard));
            }
            if key.starts_with(&[0]) {
                parts.insert(key, entry);
            } else {
                let name = String::from_utf8(key).map_err(|_| corrupt!("a tensor's name is not UTF-8"))?;
                entries.insert(name, entry);
            }
        }
        Ok(Self { cx: cx.clone(), prefix: prefix.to_owned(), shards, entries, parts })
    }

    /// What it was opened with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Whether there is a tensor called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// A tensor's type and shape, from the index alone.
    pub fn describe(&self, name: &str) -> Result<(DType, Shape)> {
        let entry = self.entry(name)?;
        let described =
            proto::decode_dtype(entry.dtype).and_then(|dtype| Ok((dtype, entry.shape.to_shape()?)));
        described.map_err(|error| self.in_index(error, name))
    }

    /// The shard and offset at which a tensor starts. Reading in this order fetches each block once.
    pub(crate) fn position(&self, name: &str) -> Option<(u32, u64)> {
        let whole = self.entries.get(name)?;
        let first =
            whole.slices.first().map_or(Some(whole), |part| self.parts.get(&slice::key(name, part)))?;
        Some((first.shard, first.offset))
    }

    /// Fetches a tensor. A partitioned one is put together from its parts.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        self.read_box(name, &Slice::whole(&self.describe(name)?.1))
    }

    /// Fetches a part of a tensor, however that was partitioned when it was saved.
    ///
    /// `slice` is in TensorFlow's notation: the whole shape, then `start,length` or `-` for each axis. So
    /// `10 4 5,5:-` is the last five rows of a matrix of 10 by 4.
    pub fn read_slice(&self, name: &str, slice: &str) -> Result<Tensor> {
        let wanted =
            Slice::parse(slice, &self.describe(name)?.1).map_err(|error| self.in_index(error, name))?;
        self.read_box(name, &wanted)
    }

    fn read_box(&self, name: &str, wanted: &Slice) -> Result<Tensor> {
        let (entry, (dtype, shape)) = (self.entry(name)?, self.describe(name)?);
        let (parts, entries) =
            self.parts_of(name, entry, &shape).map_err(|error| self.in_index(error, name))?;
        let read = |index: usize| self.fetch(name, entries[index], dtype, parts[index].shape());
        match parts.iter().position(|part| part == wanted) {
            Some(index) => read(index),
            None => slice::assemble(dtype, wanted, &parts, &read).map_err(|error| self.in_index(error, name)),
        }
    }

    /// Where each part of a tensor lies in it, and its entry. One that is not partitioned is its only part.
    fn parts_of<'a>(
        &'a self,
        name: &str,
        entry: &'a BundleEntry,
        shape: &Shape,
    ) -> Result<(Vec<Slice>, Vec<&'a BundleEntry>)> {
        if entry.slices.is_empty() {
            return Ok((vec![Slice::whole(shape)], vec![entry]));
        }
        let part = |proto| {
            let place = Slice::of_proto(proto, shape)?;
            let part =
                self.parts.get(&slice::key(name, proto)).ok_or_else(|| corrupt!("a part is missing"))?;
            if part.dtype != entry.dtype || part.shape.to_shape()? != place.shape() {
                return Err(corrupt!("a part has another type or shape than its place"));
            }
            Ok((place, part))
        };
        entry.slices.iter().map(part).collect()
    }

    fn fetch(&self, name: &str, entry: &BundleEntry, dtype: DType, shape: Shape) -> Result<Tensor> {
        check_readable(entry, dtype, &shape).map_err(|error| self.in_index(error, name))?;
        let (fs, url) = (self.cx.filesystem()?, shard_url(&self.prefix, entry.shard, self.shards));
        let in_shard = |error: Error| in_file(error.context(format_args!("tensor {name:?}")), &url);
        let file = fs.open_at(&url, entry.offset)?;
        let range = locate(entry, file.size()).map_err(in_shard)?;
        if dtype == DType::String {
            let bytes = fs.block_on(file.inner().read(range))?;
            return encoding::read_strings(shape, &bytes, entry.checksum).map_err(in_shard);
        }
        let mut checksum = Checksum::new();
        let mut pieces = file.read_frugally(range).inspect(|piece| {
            if let Ok(piece) = piece {
                checksum.add(piece);
            }
        });
        let tensor = read_numbers(dtype, shape, &mut pieces)?;
        drop(pieces);
        checksum.verify(entry.checksum).map_err(in_shard)?;
        Ok(tensor)
    }

    /// Sets each variable to the tensor of its name.
    ///
    /// If one is missing, damaged, or of another type or shape, no variable changes. Other tensors are ignored.
    pub fn restore(&self, variables: &[(impl AsRef<str>, Variable)]) -> Result<()> {
        let mut values = Vec::new();
        for (name, variable) in variables {
            let name = name.as_ref();
            let (dtype, shape) = self.describe(name)?;
            let wanted = match variable.shape().to_shape() {
                Some(known) => known,
                // It was made from a value that was still being computed.
                None => variable.read(&self.cx)?.tensor()?.shape().clone(),
            };
            if dtype != variable.dtype() || shape != wanted {
                let error =
                    invalid!("it is {dtype} {shape}, but the variable is {} {wanted}", variable.dtype());
                return Err(self.in_index(error, name));
            }
            values.push((variable, self.read(name)?));
        }
        values.into_iter().try_for_each(|(variable, value)| variable.assign(&self.cx, value))?;
        self.cx.wait_for_holders(variables.iter().map(|(_, variable)| variable.handle()))
    }

    /// Fails unless every shard that holds a tensor is there, and long enough.
    pub(super) fn check_shards(&self, fs: &FileSystem) -> Result<()> {
        let mut sizes = BTreeMap::new();
        for entry in self.entries.values().chain(self.parts.values()) {
            let url = shard_url(&self.prefix, entry.shard, self.shards);
            let size = match sizes.get(&entry.shard) {
                Some(&size) => size,
                None => fs.stat(&url)?.size,
            };
            sizes.insert(entry.shard, size);
            locate(entry, size).map_err(|error| in_file(error, &url))?;
        }
        Ok(())
    }

    fn entry(&self, name: &str) -> Result<&BundleEntry> {
        let missing = || self.in_index(Error::new(ErrorKind::NotFound, "there is none of that name"), name);
        self.entries.get(name).ok_or_else(missing)
    }

    fn in_index(&self, error: Error, name: &str) -> Error {
        in_file(error.context(format_args!("tensor {name:?}")), &index_url(&self.prefix))
    }
}

fn in_file(error: Error, url: &str) -> Error {
    error.context(display_url(url))
}

fn count_shards(header: &[u8]) -> Result<u32> {
    let header: BundleHeader = proto::decode(header)?;
    if header.big_endian {
        return Err(Error::new(ErrorKind::Unsupported, "it was written on a big-endian machine"));
    }
    if header.versions.is_some_and(|versions| !versions.admits(VERSION)) {
        return Err(Error::new(ErrorKind::Unsupported, "it is in a later version of the format"));
    }
    Ok(header.shards)
}

fn check_readable(entry: &BundleEntry, dtype: DType, shape: &Shape) -> Result<()> {
    encoding::check_size(dtype, shape, entry.size)?;
    match tensor_size_limit() {
        limit if entry.size > limit => Err(invalid!(
            "it needs {} bytes, over the tensor size limit of {limit} (--max-tensor-size raises it)",
            entry.size
        )),
        _ => Ok(()),
    }
}

/// A tensor's place in a shard of `size` bytes.
fn locate(entry: &BundleEntry, size: u64) -> Result<Range<u64>> {
    match entry.offset.saturating_add(entry.size) {
        end if end > size => Err(corrupt!("the shard ends at byte {size}, and should reach {end}")),
        end => Ok(entry.offset..end),
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("tensors", &self.entries.len()).finish_non_exhaustive()
    }
}
