//! Cuts a page out of sorted keys, for back ends that have no server to do it.

use std::ops::ControlFlow;

use super::{ListPage, ListRequest};
use crate::Metadata;

pub(crate) struct Pager<'a> {
    request: &'a ListRequest,
    limit: usize,
    /// The greatest name that was returned, on this page or before.
    last: String,
    page: ListPage,
}

impl<'a> Pager<'a> {
    pub(crate) fn new(request: &'a ListRequest, default_limit: usize) -> Self {
        let last = request.token.as_ref().or(request.start_after.as_ref()).cloned().unwrap_or_default();
        Self {
            request,
            limit: request.limit.unwrap_or(default_limit).max(1),
            last,
            page: ListPage::default(),
        }
    }

    /// Keys up to this one need not be offered.
    pub(crate) fn position(&self) -> &str {
        &self.last
    }

    /// The prefix that stands for `key`, if it is rolled up.
    pub(crate) fn rolled_up<'k>(&self, key: &'k str) -> Option<&'k str> {
        let delimiter = self.request.delimiter.as_deref().filter(|delimiter| !delimiter.is_empty())?;
        let at = key.strip_prefix(&self.request.prefix)?.find(delimiter)?;
        key.get(..self.request.prefix.len() + at + delimiter.len())
    }

    /// Takes the next key that has the prefix, or breaks if the page is full. Only an object needs `metadata`.
    pub(crate) fn offer(&mut self, key: &str, metadata: impl FnOnce() -> Metadata) -> ControlFlow<()> {
        let prefix = self.rolled_up(key);
        let name = prefix.unwrap_or(key);
        if name <= self.position() {
            return ControlFlow::Continue(());
        }
        if self.page.len() == self.limit {
            self.page.next = Some(self.last.clone());
            return ControlFlow::Break(());
        }
        match prefix {
            Some(prefix) => self.page.prefixes.push(prefix.to_owned()),
            None => self.page.objects.push((key.to_owned(), Metadata { attributes: None, ..metadata() })),
        }
        name.clone_into(&mut self.last);
        ControlFlow::Continue(())
    }

    pub(crate) fn finish(self) -> ListPage {
        self.page
    }
}
