//! A recursive listing as a sorted stream, in memory that does not grow with the number of files.
//!
//! Most stores list keys in the order of their bytes, in which `train.csv` comes before `train/a`. Those that
//! keep real directories list all of `train/` first. So the keys of a directory are held back until it has
//! ended, or until the store has said that it has no such neighbour.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::Listing;
use super::pages::Pages;
use crate::backend::{ListPage, ListRequest};
use crate::filesystem::named;
use crate::location::as_directory;
use crate::{Entry, FileSystem, Metadata, Result, markers};

/// The store is asked about neighbours each time that this many more keys have been held back.
const HELD_KEYS: usize = 10_000;

impl FileSystem {
    /// What [`list_recursive`](Self::list_recursive) returns, as it arrives. The files' versions are not
    /// remembered, so a long listing does not push out those that readers need.
    pub fn walk<'a>(&'a self, url: &'a str) -> BoxStream<'a, Result<Entry>> {
        self.walk_with(url, false)
    }

    pub(crate) fn walk_with<'a>(
        &'a self,
        url: &'a str,
        with_version_ids: bool,
    ) -> BoxStream<'a, Result<Entry>> {
        let batches = stream::try_unfold(None, move |walk: Option<Walk<'a>>| {
            named(url, async move {
                let mut walk = match walk {
                    Some(walk) => walk,
                    None => Walk::new(Listing { with_version_ids, ..Listing::new(self, url)? }),
                };
                Ok(walk.next_batch().await?.map(|batch| (batch, Some(walk))))
            })
        });
        batches.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()
    }
}

struct Walk<'a> {
    listing: Listing<'a>,
    pages: Pages,
    /// Files that have been listed, but that a later page might still precede.
    held: BTreeMap<String, Metadata>,
    /// The size of `held` at which the store is next asked about neighbours.
    ask_at: usize,
    has_found_keys: bool,
    /// False once a page has come in no known order, as from an S3 directory bucket. All is then held to the end.
    is_ordered: bool,
}

impl<'a> Walk<'a> {
    fn new(listing: Listing<'a>) -> Self {
        let pages =
            Pages::new(Arc::clone(&listing.origin), listing.request(as_directory(&listing.location.key)));
        Self {
            listing,
            pages,
            held: BTreeMap::new(),
            ask_at: HELD_KEYS,
            has_found_keys: false,
            is_ordered: true,
        }
    }

    /// Lists one more page, and returns the files whose turn has come. There may be none yet.
    async fn next_batch(&mut self) -> Result<Option<Vec<Entry>>> {
        let Some(page) = self.pages.next().await? else { return Ok(None) };
        let markers = markers::in_page(&self.listing.origin, &page, &|_| true).await?;
        self.has_found_keys |= page.len() > 0;
        self.is_ordered &= is_ordered(&page);
        let last = page.objects.last().map(|(key, _)| key.clone());
        for (key, metadata) in page.objects {
            let is_directory =
                metadata.is_dir || markers.contains(&key) || (key.ends_with('/') && metadata.size == 0);
            if !is_directory {
                self.held.insert(key, metadata);
            }
        }

        let mut due = Vec::new();
        if page.next.is_none() {
            if !self.has_found_keys {
                // It is a file, an empty directory, or nothing at all.
                let found = self.listing.stat(&self.listing.location.key).await?;
                due.extend(Some(found).filter(|(_, metadata)| !metadata.is_dir));
            }
            due.extend(std::mem::take(&mut self.held));
            return Ok(Some(self.listing.entries(due)));
        }
        if let Some(last) = last.filter(|_| self.is_ordered) {
            let settled = self.settled_up_to(&last, as_directory(&self.listing.location.key).len()).await?;
            while let Some(first) = self.held.first_entry().filter(|first| first.key().as_str() <= settled) {
                due.push(first.remove_entry());
            }
            self.ask_at = self.ask_at.min(self.held.len() + HELD_KEYS);
        }
        Ok(Some(self.listing.entries(due)))
    }

    /// A name that all keys of later pages sort after. `last` is the latest key, and `root` the length of the
    /// listed prefix.
    async fn settled_up_to<'k>(&mut self, last: &'k str, root: usize) -> Result<&'k str> {
        let ends = last.match_indices('/').map(|(end, _)| end).filter(|&end| end >= root);
        let directories: Vec<&str> = ends.map(|end| &last[..end]).collect();
        if self.held.len() < self.ask_at {
            return Ok(directories.first().copied().unwrap_or(last));
        }
        self.ask_at = self.held.len() + HELD_KEYS;
        let answers = try_join_all(directories.iter().map(|name| self.has_late_neighbour(name))).await?;
        Ok(directories.into_iter().zip(answers).find(|(_, is_late)| *is_late).map_or(last, |(name, _)| name))
    }

    /// Whether the store lists a key such as `train.csv` after the contents of the directory `train`.
    async fn has_late_neighbour(&self, directory: &str) -> Result<bool> {
        // Room for a file with the directory's own name, the directory, and one neighbour.
        let request = ListRequest { limit: Some(3), ..ListRequest::new(directory) };
        let has_neighbour = |page: ListPage| {
            let mut names = page.objects.iter().map(|(key, _)| key).chain(&page.prefixes);
            names.any(|name| name.as_bytes().get(directory.len()).is_some_and(|&next| next < b'/'))
        };
        let origin = &self.listing.origin;
        // If the same neighbour heads the recursive listing, it has come already.
        Ok(has_neighbour(origin.list(&request.clone().shallow()).await?)
            && !has_neighbour(origin.list(&ListRequest { limit: Some(2), ..request }).await?))
    }
}

