//! The summaries of jobs that have ended, as a file each.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::diagnosis::JobSummary;
use crate::report::redact;

const FORMAT: u32 = 1;
const MAX_FILES: usize = 200;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// A shorter job without steps, such as a `cat`, would only push the others out.
const LEAST_MS: u64 = 1000;

/// A folder that keeps the summaries of the latest 200 jobs. Processes may share it.
#[derive(Debug, Clone)]
pub struct Archive {
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    format: u32,
    job: T,
}

impl Archive {
    /// The archive in `folder`, which is made when the first job ends.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// The summaries, the latest first. Files that cannot be read, or are of a later format, are left out.
    pub fn load(&self) -> Vec<JobSummary> {
        let load = |path: &PathBuf| {
            let mut text = Vec::new();
            File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut text).ok()?;
            serde_json::from_slice(&text).ok().filter(|saved: &Saved<JobSummary>| saved.format == FORMAT)
        };
        self.files().iter().take(MAX_FILES).filter_map(load).map(|saved| saved.job).collect()
    }

    pub(super) fn save(&self, job: &JobSummary) -> io::Result<()> {
        if job.latest_ms < job.started_ms + LEAST_MS && !job.diagnosis.has_steps {
            return Ok(());
        }
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.folder)?;

        let mut saved = serde_json::json!(Saved { format: FORMAT, job });
        redact::value(&mut saved);
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(saved.to_string().as_bytes())?;
        file.persist(self.folder.join(format!("{}.json", job.id)))?;
        // Another process may have removed them already.
        self.files().iter().skip(MAX_FILES).for_each(|path| _ = fs::remove_file(path));
        Ok(())
    }

    /// The latest first, since an id begins with a time.
    fn files(&self) -> Vec<PathBuf> {
        let is_ours = |name: &str| {
            name.strip_suffix(".json").is_some_and(|id| id.split('-').all(|it| it.parse::<u64>().is_ok()))
        };
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_ours))
            .map(|entry| entry.path())
            .collect();
        files.sort_unstable_by(|a, b| b.cmp(a));
        files
    }
}
