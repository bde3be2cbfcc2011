//! Making a lock from what the origins list now.

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::bucket::Row;
use super::format::{Parser, empty_buckets, file_line, first_lines, folder_line};
use super::{Answer, Lock, Source, SourceKind};
use crate::filesystem::named;
use crate::location::{Location, Shown, as_directory, is_http};
use crate::{Entry, Error, ErrorKind, FileSystem, PARALLEL_LOOKUPS, Result, may_be_glob};

/// A file's URL, ETag and version id in one text, which takes half the memory of an [`Entry`].
struct Found {
    text: Box<str>,
    url_length: usize,
    etag_length: usize,
    size: u64,
}

impl FileSystem {
    /// Locks the present versions of the files, folders and globs of `urls`. Each must have a file.
    pub async fn make_lock(&self, urls: &[impl AsRef<str> + Sync]) -> Result<Lock> {
        let fs = &self.without_lock();
        let sources = urls.iter().map(|url| named(url.as_ref(), fs.source(url.as_ref())));
        let sources = stream::iter(Vec::from_iter(sources)).buffered(PARALLEL_LOOKUPS).try_collect().await?;
        fs.lock_sources(sources, false).await
    }

    /// A lock of what the sources of `lock` hold now, to [compare](Lock::changes) it with. It may have no files.
    pub async fn remake_lock(&self, lock: &Lock) -> Result<Lock> {
        self.without_lock().lock_sources(lock.0.sources.clone(), true).await
    }

    /// `lock` without the file at `url`. A lock that is kept among its own files cannot name its own version.
    pub fn leave_out(&self, lock: Lock, url: &str) -> Result<Lock> {
        let object = self.with_lock(&lock).locate_file(url)?;
        if !matches!(object.ask_lock(), Some(Answer::File(_))) {
            return Ok(lock);
        }
        let others = lock.files().filter(|file| *file.url != *object.url);
        assemble(&lock.0.sources, others.map(Found::new))
    }

    async fn source(&self, argument: &str) -> Result<Source> {
        let location = Location::parse(argument)?;
        if is_http(&location.scheme) && argument.contains(['?', '#']) {
            return Err(Error::new(ErrorKind::Invalid, "a lock cannot hold a query, which may be a secret"));
        }
        let object = self.locate(argument)?;
        let kind = match self.stat_object(&object, None).await {
            Ok((metadata, _)) if metadata.is_dir => SourceKind::Folder,
            Ok(_) => SourceKind::File,
            Err(error) if may_be_glob(argument, &error) => SourceKind::Glob,
            Err(error) => return Err(error),
        };
        let url = if kind == SourceKind::Folder { as_directory(&object.url) } else { object.url.to_string() };
        Ok(Source { url, kind })
    }

    async fn lock_sources(&self, mut sources: Vec<Source>, may_be_empty: bool) -> Result<Lock> {
        sources.sort_unstable();
        sources.dedup();
        let found = Vec::from_iter(sources.iter().map(|source| self.files_of(source, may_be_empty)));
        let mut files: Vec<Found> = stream::iter(found).buffered(PARALLEL_LOOKUPS).try_concat().await?;
        files.sort_by(|a, b| a.url().cmp(b.url()));
        files.dedup_by(|a, b| a.url() == b.url());
        assemble(&sources, files.into_iter())
    }

    async fn files_of(&self, Source { url, kind }: &Source, may_be_empty: bool) -> Result<Vec<Found>> {
        let found: Result<Vec<_>> = match kind {
            SourceKind::Folder => self.walk_with(url, true).map_ok(Found::new).try_collect().await,
            SourceKind::Glob => self
                .glob_with(url, true)
                .await
                .map(|all| all.into_iter().filter(|entry| !entry.metadata.is_dir).map(Found::new).collect()),
            SourceKind::File => self
                .revalidate(url)
                .await
                .map(|metadata| vec![Found::new(Entry { url: url.clone(), metadata })]),
        };
        match found {
            Err(error) if may_be_empty && error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Ok(files) if !may_be_empty && files.is_empty() => {
                Err(Error::new(ErrorKind::NotFound, "no file is there").context(Shown(url)))
            }
            Ok(files) if *kind != SourceKind::File => self.with_true_etags(files).await,
            found => found,
        }
    }

