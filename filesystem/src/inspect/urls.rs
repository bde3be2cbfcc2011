//! A summary of what has been read, which stays short however many files that is.

use std::collections::BTreeSet;
use std::ops::Bound;

use parking_lot::RwLock;

const MOST: usize = 100;

/// Files, and prefixes that end in `/` and stand for all under them. None lies under another.
#[derive(Default)]
pub(crate) struct ReadUrls(RwLock<BTreeSet<Box<str>>>);

impl ReadUrls {
    pub(crate) fn note(&self, url: &str) {
        if covers(&self.0.read(), url) {
            return;
        }
        let mut urls = self.0.write();
        if !covers(&urls, url) {
            insert(&mut urls, url);
        }
        if urls.len() > MOST {
            let neighbours = urls.iter().zip(urls.iter().skip(1));
            let deepest =
                neighbours.filter_map(|(a, b)| shared_folder(a, b)).max_by_key(|folder| folder.len());
            match deepest.map(str::to_owned) {
                Some(folder) => insert(&mut urls, &folder),
                None => _ = urls.remove(url),
            }
        }
    }

    pub(super) fn list(&self) -> Vec<String> {
        self.0.read().iter().map(|url| url.to_string()).collect()
    }
}

fn stands_for(entry: &str, url: &str) -> bool {
    entry == url || (entry.ends_with('/') && url.starts_with(entry))
}

fn covers(urls: &BTreeSet<Box<str>>, url: &str) -> bool {
    let mut up_to = urls.range::<str, _>((Bound::Unbounded, Bound::Included(url)));
    up_to.next_back().is_some_and(|entry| stands_for(entry, url))
}

fn insert(urls: &mut BTreeSet<Box<str>>, entry: &str) {
    urls.retain(|url| !stands_for(entry, url));
    urls.insert(entry.into());
}

fn shared_folder<'a>(a: &'a str, b: &str) -> Option<&'a str> {
    let shared = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    Some(&a[..=a.as_bytes()[..shared].iter().rposition(|&byte| byte == b'/')?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_files_give_way_to_their_folders_and_few_stay() {
        let urls = ReadUrls::default();
        urls.note("s3://models/a.pb");
        for file in 0..5000 {
            urls.note(&format!("s3://data/train/é{}/{file}.jpg", file % 300));
        }
        urls.note("s3://data/labels");
        assert_eq!(urls.list(), ["s3://data/labels", "s3://data/train/", "s3://models/a.pb"]);

        (0..500).for_each(|host| urls.note(&format!("http://{host}/a")));
        (0..500).for_each(|scheme| urls.note(&format!("x{scheme}://a/a")));
        assert!(urls.list().len() <= MOST && urls.list().contains(&"http://".into()));
    }
}
