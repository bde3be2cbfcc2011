//! The pairs of versions that earlier runs have copied or found equal, so that listings alone can tell again.
//!
//! Format 1 is a line for each pair: a digest of the path, the size and both ETags. The file is named for its format
//! and for the two folders. To lose it costs only time.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tensorweir::filesystem::{FileSystem, Metadata};
use tensorweir_node::digest;

use crate::state;
use crate::urls::canonical;

pub(super) struct Matches {
    earlier: HashSet<String>,
    /// Those that still hold.
    current: Mutex<Vec<String>>,
    /// `None` if nothing is to be saved, or can be.
    journal: Option<(PathBuf, File)>,
}

impl Matches {
    pub(super) fn open(fs: &FileSystem, source: &str, target: &str, saves: bool) -> anyhow::Result<Self> {
        let mut name = Vec::new();
        for url in [source, target] {
            name.extend([fs.server_url(url)?.into_bytes(), canonical(url).into_encoded_bytes()]);
        }
        let path = state::folder("sync-v1").map(|folder| folder.join(digest(name)));
        let text = path.as_ref().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        let append = |path: PathBuf| {
            fs::create_dir_all(path.parent()?).ok()?;
            File::options().create(true).append(true).open(&path).ok().map(|file| (path, file))
        };
        let journal = path.filter(|_| saves).and_then(append);
        Ok(Self { earlier: text.lines().map(str::to_owned).collect(), current: Mutex::default(), journal })
    }

    pub(super) fn has(&self, path: &str, source: &Metadata, target: &Metadata) -> bool {
        let known = line(path, source, target).filter(|line| self.earlier.contains(line));
        known.map(|line| self.current().push(line)).is_some()
    }

    /// Saves it at once, so that a run which is killed is not repeated.
    pub(super) fn add(&self, path: &str, source: &Metadata, target: &Metadata) {
        let Some(line) = line(path, source, target) else { return };
        if let Some((_, file)) = &self.journal {
            _ = (&mut &*file).write_all(format!("{line}\n").as_bytes());
        }
        self.current().push(line);
    }

    /// Drops the pairs that no longer hold, if this run `has_seen_all` files.
    pub(super) fn finish(&self, has_seen_all: bool) {
        let Some((path, _)) = self.journal.as_ref().filter(|_| has_seen_all) else { return };
        let rewrite = || {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            file.write_all(
                self.current().iter().flat_map(|line| [line, "\n"]).collect::<String>().as_bytes(),
            )?;
            io::Result::Ok(file.persist(path)?)
        };
        if let Err(error) = rewrite() {
            tracing::debug!("cannot rewrite {path:?}: {error}");
        }
    }

    fn current(&self) -> MutexGuard<'_, Vec<String>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A local file's ETag holds the time of its last change of any kind, which `touch` cannot set back.
fn line(path: &str, source: &Metadata, target: &Metadata) -> Option<String> {
    Some(digest([path, &source.size.to_string(), source.strong_etag()?, target.strong_etag()?]))
}
