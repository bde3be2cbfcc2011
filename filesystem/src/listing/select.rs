//! What the arguments of a command stand for.

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::{Entry, Error, ErrorKind, FileSystem, Metadata, Result, may_be_glob};

/// How many of a command's URLs are looked up at once.
#[doc(hidden)]
pub const PARALLEL_LOOKUPS: usize = 32;

/// A file or folder that an argument named or matched.
#[doc(hidden)]
#[derive(Debug)]
pub struct Selected {
    /// The argument, or the URL that it matched.
    pub url: String,
    /// What is there.
    pub metadata: Metadata,
    /// Whether the argument was taken as a glob.
    pub by_glob: bool,
}

impl FileSystem {
    /// The file or folder called `argument`, or else what it matches as a glob. Finding nothing is an error.
    #[doc(hidden)]
    pub async fn select(&self, argument: &str) -> Result<Vec<Selected>> {
        match self.stat(argument).await {
            Ok(metadata) => return Ok(vec![Selected { url: argument.to_owned(), metadata, by_glob: false }]),
            Err(error) if may_be_glob(argument, &error) => {}
            Err(error) => return Err(error),
        }
        let mut matches = self.glob(argument).await?;
        // As in a shell, `*/` means folders only.
        matches.retain(|entry| entry.metadata.is_dir || !argument.ends_with('/'));
        if matches.is_empty() {
            return Err(Error::new(ErrorKind::NotFound, "no file matches").context(argument));
        }
        let selected = |entry: Entry| Selected { url: entry.url, metadata: entry.metadata, by_glob: true };
        Ok(matches.into_iter().map(selected).collect())
    }

    /// What all `arguments` [select](Self::select), in their order. They are looked up side by side, and one that
    /// fails gives an error in its place.
    #[doc(hidden)]
    pub fn select_each<'a>(&'a self, arguments: &'a [String]) -> BoxStream<'a, Result<Selected>> {
        let lookups = stream::iter(arguments.iter().cloned()).map(|argument| {
            // A task each, so that no request runs into its timeout while the caller is busy with an earlier result.
            let fs = self.clone();
            let (lookup, outcome) = async move { fs.select(&argument).await }.remote_handle();
            tokio::spawn(lookup);
            outcome
        });
        lookups.buffered(PARALLEL_LOOKUPS).map_ok(|found| stream::iter(found).map(Ok)).try_flatten().boxed()
    }
}
