//! The stages that do I/O. Their time in the filesystem counts as waiting.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::iter;
use std::sync::Arc;

use tensorweir_filesystem::blocking::File;

use super::meter::waiting;
use super::{Dataset, Interleave, Pass, Stage};
use crate::tfrecord::{OnDamage, Record, RecordReader};
use crate::{Context, Result};

/// How many files beyond the open one the filesystem is told of. Its budget bounds what it fetches.
const ANNOUNCED: usize = 8;

impl Dataset<String> {
    /// The URLs of the files that these URLs or globs stand for, each one's matches in sorted order.
    ///
    /// They are listed anew for each pass. One that matches nothing is an error.
    pub fn files(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let patterns: Arc<[String]> = patterns.into_iter().map(Into::into).collect();
        Self::source("files", move |pass| {
            let (context, patterns) = (pass.context.clone(), Arc::clone(&patterns));
            iter::once_with(move || waiting(|| list(&context, &patterns))).flat_map(|listed| match listed {
                Ok(urls) => urls.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            })
        })
    }

    /// The records of each TFRecord file in turn; see [`RecordReader`]. Damage is an error.
    ///
    /// The next few files are announced to the filesystem, so that opening one rarely waits.
    pub fn records(self) -> Dataset<Record> {
        self.records_with(OnDamage::Fail)
    }

    /// As [`records`](Self::records), with a choice of what damage does. What is skipped is counted in
    /// `weir_records_damaged_total` and in [`Context::snapshot`].
    pub fn records_with(self, on_damage: OnDamage) -> Dataset<Record> {
        self.then("records", move |pass, urls, _| {
            Ok(Records { upcoming: Upcoming::new(pass, urls), pass: pass.clone(), on_damage, reader: None })
        })
    }

    /// The records of several files at once; see [`interleave`](Self::interleave). The files that will
    /// join the cycle next are announced.
    pub fn interleave_records(self, options: Interleave) -> Dataset<Record> {
        self.announce().interleave(options, |_, url| Ok(Self::from_items([url]).records()))
    }

    /// The same URLs, each announced to the filesystem a few elements before it is given. Put it before
    /// a stage of your own that opens them.
    pub fn announce(self) -> Self {
        self.then("announce", |pass, urls, _| {
            let mut upcoming = Upcoming::new(pass, urls);
            Ok(iter::from_fn(move || upcoming.announce().and_then(|()| upcoming.next()).transpose()))
        })
    }
}

fn list(context: &Context, patterns: &[String]) -> Result<Vec<String>> {
    let mut urls = Vec::new();
    for pattern in patterns {
        urls.extend(context.filesystem()?.expand(pattern)?.into_iter().map(|entry| entry.url));
    }
    Ok(urls)
}

/// Reads ahead in the URLs themselves, so it knows what comes next whatever chose and ordered them.
struct Upcoming {
    context: Context,
    urls: Stage<String>,
    announced: VecDeque<Result<String>>,
}

impl Upcoming {
    fn new(pass: &Pass, urls: &Dataset<String>) -> Self {
        Self { context: pass.context.clone(), urls: urls.start(pass), announced: VecDeque::new() }
    }

    fn announce(&mut self) -> Result<()> {
        let filesystem = self.context.filesystem()?;
        while self.announced.len() < ANNOUNCED
            && let Some(next) = self.urls.next()
        {
            if let Ok(url) = &next {
                filesystem.announce(url);
            }
            self.announced.push_back(next);
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<String>> {
        self.announced.pop_front().or_else(|| self.urls.next()).transpose()
    }
}

struct Records {
    pass: Pass,
    upcoming: Upcoming,
    on_damage: OnDamage,
    reader: Option<RecordReader<Input>>,
}

impl Records {
    fn open_next(&mut self) -> Result<Option<RecordReader<Input>>> {
        let Some(url) = self.upcoming.next()? else { return Ok(None) };
        let context = &self.pass.context;
        // Opened before the announcements, so that they do not take the budget that it needs first.
        let file = waiting(|| context.filesystem()?.open(&url))?;
        let reader = RecordReader::new(Input { file, pass: self.pass.clone() }, url)?;
        self.upcoming.announce()?;
        Ok(Some(reader.max_record_size(context.max_record_size()).on_damage(self.on_damage)))
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        loop {
            if let Some(reader) = &mut self.reader {
                let (metrics, before) = (self.pass.context.metrics(), reader.damaged());
                let item = reader.next();
                if reader.damaged() > before {
                    metrics.pipeline.damaged.cell([]).increment_by(reader.damaged() - before);
                }
                if let Some(Ok(record)) = &item {
                    metrics.records.increment();
                    metrics.record_bytes.increment_by(record.payload.len() as u64);
                }
                if item.is_some() {
                    return item;
                }
                self.reader = None;
            }
            match self.open_next().transpose()? {
                Ok(reader) => self.reader = Some(reader),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

struct Input {
    file: File,
    pass: Pass,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A huge record, or a search through a ruined file, must not hold up a drop.
        if self.pass.is_stopped() {
            return Err(io::Error::other("the pass was dropped"));
        }
        waiting(|| self.file.read(buffer))
    }
}
