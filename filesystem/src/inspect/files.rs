//! The list of known files, a page at a time.

use std::ops::ControlFlow;
use std::sync::Arc;

use tensorweir_inspect::{FileRow, Page, Query, Search};

use crate::filesystem::Shared;

/// Among more files than this, a search stops once its page is full, and so does not know its total.
const MOST_COUNTED: usize = 100_000;

impl Shared {
    pub(super) fn files(&self, query: &Query) -> Page {
        let (mut urls, total) = self.find(query);
        let mut page = Page::default();
        page.total = total;
        if urls.len() > query.page_size() {
            urls.pop();
            page.next = urls.last().map(|url| url.to_string());
        }

        let (mut cacheable, mut their_rows) = (Vec::new(), Vec::new());
        for url in urls {
            let Some((version, age)) = self.versions.shown(&url) else { continue };
            let mut row = FileRow::default();
            row.url = url.to_string();
            row.size = version.size;
            row.signature = version.strong_etag().map(str::to_owned);
            row.age_seconds = age.as_secs_f64();
            row.blocks = version.size.div_ceil(self.cache.block_size());
            if let Some(file) = self.known_object(&url).and_then(|object| self.cached(object, version)) {
                cacheable.push(file);
                their_rows.push(page.files.len());
            }
            page.files.push(row);
        }
        for (at, coverage) in their_rows.into_iter().zip(self.cache.coverage(&cacheable)) {
            let row = &mut page.files[at];
            (row.cached_bytes, row.disk_bytes, row.map) =
                (coverage.memory_bytes, coverage.disk_bytes, coverage.map);
        }
        page
    }

    /// The URLs of the page and one more, and the number of all matches.
    fn find(&self, query: &Query) -> (Vec<Arc<str>>, Option<u64>) {
        let (mut first, wanted, search) = (Vec::new(), query.page_size() + 1, Search::new(&query.search));
        self.versions.visit_shown(&query.after, |url| {
            if url != query.after && search.matches(url) {
                first.push(url.into());
            }
            if first.len() == wanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });

        let known = self.versions.shown_files();
        let total = if search.is_empty() {
            Some(known)
        } else if query.after.is_empty() && first.len() < wanted {
            Some(first.len())
        } else {
            (known <= MOST_COUNTED).then(|| {
                let mut matches = 0;
                self.versions.visit_shown("", |url| {
                    matches += usize::from(search.matches(url));
                    ControlFlow::Continue(())
                });
                matches
            })
        };
        (first, total.map(|total| total as u64))
    }
}
