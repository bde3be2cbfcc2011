//! Directories and globs. What a listing finds need not be asked for again when it is opened.

mod guess;
mod pages;
mod records;
mod select;
mod walk;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

pub use self::select::{PARALLEL_LOOKUPS, Selected};
use crate::backend::{ListPage, ListRequest};
use crate::filesystem::named;
use crate::glob::{self, Pattern, Step};
use crate::location::{Location, as_directory, is_http};
use crate::origin::Origin;
use crate::{Entry, Error, ErrorKind, FileSystem, Metadata, Result, markers};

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
        self.glob_with(pattern, false).await
    }

    pub(crate) async fn glob_with(&self, pattern: &str, with_version_ids: bool) -> Result<Vec<Entry>> {
        if pattern.is_empty() {
            return Ok(Vec::new());
        }
        named(pattern, async { Listing { with_version_ids, ..Listing::new(self, pattern)? }.matches().await })
            .await
    }

    /// The files that a command-line argument stands for: the file of that name, else all files under the
    /// directory of that name, else the files that it matches as a glob. Finding none is an error.
    pub async fn expand(&self, argument: &str) -> Result<Vec<Entry>> {
        named(argument, async { Listing::new(self, argument)?.files(argument).await }).await
    }

    /// One page of the bucket of `url`, for callers that do their own paging. The prefix of `request` and the
    /// keys of the page are relative to the bucket, whatever else `url` holds.
    pub async fn list_page(&self, url: &str, request: &ListRequest) -> Result<ListPage> {
        named(url, async { Listing::new(self, url)?.page(request).await }).await
    }

    /// Like [`list_page`](Self::list_page), but an empty object that marks a directory has the metadata of one.
    /// Its key stays as it is, and may come again as a prefix.
    #[doc(hidden)]
    pub async fn list_path_page(&self, url: &str, request: &ListRequest) -> Result<ListPage> {
        named(url, async { Listing::new(self, url)?.path_page(request, &|_| true).await }).await
    }
}

/// Whether `argument`, whose stat failed with `error`, is to be tried as a glob.
#[doc(hidden)]
pub fn may_be_glob(argument: &str, error: &Error) -> bool {
    let has_syntax = |location: Location<'_>| {
        !is_http(&location.scheme) && glob::has_syntax(&location.key[location.implied..])
    };
    // A policy may deny the pattern as a key, or a store refuse it as too long, and still allow what it matches.
    let is_no_name = matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::Denied | ErrorKind::Invalid | ErrorKind::Refused
    );
    is_no_name && Location::parse(argument).is_ok_and(has_syntax)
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
    fs: &'a FileSystem,
    location: Location<'a>,
    origin: Arc<Origin>,
    with_version_ids: bool,
}

impl<'a> Listing<'a> {
    fn new(fs: &'a FileSystem, url: &'a str) -> Result<Self> {
        let location = Location::parse(url)?;
        Ok(Self { fs, origin: fs.origin(&location)?, location, with_version_ids: false })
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

    async fn files(&self, argument: &str) -> Result<Vec<Entry>> {
        let (mut entries, otherwise) = match self.stat(&self.location.key).await {
            Ok((_, metadata)) if metadata.is_dir => {
                (self.children(Depth::Recursive).await?, "the directory holds no files")
            }
            Ok(file) => return Ok(self.entries(vec![file])),
            Err(error) if may_be_glob(argument, &error) => (self.matches().await?, "no file matches"),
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
        let object = self.origin.object(key);
        let mut metadata = self.fs.stat_object(&object, None).await?.0;
        // Only a reply of its own has attributes. Any other answer came from a listing without ids.
        if self.with_version_ids && !metadata.is_dir && metadata.attributes.is_none() {
            metadata = object.head().await?;
        }
        Ok((if metadata.is_dir { as_directory(key) } else { key.to_owned() }, metadata))
    }

    async fn scan(&self, prefix: String, depth: Depth, wanted: Filter<'_>) -> Result<Found> {
        let request = self.request(prefix);
        let mut request = if depth == Depth::Shallow { request.shallow() } else { request };
        let mut found = Vec::new();
        loop {
            // A key may turn out to be a marker, and is then matched as a directory.
            let page = self.path_page(&request, &|key| wanted(key) || wanted(&as_directory(key))).await?;
            let prefixes = page.prefixes.into_iter().map(|prefix| (prefix, Metadata::directory()));
            let objects = page.objects.into_iter().map(|(key, metadata)| {
                let is_marker = metadata.is_dir || (key.ends_with('/') && metadata.size == 0);
                if is_marker { (as_directory(&key), Metadata::directory()) } else { (key, metadata) }
            });
            found.extend(prefixes.chain(objects).filter(|(key, _)| wanted(key)));
            request.token = page.next;
            if request.token.is_none() {
                return Ok(found);
            }
        }
    }

    async fn page(&self, request: &ListRequest) -> Result<ListPage> {
        let asked = Instant::now();
        let page = self.origin.list(request).await?;
        self.remember(&page, asked);
        Ok(page)
    }

    /// A page with only the objects that are `wanted`, and with markers as directories.
    async fn path_page(&self, request: &ListRequest, wanted: Filter<'_>) -> Result<ListPage> {
        let asked = Instant::now();
        let mut page = self.origin.list(request).await?;
        // Before the filter, since a key that is not wanted can still show that another is a marker.
        let markers = markers::in_page(&self.origin, &page, wanted).await?;
        page.objects.retain(|(key, _)| wanted(key));
        self.remember(&page, asked);
        for (_, metadata) in page.objects.iter_mut().filter(|(key, _)| markers.contains(key)) {
            *metadata = Metadata::directory();
        }
        Ok(page)
    }

    fn request(&self, prefix: String) -> ListRequest {
        ListRequest { with_version_ids: self.with_version_ids, ..ListRequest::new(prefix) }
    }

    fn remember(&self, page: &ListPage, asked: Instant) {
        for (key, metadata) in page.objects.iter().filter(|(_, metadata)| metadata.strong_etag().is_some()) {
            let object = self.origin.object(key);
            self.fs.note_listed(&object, metadata);
            // A lock's versions need not be the current ones.
            if self.origin.lock.is_none() {
                self.fs.shared.versions.observe(&object, metadata.clone(), asked);
            }
        }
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
