//! Notes of unfinished uploads, by which a later process aborts those of one that was killed.
//!
//! A note is a file that its process keeps locked. Format 1 is the line `weir-upload 1`, and then a line each for the
//! bucket's namespace, the URL and the upload's id, percent-encoded.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::origin::Object;
use crate::{ErrorKind, FileSystem};

const HEADER: &str = "weir-upload 1";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const EXTENSION: &str = "upload";
const MAX_BYTES: u64 = 64 << 10;
/// A note that no process has had the settings to act on for this long is dropped.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) struct Journal(PathBuf);

/// If it is dropped without being erased, a later process tries the abort.
pub(super) struct Note {
    path: PathBuf,
    _locked: File,
}

impl Journal {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// A home folder that cannot be written is no reason to fail the upload.
    pub(super) fn note(&self, object: &Object, url: &str, id: &str) -> Option<Note> {
        let write = || {
            fs::create_dir_all(&self.0)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(format([object.namespace(), url, id]).as_bytes())?;
            // Before it has its name, or it would be taken for an orphan's.
            file.as_file().lock()?;
            let path = self.0.join(format!("{:032x}.{EXTENSION}", fastrand::u128(..)));
            io::Result::Ok(Note { _locked: file.persist(&path)?, path })
        };
        write().inspect_err(|error| tracing::debug!("cannot note an upload in {:?}: {error}", self.0)).ok()
    }
}

impl Note {
    pub(super) fn erase(self) {
        _ = fs::remove_file(self.path);
    }

    /// The note at `path` with its fields, if its process has ended.
    fn of_orphan(path: &Path) -> Option<(Self, [String; 3])> {
        let (file, mut text) = (File::open(path).ok()?, String::new());
        file.try_lock().ok()?;
        (&file).take(MAX_BYTES).read_to_string(&mut text).ok()?;
        Some((Self { path: path.to_owned(), _locked: file }, parse(&text)?))
    }
}

impl FileSystem {
    /// Aborts the uploads that killed processes have left in the [journal](crate::FileSystemBuilder::upload_journal),
    /// as far as this filesystem reaches the same buckets.
    pub async fn abort_orphaned_uploads(&self) {
        let Some(Journal(folder)) = &self.shared.journal else { return };
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = Some(entry.path()).filter(|path| path.extension().is_some_and(|it| it == EXTENSION));
            let Some((note, [namespace, url, id])) = path.as_deref().and_then(Note::of_orphan) else {
                continue;
            };
            let is_here = |object: &Object| url.starts_with("file:") || object.namespace() == namespace;
            let is_aborted = match self.shared.locate(&url).ok().filter(is_here) {
                Some(object) => {
                    object.abort_upload(&id).await.err().is_none_or(|it| it.kind() == ErrorKind::NotFound)
                }
                None => false,
            };
            let age =
                entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            if is_aborted || age.is_some_and(|age| age > LIFETIME) {
                note.erase();
            }
        }
    }
}

fn format(fields: [&str; 3]) -> String {
    fields
        .iter()
        .fold(format!("{HEADER}\n"), |text, field| format!("{text}{}\n", utf8_percent_encode(field, ESCAPED)))
}

fn parse(text: &str) -> Option<[String; 3]> {
    let lines = text.strip_prefix(HEADER)?.strip_prefix('\n')?.lines();
    lines
        .map(|line| percent_decode_str(line).decode_utf8_lossy().into_owned())
        .collect::<Vec<_>>()
        .try_into()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_as_it_is() {
        const FIXTURE: &str = "weir-upload 1\nhttp://store/b\ns3://b/50%25%0A%C3%A9\nan-id\n";
        let fields = ["http://store/b", "s3://b/50%\né", "an-id"];
        assert_eq!((format(fields).as_str(), parse(FIXTURE).unwrap()), (FIXTURE, fields.map(String::from)));
        assert_eq!(parse(&FIXTURE.replace("upload 1", "upload 12")), None);
    }
}
