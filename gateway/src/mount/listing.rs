//! An open folder, which holds one page of its listing at a time.

use std::time::Instant;

use tensorweir_filesystem::Result;

use super::inodes::Version;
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
    /// Files that a folder of the same name may yet follow. Each name starts with the one before it.
    rivals: Vec<String>,
}

enum Next {
    First,
    Token(String),
    End,
}

impl Listing {
    pub(super) fn new() -> Self {
        Self { page: Vec::new(), start: 0, asked: Instant::now(), next: Next::First, rivals: Vec::new() }
    }

    /// Some entries from `position` on, which are none only at the end, and since when they are known.
    /// Going back to an earlier page lists from the start again.
    pub(super) async fn at(
        &mut self,
        source: &Source,
        folder: &str,
        position: u64,
    ) -> Result<(&[Listed], Instant)> {
        if position < self.start {
            *self = Self::new();
        }
        while position - self.start >= self.page.len() as u64 {
            let token = match &self.next {
                Next::First => None,
                Next::Token(token) => Some(token.clone()),
                Next::End => return Ok((&[], self.asked)),
            };
            self.turn_page(source, folder, token).await?;
        }
        Ok((&self.page[(position - self.start) as usize..], self.asked))
    }

    async fn turn_page(&mut self, source: &Source, folder: &str, token: Option<String>) -> Result<()> {
        let asked = Instant::now();
        let page = source.page(folder, token).await?;
        let files = page.objects.into_iter().map(|(key, metadata)| (key, Some(Version::of(&metadata))));
        let mut keys: Vec<_> = files.chain(page.prefixes.into_iter().map(|key| (key, None))).collect();
        keys.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));

        let prefix = source.prefix(folder);
        self.start += self.page.len() as u64;
        self.page = keys
            .into_iter()
            .filter_map(|(key, version)| self.admit(key.strip_prefix(&prefix)?, version))
            .collect();
        (self.asked, self.next) = (asked, page.next.map_or(Next::End, Next::Token));
        Ok(())
    }

    /// The entry for the next key in order, unless it cannot be a name or is a folder that a file hides.
    fn admit(&mut self, key: &str, version: Option<Version>) -> Option<Listed> {
        while self.rivals.pop_if(|file| !key.starts_with(file.as_str())).is_some() {}
        let name = if version.is_some() { key } else { key.strip_suffix('/')? };
        if !is_name(name) || self.rivals.last().is_some_and(|file| file == name) {
            return None;
        }
        if version.is_some() {
            self.rivals.push(name.to_owned());
        }
        Some(Listed { name: name.to_owned(), version })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(keys: &[&str]) -> Vec<String> {
        let mut listing = Listing::new();
        let admit = |key: &&&str| listing.admit(key, (!key.ends_with('/')).then(Version::default)).is_some();
        keys.iter().filter(admit).map(ToString::to_string).collect()
    }

    #[test]
    fn a_file_hides_the_folder_of_its_name_whatever_sorts_between() {
        assert_eq!(shown(&["a", "a-b", "a-b/", "a.c/", "a/", "ab/"]), ["a", "a-b", "a.c/", "ab/"]);
    }

    #[test]
    fn keys_that_cannot_be_names_are_left_out() {
        let (longest, too_long) = ("x".repeat(255), "x".repeat(256));
        assert_eq!(shown(&["", ".", "../", "./", "/", "a\0b", &longest, &too_long]), [longest]);
    }
}
