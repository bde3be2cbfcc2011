//! Directories and globs. What a listing finds need not be asked for again when it is opened.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use crate::backend::{ListPage, ListRequest};
use crate::filesystem::{Shared, named};
use crate::glob::{self, Pattern, Step};
use crate::location::{Location, as_directory, is_http};
use crate::origin::Origin;
use crate::{Entry, Error, ErrorKind, FileSystem, Metadata, Result};

/// How many requests one glob has under way.
const PARALLEL: usize = 16;

impl FileSystem {
    /// The files and directories in the directory `url`, sorted. A file lists as itself.
    pub async fn list(&self, url: &str) -> Result<Vec<Entry>> {
        named(url, async { Listing::new(self, url)?.children(Depth::Shallow).await }).await
    }

    /// The files at any depth under `url`, sorted. A file lists as itself.
    pub async fn list_recursive(&self, url: &str) -> Result<Vec<Entry>> {
        named(url, async { Listing::new(self, url)?.children(Depth::Recursive).await }).await
    }

    /// The files and directories that match `pattern`, sorted; there may be none.
    ///
    /// `*`, `?` and `[a-z]` match within one name, `**` matches any number of directories, `{a,b}` and
    /// `{00..15}` are alternatives, and `\` makes the next character literal. A listing that fails is an error.
    pub async fn glob(&self, pattern: &str) -> Result<Vec<Entry>> {
        if pattern.is_empty() {
            return Ok(Vec::new());
        }
        named(pattern, async { Listing::new(self, pattern)?.matches().await }).await
    }

    /// The files that a command-line argument stands for: the file of that name, else all files under the
    /// directory of that name, else the files that it matches as a glob. Finding none is an error.
    pub async fn expand(&self, argument: &str) -> Result<Vec<Entry>> {
        named(argument, async { Listing::new(self, argument)?.files().await }).await
    }

    /// One page of the bucket of `url`, for callers that do their own paging. The prefix of `request` and the
    /// keys of the page are relative to the bucket, whatever else `url` holds.
    pub async fn list_page(&self, url: &str, request: &ListRequest) -> Result<ListPage> {
        named(url, async { Listing::new(self, url)?.page(request, &|_| true).await }).await
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Shallow,
    Recursive,
}

/// Keys with what they are. Those of directories end in `/`.
type Found = Vec<(String, Metadata)>;
type Filter<'a> = &'a (dyn Fn(&str) -> bool + Sync);

struct Listing<'a> {
    shared: &'a Shared,
    location: Location<'a>,
    origin: Arc<Origin>,
}

impl<'a> Listing<'a> {
    fn new(fs: &'a FileSystem, url: &'a str) -> Result<Self> {
        let location = Location::parse(url)?;
        Ok(Self { shared: &fs.shared, origin: fs.shared.origin(&location)?, location })
    }

    async fn children(&self, depth: Depth) -> Result<Vec<Entry>> {
        let key = &self.location.key;
        let mut found = self.scan(as_directory(key), depth, &|_| true).await?;
        if found.is_empty() {
            found.extend(Some(self.stat(key).await?).filter(|(_, metadata)| !metadata.is_dir));
        }
        found.retain(|(child, metadata)| {
            !metadata.is_dir || (depth == Depth::Shallow && *child != as_directory(key))
        });
        Ok(self.entries(found))
    }

    async fn files(&self) -> Result<Vec<Entry>> {
        let is_glob = !is_http(&self.location.scheme) && glob::has_syntax(self.typed_key());
        let (mut entries, otherwise) = match self.stat(&self.location.key).await {
            Ok((_, metadata)) if metadata.is_dir => {
                (self.children(Depth::Recursive).await?, "the directory holds no files")
            }
            Ok(file) => return Ok(self.entries(vec![file])),
            // A policy may deny the pattern as a key and still allow what it matches.
            Err(error)
                if is_glob
                    && matches!(
                        error.kind(),
                        ErrorKind::NotFound | ErrorKind::Denied | ErrorKind::Invalid
                    ) =>
            {
                (self.matches().await?, "no file matches")
            }
            Err(error) => return Err(error),
        };
        entries.retain(|entry| !entry.metadata.is_dir);
        if entries.is_empty() { Err(Error::new(ErrorKind::NotFound, otherwise)) } else { Ok(entries) }
    }

