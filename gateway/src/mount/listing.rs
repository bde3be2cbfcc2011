//! An open folder, which holds one page of its listing at a time.

use std::collections::BTreeSet;
use std::time::Instant;

use tensorweir_filesystem::{FileSystem, Result};

use super::inodes::{Node, Version};
use super::source::{Source, is_name};

pub(super) struct Listed {
    pub(super) name: String,
    /// `None` for a folder.
    pub(super) version: Option<Version>,
}

pub(super) struct Listing {
    page: Vec<Listed>,
    /// How many entries the earlier pages had.
    start: u64,
    /// When the page was asked for.
    asked: Instant,
    next: Next,
    /// Objects that a prefix of the same name may yet follow. Each name starts with the one before it.
    rivals: Vec<(String, Rival)>,
    /// The names that a writable mount adds. They come first, and hide the origin's entries of those names.
    added: BTreeSet<String>,
}

enum Rival {
    File,
    /// An empty object that is shown as the folder.
    Marker,
}

enum Next {
    First,
    Token(String),
    End,
}

impl Listing {
    /// In `added`, the names of folders end in `/`.
    pub(super) fn new(added: BTreeSet<String>) -> Self {
        Self {
            page: Vec::new(),
            start: 0,
            asked: Instant::now(),
            next: Next::First,
            rivals: Vec::new(),
            added,
        }
    }

    /// Some entries from `position` on, which are none only at the end, and since when they are known.
    /// Going back to an earlier page lists from the start again.
    pub(super) async fn at(
        &mut self,
        source: &Source,
        fs: &FileSystem,
        folder: &Node,
        position: u64,
    ) -> Result<(&[Listed], Instant)> {
        if position < self.start {
            *self = Self::new(std::mem::take(&mut self.added));
        }
        while position - self.start >= self.page.len() as u64 {
            let token = match &self.next {
                Next::First => None,
                Next::Token(token) => Some(token.clone()),
                Next::End => return Ok((&[], self.asked)),
            };
            self.turn_page(source, fs, folder, token).await?;
        }
        Ok((&self.page[(position - self.start) as usize..], self.asked))
    }

    async fn turn_page(
        &mut self,
        source: &Source,
        fs: &FileSystem,
        folder: &Node,
        token: Option<String>,
    ) -> Result<()> {
        let (asked, is_first) = (Instant::now(), token.is_none());
        let page = source.page(fs, folder, token).await?;
        let objects = page.objects.into_iter().map(|(key, found)| {
            let version = (!found.is_dir).then(|| Version::of(&found));
            (key, version)
        });
        let mut keys: Vec<_> = objects.chain(page.prefixes.into_iter().map(|key| (key, None))).collect();
        keys.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));

        let prefix = source.prefix(&folder.path);
        self.start += self.page.len() as u64;
        self.page.clear();
        for name in self.added.iter().filter(|_| is_first) {
            let folder = name.strip_suffix('/');
            self.page.push(Listed {
                name: folder.unwrap_or(name).to_owned(),
                version: folder.is_none().then(Version::default),
            });
        }
        for (key, version) in keys {
            match self.admit(key.strip_prefix(&prefix).unwrap_or_default(), version) {
                Ok(entry) => self.page.extend(entry),
                Err(reason) => source.log.warn(format_args!("{key:?} is left out of the folder: {reason}")),
            }
        }
        (self.asked, self.next) = (asked, page.next.map_or(Next::End, Next::Token));
        Ok(())
    }

    /// The entry for the next key in order, nothing if the folder shows it already, or why it cannot be shown.
    fn admit(&mut self, key: &str, version: Option<Version>) -> Result<Option<Listed>, &'static str> {
        while self.rivals.pop_if(|(name, _)| !key.starts_with(name.as_str())).is_some() {}
        let name = if version.is_some() { key } else { key.strip_suffix('/').unwrap_or(key) };
        match self.rivals.last().filter(|(rival, _)| rival == name) {
            // The marker of the folder that is being listed.
            _ if key.is_empty() => return Ok(None),
            _ if !self.added.is_empty()
                && (self.added.contains(name) || self.added.contains(&format!("{name}/"))) =>
            {
                return Ok(None);
            }
            _ if !is_name(name) => return Err("no file can have that name"),
            Some((_, Rival::File)) => return Err("a file has the same name"),
            Some((_, Rival::Marker)) => return Ok(None),
            None => {}
        }
        if name == key {
            self.rivals.push((name.to_owned(), if version.is_some() { Rival::File } else { Rival::Marker }));
        }
        Ok(Some(Listed { name: name.to_owned(), version }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(keys: &[&str]) -> Vec<String> {
        let mut listing = Listing::new(BTreeSet::new());
        let admit = |key: &&&str| {
            let is_folder = key.ends_with('/') || **key == "marker";
            matches!(listing.admit(key, (!is_folder).then(Version::default)), Ok(Some(_)))
        };
        keys.iter().filter(admit).map(ToString::to_string).collect()
    }

    #[test]
    fn a_file_hides_the_folder_of_its_name_whatever_sorts_between() {
        assert_eq!(shown(&["a", "a-b", "a-b/", "a.c/", "a/", "ab/"]), ["a", "a-b", "a.c/", "ab/"]);
    }

    #[test]
    fn a_marker_and_its_prefix_are_one_folder() {
        assert_eq!(shown(&["marker", "marker.txt", "marker/"]), ["marker", "marker.txt"]);
    }

    #[test]
    fn keys_that_cannot_be_names_are_left_out() {
        let (longest, too_long) = ("x".repeat(255), "x".repeat(256));
        assert_eq!(shown(&["", ".", "../", "./", "/", "a\0b", &longest, &too_long]), [longest]);
    }
}
