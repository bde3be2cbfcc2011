//! Lists a folder tree in the order of an object store's keys.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::paused::{Contents, Paused};
use super::root::{Kind, Root, STAGING};
use crate::backend::pager::Pager;
use crate::backend::{ListPage, ListRequest};
use crate::location::Shown;
use crate::{ErrorKind, Metadata, Result};

const PAGE: usize = 10_000;

pub(super) fn list(root: &Root, paused: &Paused, request: &ListRequest) -> Result<ListPage> {
    let (folder, start) = request.prefix.split_at(request.prefix.rfind('/').map_or(0, |at| at + 1));
    let mut walk = Walk {
        root,
        paused,
        has_token: request.token.is_some(),
        pager: Pager::new(request, PAGE),
        ancestors: Vec::new(),
    };
    // Whether the page filled up is in the page.
    let _ = walk.enter(folder, start)?;
    Ok(walk.pager.finish())
}

struct Walk<'a> {
    root: &'a Root,
    paused: &'a Paused,
    has_token: bool,
    pager: Pager<'a>,
    /// The folders being listed, so that a symlink to one of them is not followed for ever.
    ancestors: Vec<(u64, u64)>,
}

impl Walk<'_> {
    /// Offers what is in `folder` under names that begin with `start`.
    fn enter(&mut self, folder: &str, start: &str) -> Result<ControlFlow<()>> {
        let asked = SystemTime::now();
        let Some(stat) = unless_gone(self.root.stat(folder))? else { return Ok(ControlFlow::Continue(())) };
        if stat.identity().is_some_and(|identity| self.ancestors.contains(&identity)) {
            return Ok(ControlFlow::Continue(()));
        }
        let depth = self.ancestors.len();
        self.ancestors.extend(stat.identity());
        let (prefix, version) = ([folder, start].concat(), stat.folder_version(asked));
        let kept = self.resume(&prefix, version.as_deref());
        let is_new = kept.is_none();
        let contents = match kept {
            Some(kept) => kept,
            None => Arc::new(Contents {
                prefix,
                version,
                read_at: Instant::now(),
                keys: self.keys(folder, start)?,
            }),
        };
        // The last key up to the position may be a folder that holds it.
        let passed = contents.keys.partition_point(|key| key.as_str() <= self.pager.position());
        for key in &contents.keys[passed.saturating_sub(1)..] {
            if self.visit(key)?.is_break() {
                if is_new {
                    self.paused.keep(Arc::clone(&contents));
                }
                return Ok(ControlFlow::Break(()));
            }
        }
        self.paused.forget(&contents);
        self.ancestors.truncate(depth);
        Ok(ControlFlow::Continue(()))
    }

    /// What an earlier page read, if this one starts there. A token continues a listing, which need not show
    /// what was added since it began. Any other request must.
    fn resume(&self, prefix: &str, version: Option<&str>) -> Option<Arc<Contents>> {
        let position = self.pager.position();
        if position.is_empty() || !position.starts_with(prefix) {
            return None;
        }
        let is_unchanged = |kept: &Contents| version.is_some() && kept.version.as_deref() == version;
        self.paused.get(prefix).filter(|kept| self.has_token || is_unchanged(kept))
    }

    fn visit(&mut self, key: &str) -> Result<ControlFlow<()>> {
        let (position, is_dir) = (self.pager.position(), key.ends_with('/'));
        if key <= position && !(is_dir && position.starts_with(key)) {
            return Ok(ControlFlow::Continue(()));
        }
        if self.pager.rolled_up(key).is_some() {
            return Ok(self.pager.offer(key, Metadata::directory));
        }
        if is_dir {
            return self
                .enter(key, "")
                .map_err(|error| error.context(Shown(key.rsplit('/').nth(1).unwrap_or(key))));
        }
        let asked = SystemTime::now();
        match self.root.stat(key) {
            Ok(stat) => Ok(self.pager.offer(key, || stat.trusted_metadata(asked))),
            Err(_) if self.root.shows_unreadable(key) => Ok(self.pager.offer(key, Metadata::default)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(ControlFlow::Continue(())),
            Err(error) => Err(error),
        }
    }

    /// The sorted keys of files and folders; the latter end in `/`.
    fn keys(&self, folder: &str, start: &str) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for (name, kind) in unless_gone(self.root.read_dir(folder))?.unwrap_or_default() {
            let Some(name) = self.root.encode(&name) else {
                tracing::warn!("skipping {name:?} in {folder:?}: its name is not UTF-8");
                continue;
            };
            if !name.starts_with(start) || name.starts_with(STAGING) {
                continue;
            }
            let key = [folder, &name].concat();
            if kind == Kind::File {
                keys.push(key);
                continue;
            }
            match self.root.stat(&key) {
                Ok(stat) if stat.0.is_dir() => keys.push(key + "/"),
                Ok(stat) if stat.0.is_file() => keys.push(key),
                // Pipes and devices are not files to read.
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(_) if self.root.shows_unreadable(&key) => keys.push(key),
                Err(error) if kind == Kind::Link => {
                    tracing::warn!("skipping {name:?} in {folder:?}: {error}")
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.context(Shown(&name))),
            }
        }
        keys.sort_unstable();
        Ok(keys)
    }
}

fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