    async fn matches(&self) -> Result<Vec<Entry>> {
        if is_http(&self.location.scheme) {
            return match self.stat(&self.location.key).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                outcome => Ok(self.entries(vec![outcome?])),
            };
        }
        let patterns = glob::compile(self.typed_key())?;
        let root = &self.location.key[..self.location.implied];
        // Each round goes one wildcard deeper, and only into directories that have matched so far.
        let mut pending: Vec<_> =
            patterns.iter().map(|pattern| (root.to_owned(), pattern.as_pattern())).collect();
        let mut matches = Vec::new();
        while !pending.is_empty() {
            let steps: Vec<_> =
                pending.drain(..).map(|(directory, pattern)| self.step(directory, pattern)).collect();
            let mut steps = stream::iter(steps).buffer_unordered(PARALLEL);
            while let Some((found, rest)) = steps.try_next().await? {
                match rest {
                    Some(rest) => pending.extend(found.into_iter().map(|(directory, _)| (directory, rest))),
                    None => matches.extend(found),
                }
            }
        }
        Ok(self.entries(matches))
    }

    /// What the next wildcard of `pattern` matches in `directory`, and what remains to be matched inside that.
    async fn step<'p>(
        &self,
        directory: String,
        pattern: Pattern<'p>,
    ) -> Result<(Found, Option<Pattern<'p>>)> {
        let (literal, step) = pattern.step();
        let directory = directory + &literal;
        let start = directory.len();
        match step {
            Step::Exact => match self.stat(&directory).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok((Vec::new(), None)),
                outcome => Ok((vec![outcome?], None)),
            },
            Step::Level { name, rest } => {
                let wanted = |key: &str| match key[start..].strip_suffix('/') {
                    Some(directory) => name.matches(directory),
                    None => rest.is_none() && key.len() > start && name.matches(&key[start..]),
                };
                Ok((self.scan(directory + &name.literal_prefix(), Depth::Shallow, &wanted).await?, rest))
            }
            Step::Tree(rest) => {
                let wanted = |key: &str| !key.ends_with('/') && rest.matches(&key[start..]);
                Ok((self.scan(directory, Depth::Recursive, &wanted).await?, None))
            }
        }
    }

    async fn stat(&self, key: &str) -> Result<(String, Metadata)> {
        let metadata = self.shared.stat(&self.origin.object(key)).await?;
        Ok((if metadata.is_dir { as_directory(key) } else { key.to_owned() }, metadata))
    }

    async fn scan(&self, prefix: String, depth: Depth, wanted: Filter<'_>) -> Result<Found> {
        let request = ListRequest::new(prefix);
        let mut request = if depth == Depth::Shallow { request.shallow() } else { request };
        let mut found = Vec::new();
        loop {
            let page = self.page(&request, wanted).await?;
            found.extend(page.prefixes.into_iter().map(|prefix| (prefix, Metadata::directory())));
            found.extend(page.objects.into_iter().map(|(key, metadata)| {
                let is_marker = key.ends_with('/') && metadata.size == 0;
                (key, if is_marker { Metadata::directory() } else { metadata })
            }));
            request.token = page.next;
            if request.token.is_none() {
                return Ok(found);
            }
        }
    }

    async fn page(&self, request: &ListRequest, wanted: Filter<'_>) -> Result<ListPage> {
        let asked = Instant::now();
        let mut page = self.origin.list(request).await?;
        page.prefixes.retain(|prefix| wanted(prefix));
        page.objects.retain(|(key, _)| wanted(key));
        for (key, metadata) in page.objects.iter().filter(|(_, metadata)| metadata.strong_etag().is_some()) {
            self.shared.versions.observe(&self.origin.object(key), metadata.clone(), asked);
        }
        Ok(page)
    }

    fn typed_key(&self) -> &str {
        &self.location.key[self.location.implied..]
    }

    fn entries(&self, mut found: Found) -> Vec<Entry> {
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        found.dedup_by(|(a, _), (b, _)| a == b);
        found.into_iter().map(|(key, metadata)| Entry { url: self.location.url_of(&key), metadata }).collect()
    }
}
