//! A folder of numbered checkpoints.

use std::collections::BTreeMap;

use super::{Reader, Writer};
use crate::error::invalid;
use crate::{Context, ErrorKind, Result, Variable};

const STEM: &str = "ckpt-";
const DEFAULT_KEEP: usize = 5;

/// Saves variables as `ckpt-1`, `ckpt-2` and so on in one folder, and restores the latest.
///
/// A crash at any point leaves the checkpoint before it loadable.
/// Of two saves that run at once and choose the same number, the second fails.
#[derive(Clone, Debug)]
#[must_use]
pub struct Manager {
    cx: Context,
    folder: String,
    keep: usize,
}

/// The names of the files that have one number.
#[derive(Default)]
struct Files {
    index: Option<String>,
    shards: Vec<String>,
}

impl Manager {
    /// Manages the folder at a URL, which the first save makes if it is missing.
    pub fn new(cx: &Context, folder: impl Into<String>) -> Self {
        Self { cx: cx.clone(), folder: folder.into(), keep: DEFAULT_KEEP }
    }

    /// How many checkpoints a save leaves, in place of 5. The newest always stays.
    pub fn keep(self, count: usize) -> Self {
        Self { keep: count.max(1), ..self }
    }

    /// Saves the variables under a new prefix, which it returns, and then deletes old checkpoints.
    ///
    /// A failure to delete is logged, and the next save tries again.
    pub fn save(&self, variables: &[(impl AsRef<str>, Variable)]) -> Result<String> {
        self.cx.filesystem()?.create_dir_all(&self.folder)?;
        let earlier = self.list()?;
        let number = earlier.keys().next_back().unwrap_or(&0).checked_add(1);
        let prefix = self.prefix(number.ok_or_else(|| invalid!("the checkpoints' numbers have run out"))?);
        let mut writer = Writer::create(&self.cx, &prefix)?;
        for (name, variable) in variables {
            writer.add(name.as_ref(), variable.read(&self.cx)?.tensor()?)?;
        }
        // An update that failed on a worker must not pass for a step that was taken.
        self.cx.wait_for_holders(variables.iter().map(|(_, variable)| variable.handle()))?;
        writer.finish()?;
        if let Err(error) = self.prune(earlier) {
            tracing::warn!("cannot delete an old checkpoint: {error}");
        }
        Ok(prefix)
    }

    /// The newest checkpoint that has a sound index and shards of full length, or `None` if none was saved.
    ///
    /// Damaged ones are logged and passed over. If there are no others, that is an error, so that a job
    /// never starts afresh unnoticed.
    pub fn latest(&self) -> Result<Option<Reader>> {
        let (fs, mut first_damage) = (self.cx.filesystem()?, None);
        for (number, _) in self.list()?.into_iter().rev().filter(|(_, files)| files.index.is_some()) {
            let opened = Reader::open(&self.cx, &self.prefix(number));
            match opened.and_then(|reader| reader.check_shards(fs).map(|()| reader)) {
                Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NotFound) => {
                    tracing::warn!("passing over a damaged checkpoint: {error}");
                    first_damage.get_or_insert(error);
                }
                outcome => return outcome.map(Some),
            }
        }
        first_damage.map_or(Ok(None), Err)
    }

    /// [Restores](Reader::restore) the variables from the [latest](Self::latest) checkpoint, if there is one,
    /// and returns its prefix.
    pub fn restore(&self, variables: &[(impl AsRef<str>, Variable)]) -> Result<Option<String>> {
        let Some(reader) = self.latest()? else { return Ok(None) };
        reader.restore(variables)?;
        Ok(Some(reader.prefix().to_owned()))
    }

    fn prefix(&self, number: u64) -> String {
        self.url(&format!("{STEM}{number}"))
    }

    fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.strip_suffix('/').unwrap_or(&self.folder))
    }

    fn list(&self) -> Result<BTreeMap<u64, Files>> {
        let names = match self.cx.filesystem()?.children(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            names => names?,
        };
        let mut found = BTreeMap::<u64, Files>::new();
        for name in names {
            match parse(&name) {
                Some((number, "index")) => found.entry(number).or_default().index = Some(name),
                Some((number, suffix)) if is_shard(suffix) => {
                    found.entry(number).or_default().shards.push(name)
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// Deletes what crashes left, and the checkpoints for which the new one leaves no room.
    fn prune(&self, earlier: BTreeMap<u64, Files>) -> Result<()> {
        let (fs, mut kept) = (self.cx.filesystem()?, 1);
        for Files { index, shards } in earlier.into_values().rev() {
            if index.is_some() && kept < self.keep {
                kept += 1;
            } else {
                // The index goes first, so that it never promises a shard that is gone.
                index.iter().chain(&shards).try_for_each(|name| fs.delete(&self.url(name)))?;
            }
        }
        Ok(())
    }
}

/// The number and suffix of a name such as `ckpt-7.index`.
fn parse(name: &str) -> Option<(u64, &str)> {
    let (digits, suffix) = name.strip_prefix(STEM)?.split_once('.')?;
    digits.parse().ok().filter(|number: &u64| number.to_string() == digits).map(|number| (number, suffix))
}

fn is_shard(suffix: &str) -> bool {
    let numbers = suffix.strip_prefix("data-").and_then(|rest| rest.split_once("-of-"));
    numbers.is_some_and(|(shard, shards)| shard.parse::<u32>().is_ok() && shards.parse::<u32>().is_ok())
}