    /// Some stores list no ETags, or others than their GETs send, and a lock of those could never be read. Nor does
    /// a listing give one to a local file that has only just been written. Such files are asked for one by one.
    async fn with_true_etags(&self, files: Vec<Found>) -> Result<Vec<Found>> {
        // The largest too, since a store may differ only for what was uploaded in parts.
        let samples = [files.first(), files.iter().max_by_key(|file| file.size)];
        let mut is_listing_true = true;
        for file in samples.into_iter().flatten().filter(|file| file.etag_length > 0) {
            // Who may only list can still make a lock.
            let asked = self.revalidate(file.url()).await.ok();
            is_listing_true &= asked.is_none_or(|asked| asked.strong_etag() == Some(file.row(0).etag));
        }
        let mend = async |file: Found| match is_listing_true && file.etag_length > 0 {
            true => Ok::<_, Error>(file),
            false => {
                Ok(Found::new(Entry { metadata: self.revalidate(file.url()).await?, url: file.url().into() }))
            }
        };
        let mut mended = Vec::with_capacity(files.len());
        let mut files = files.into_iter().peekable();
        while files.peek().is_some() {
            mended.extend(try_join_all(files.by_ref().take(PARALLEL_LOOKUPS).map(&mend)).await?);
        }
        Ok(mended)
    }
}

impl Lock {
    /// One lock that has the sources and files of both. It is an error if they disagree about a file.
    pub fn join(&self, other: &Self) -> Result<Self> {
        let mut sources = [&self.0.sources[..], &other.0.sources].concat();
        sources.sort_unstable();
        sources.dedup();
        let mut files: Vec<Found> = self.files().chain(other.files()).map(Found::new).collect();
        files.sort_by(|a, b| a.url().cmp(b.url()));
        files.dedup_by(|a, b| a.text == b.text);
        if let Some(pair) = files.windows(2).find(|pair| pair[0].url() == pair[1].url()) {
            return Err(Error::new(ErrorKind::Invalid, "two locks name different versions")
                .context(Shown(pair[0].url())));
        }
        assemble(&sources, files.into_iter())
    }
}

/// A lock of sorted files. It goes through the parser, so that none is made that could not be read again.
fn assemble(sources: &[Source], files: impl Iterator<Item = Found>) -> Result<Lock> {
    let (mut parser, mut files) = (Parser::default(), files.peekable());
    first_lines(sources).try_for_each(|line| parser.push(line.as_bytes()))?;
    for bucket in empty_buckets(sources).values() {
        parser.push(folder_line(bucket).as_bytes())?;
        let folder = bucket.folder_url();
        while let Some(file) = files.next_if(|file| file.url().starts_with(&folder)) {
            let line = file_line(file.row(folder.len()));
            parser.push(line.as_bytes()).map_err(|error| error.context(Shown(file.url())))?;
        }
    }
    match files.next() {
        Some(stray) => {
            Err(Error::new(ErrorKind::Invalid, "lies outside its source").context(Shown(stray.url())))
        }
        None => parser.seal(),
    }
}

impl Found {
    fn new(Entry { url, metadata }: Entry) -> Self {
        let (etag, id) = (metadata.strong_etag().unwrap_or(""), metadata.version_id.as_deref().unwrap_or(""));
        Self {
            text: [&url, etag, id].concat().into(),
            url_length: url.len(),
            etag_length: etag.len(),
            size: metadata.size,
        }
    }

    fn url(&self) -> &str {
        &self.text[..self.url_length]
    }

    fn row(&self, folder_length: usize) -> Row<'_> {
        let (etag, version_id) = self.text[self.url_length..].split_at(self.etag_length);
        Row { name: &self.url()[folder_length..], size: self.size, etag, version_id }
    }
}