/// Whether the keys are in one of the two orders that [`Backend::list`](crate::Backend::list) allows.
fn is_ordered(page: &ListPage) -> bool {
    page.objects.is_sorted_by(|(a, _), (b, _)| a <= b)
        || page.objects.is_sorted_by(|(a, _), (b, _)| a.split('/').le(b.split('/')))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tensorweir_monitoring::Registry;

    use super::*;
    use crate::backend::{Failure, GetReply, GetRequest};
    use crate::{Backend, Error, ErrorKind};

    /// Lists its keys in the order in which it was given them.
    #[derive(Debug)]
    struct Store {
        keys: Vec<String>,
        page_size: usize,
        requests: AtomicUsize,
    }

    #[async_trait::async_trait]
    impl Backend for Store {
        async fn head(&self, _: &str) -> Result<Metadata, Failure> {
            Err(Error::new(ErrorKind::NotFound, "no such key").into())
        }

        async fn get(&self, _: &str, _: &GetRequest) -> Result<GetReply, Failure> {
            Err(Error::new(ErrorKind::NotFound, "no such key").into())
        }

        async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
            self.requests.fetch_add(1, Ordering::Relaxed);
            let start = request.token.as_ref().map_or(0, |token| token.parse().unwrap());
            let mut page = ListPage::default();
            for (at, key) in self.keys.iter().enumerate().skip(start) {
                let Some(rest) = key.strip_prefix(&request.prefix) else { continue };
                if page.len() == request.limit.unwrap_or(self.page_size) {
                    page.next = Some(at.to_string());
                    break;
                }
                match request.delimiter.as_ref().and(rest.find('/')) {
                    Some(end) => page.prefixes.push(key[..=request.prefix.len() + end].to_owned()),
                    None => {
                        let metadata = Metadata { size: 1, etag: Some("v".into()), ..Metadata::default() };
                        page.objects.push((key.clone(), metadata));
                    }
                }
                page.prefixes.dedup();
            }
            Ok(page)
        }
    }

    /// Checks the walk against a plain sort, and returns the number of requests before its first file.
    async fn check(mut keys: Vec<String>, page_size: usize) -> usize {
        let store = Arc::new(Store { keys: keys.clone(), page_size, requests: AtomicUsize::new(0) });
        let backend: Arc<dyn Backend> = store.clone();
        let fs = FileSystem::builder().registry(Registry::new()).scheme("t", move |_| Ok(backend.clone()));
        let fs = fs.build().unwrap();
        let mut walk = fs.walk("t://b").map_ok(|entry| entry.url["t://b/".len()..].to_owned());
        let mut found = vec![walk.try_next().await.unwrap().unwrap()];
        let requests = store.requests.load(Ordering::Relaxed);
        found.extend(walk.try_collect::<Vec<_>>().await.unwrap());
        keys.sort();
        assert!(found == keys, "{found:?}");
        assert_eq!(fs.snapshot().files, 0);
        requests
    }

    fn by_bytes(mut keys: Vec<String>) -> Vec<String> {
        keys.sort();
        keys.dedup();
        keys
    }

    fn by_directory(keys: Vec<String>) -> Vec<String> {
        let mut keys = by_bytes(keys);
        keys.sort_by(|a, b| a.split('/').cmp(b.split('/')));
        keys
    }

    #[tokio::test]
    async fn any_tree_comes_out_sorted_in_either_order_of_the_store() {
        let mut rng = fastrand::Rng::with_seed(1);
        for page_size in (1..=5).cycle().take(100) {
            let mut key = || {
                let names = (0..rng.usize(1..4)).map(|_| rng.choice(["a", "a-", "a.b", "a0", "b"]).unwrap());
                names.collect::<Vec<_>>().join("/")
            };
            let keys: Vec<String> = (0..30).map(|_| key()).collect();
            check(by_bytes(keys.clone()), page_size).await;
            check(by_directory(keys), page_size).await;
        }
    }

    #[tokio::test]
    async fn a_large_directory_is_held_back_only_for_a_neighbour_that_comes_late() {
        let large = || (0..2 * HELD_KEYS).map(|index| format!("set/train/{index:05}"));
        let with = |neighbour: &str| large().chain([neighbour.to_owned()]).collect();
        // Two pages and up to two questions for each directory, against all five pages.
        assert_eq!(check(by_directory(with("set/train2")), HELD_KEYS / 2).await, 4);
        assert_eq!(check(by_bytes(with("set/train.csv")), HELD_KEYS / 2).await, 5);
        assert!(check(by_directory(with("set/train.csv")), HELD_KEYS / 2).await > 5);
    }

    #[tokio::test]
    async fn keys_in_no_order_are_sorted_too() {
        check(["d", "c", "e", "a", "b"].map(String::from).into(), 2).await;
    }
}
