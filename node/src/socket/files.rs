//! Stats, listings and changes over the socket.

use std::io;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tensorweir_filesystem::{
    Condition, Entry, Error, ErrorKind, FileSystem, Lock, Metadata, Result, WriteOptions, Writer,
    display_url, may_be_glob,
};

use super::protocol::{Connection, CreateMode, EntryInfo, FileRequest, Reply, Version};

/// A thousand of the longest keys are well within a message.
const PAGE: usize = 1000;

/// Sends the pages that a request has, and returns its reply.
pub(super) async fn answer(
    connection: &mut Connection,
    fs: &FileSystem,
    request: FileRequest,
) -> io::Result<Reply> {
    let entries =
        |page: Vec<Entry>| Reply::Entries(page.into_iter().map(|it| describe(it.url, it.metadata)).collect());
    // A change goes on if its client leaves, as it would at the store.
    let outcome = match request {
        FileRequest::Stat { url } => match connection.unless_interrupted(fs.stat(&url)).await? {
            Ok(metadata) => return Ok(Reply::Entries(vec![describe(url, metadata)])),
            Err(error) => Err(error),
        },
        FileRequest::Open { url } => match connection.unless_interrupted(describe_opened(fs, &url)).await? {
            Ok(metadata) => return Ok(Reply::Entries(vec![describe(url, metadata)])),
            Err(error) => Err(error),
        },
        FileRequest::List { url, recursive: true } => send_pages(connection, fs.walk(&url), entries).await?,
        FileRequest::List { url, recursive: false } => {
            send_pages(connection, all(fs.list(&url)), entries).await?
        }
        FileRequest::Expand { url } => send_pages(connection, expand(fs, &url), urls).await?,
        FileRequest::Copy { from, to } => fs.copy(&from, &to).await.map(drop),
        FileRequest::Delete { url, recursive: true } => fs.delete_recursively(&url).await,
        FileRequest::Delete { url, recursive: false } => fs.delete(&url).await,
        FileRequest::CreateDir { url } => fs.create_dir_all(&url).await,
        FileRequest::DeleteDir { url } => fs.delete_dir(&url).await,
    };
    Ok(outcome.into())
}

pub(super) async fn create(fs: &FileSystem, url: &str, mode: CreateMode) -> Result<Writer> {
    match mode {
        CreateMode::Replace => fs.create(url).await,
        // Programs expect this error from the open. The condition then covers the time until the close.
        CreateMode::New if fs.revalidate(url).await.is_ok() => {
            Err(Error::new(ErrorKind::AlreadyExists, "the file exists").context(display_url(url)))
        }
        CreateMode::New => fs.create_with(url, WriteOptions::default().condition(Condition::IfAbsent)).await,
        CreateMode::Append => fs.append(url).await,
    }
}

/// Sends a lock's digest and folder, and its files.
pub(super) async fn send_lock(
    connection: &mut Connection,
    fs: &FileSystem,
    lock: &Lock,
) -> io::Result<Result<()>> {
    connection.send(&describe_lock(lock)).await?;
    let files = lock.files().inspect(|file| fs.note_offered(&file.url, &file.metadata));
    send_pages(connection, stream::iter(files.map(Ok)).boxed(), urls).await
}

pub(super) fn describe_lock(lock: &Lock) -> Reply {
    Reply::Lock { digest: lock.digest().to_owned(), folder: lock.folder() }
}

async fn describe_opened(fs: &FileSystem, url: &str) -> Result<Metadata> {
    match fs.open_for(url, None).await {
        Ok(file) => Ok(file.metadata().clone()),
        Err(error) if error.kind() == ErrorKind::NotFound && fs.is_dir(url).await.unwrap_or(false) => {
            Ok(Metadata::directory())
        }
        Err(error) => Err(error),
    }
}

fn describe(url: String, metadata: Metadata) -> EntryInfo {
    EntryInfo { url, is_dir: metadata.is_dir, version: Version::of(&metadata) }
}

fn urls(page: Vec<Entry>) -> Reply {
    Reply::Urls(page.into_iter().map(|entry| entry.url).collect())
}

/// As [`FileSystem::expand`], but a folder of millions of files is streamed.
fn expand<'a>(fs: &'a FileSystem, url: &'a str) -> BoxStream<'a, Result<Entry>> {
    let found = async move {
        // A name that ends in a slash can be no file, so its stat would only cost a round trip.
        if !url.ends_with('/') && !fs.stat(url).await.is_ok_and(|metadata| metadata.is_dir) {
            return Ok(all(fs.expand(url)));
        }
        match fs.walk(url).into_future().await {
            (Some(Err(error)), _) if may_be_glob(url, &error) => Ok(all(fs.expand(url))),
            (None, _) => {
                Err(Error::new(ErrorKind::NotFound, "the directory holds no files").context(display_url(url)))
            }
            (first, rest) => Ok(stream::iter(first).chain(rest).boxed()),
        }
    };
    found.try_flatten_stream().boxed()
}

fn all<'a>(entries: impl Future<Output = Result<Vec<Entry>>> + Send + 'a) -> BoxStream<'a, Result<Entry>> {
    entries.map_ok(|entries| stream::iter(entries).map(Ok)).try_flatten_stream().boxed()
}

async fn send_pages(
    connection: &mut Connection,
    entries: BoxStream<'_, Result<Entry>>,
    reply: fn(Vec<Entry>) -> Reply,
) -> io::Result<Result<()>> {
    let mut pages = entries.try_chunks(PAGE);
    loop {
        match connection.unless_interrupted(pages.next()).await? {
            Some(Ok(page)) => connection.send(&reply(page)).await?,
            Some(Err(failed)) => return Ok(Err(failed.1)),
            None => return Ok(Ok(())),
        }
    }
}
