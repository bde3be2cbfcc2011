//! The stages that do I/O.

use std::collections::VecDeque;
use std::iter::Fuse;

use tensorweir_filesystem::blocking::File;

use super::{Dataset, Stage};
use crate::tfrecord::{Record, RecordReader};
use crate::{Context, Result};

/// How many files beyond the open one the filesystem is told of. Its budget bounds what it fetches.
const ANNOUNCED: usize = 8;

impl Dataset<String> {
    /// The URLs of the files that these URLs or globs stand for, each one's matches in sorted order.
    ///
    /// They are listed anew for each pass. One that matches nothing is an error.
    pub fn files(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let patterns: Vec<String> = patterns.into_iter().map(Into::into).collect();
        Self::new(move |context| {
            let mut entries = Vec::new();
            for pattern in &patterns {
                entries.extend(context.filesystem()?.expand(pattern)?);
            }
            Ok(entries.into_iter().map(|entry| Ok(entry.url)))
        })
    }

    /// The records of each TFRecord file in turn; see [`RecordReader`].
    ///
    /// The next few files are announced to the filesystem, so that opening one rarely waits.
    pub fn records(self) -> Dataset<Record> {
        self.then(|context, urls| {
            Ok(Records {
                context: context.clone(),
                urls: urls.fuse(),
                upcoming: VecDeque::new(),
                reader: None,
            })
        })
    }
}

struct Records {
    context: Context,
    urls: Fuse<Stage<String>>,
    upcoming: VecDeque<Result<String>>,
    reader: Option<RecordReader<File>>,
}

impl Records {
    fn open(&mut self, url: String) -> Result<RecordReader<File>> {
        let filesystem = self.context.filesystem()?;
        // Opened before the announcements, so that they do not take the budget that it needs first.
        let reader = RecordReader::new(filesystem.open(&url)?, url)?;
        while self.upcoming.len() < ANNOUNCED
            && let Some(next) = self.urls.next()
        {
            if let Ok(url) = &next {
                filesystem.announce(url);
            }
            self.upcoming.push_back(next);
        }
        Ok(reader.max_record_size(self.context.max_record_size()))
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        loop {
            if let Some(item) = self.reader.as_mut().and_then(Iterator::next) {
                if let Ok(record) = &item {
                    let metrics = self.context.metrics();
                    metrics.records.increment();
                    metrics.record_bytes.increment_by(record.payload.len() as u64);
                }
                return Some(item);
            }
            self.reader = None;
            let url = self.upcoming.pop_front().or_else(|| self.urls.next())?;
            match url.and_then(|url| self.open(url)) {
                Ok(reader) => self.reader = Some(reader),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
