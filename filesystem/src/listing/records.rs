//! Telling a dataset's record files from what Spark, Hadoop and TFDS leave beside them.

use futures::{StreamExt, TryStreamExt, stream};

use super::PARALLEL_LOOKUPS;
use crate::location::Shown;
use crate::{Entry, Error, ErrorKind, FileSystem, Result};

const ENDINGS: [&str; 8] = [".crc", ".json", ".txt", ".md", ".idx", ".index", ".tfindex", "_$folder$"];
const NAMES: [&str; 5] = ["_success", "_metadata", "_common_metadata", ".ds_store", "license"];
/// Databricks numbers the notes of its commits.
const STARTS: [&str; 3] = ["_started_", "_committed_", "._"];
/// These hold the output of tasks that have not committed, which would be read twice.
const FOLDERS: [&str; 3] = ["_temporary", "_spark_metadata", ".spark-staging"];

impl FileSystem {
    /// As [`expand`](Self::expand), but a folder or a glob does not stand for checksums, success markers, TFDS's
    /// descriptions and the like. A file that is named, or a glob that ends as such files do, still does.
    pub async fn expand_records(&self, argument: &str) -> Result<Vec<Entry>> {
        let mut files = self.expand(argument).await?;
        if !is_side_file(argument) {
            // The folders that were typed are wanted, whatever they are called.
            let typed = argument.find(['*', '?', '[', '{']).unwrap_or(argument.len());
            let is_below_scratch = |url: &str| {
                let mut folders = url.get(typed..).unwrap_or_default().rsplit('/').skip(1);
                folders.any(|folder| FOLDERS.iter().any(|name| folder.starts_with(name)))
            };
            files.retain(|file| !is_side_file(&file.url) && !is_below_scratch(&file.url));
        }
        if files.is_empty() {
            return Err(
                Error::new(ErrorKind::NotFound, "has side files, but no records").context(Shown(argument))
            );
        }
        Ok(files)
    }

    /// The same for all `arguments` in their order, or the error of the first that fails. They are looked up side
    /// by side.
    #[doc(hidden)]
    pub async fn expand_each(&self, arguments: &[String]) -> Result<Vec<Entry>> {
        let lookups = stream::iter(arguments).map(|argument| self.expand_records(argument));
        lookups.buffered(PARALLEL_LOOKUPS).try_concat().await
    }
}

fn is_side_file(url: &str) -> bool {
    let name = url.rsplit('/').next().unwrap_or(url).to_ascii_lowercase();
    NAMES.contains(&&*name)
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
        || STARTS.iter().any(|start| name.starts_with(start))
}
