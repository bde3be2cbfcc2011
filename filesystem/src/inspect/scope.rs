//! Which files a dashboard's commands may name.
//!
//! A command runs with the process's credentials. If it took any URL, whoever may use the dashboard could
//! list other buckets and local folders, and have requests sent to any server.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use parking_lot::RwLock;
use tensorweir_inspect::Refusal;

use crate::filesystem::Shared;
use crate::glob;
use crate::location::{LOCAL, Location, Shown, as_directory, is_http, normalize_path, root};
use crate::{Entry, Error};

/// The roots that endpoints and mounts serve, each ending in `/`, and whether it is new.
#[derive(Default)]
pub(crate) struct ServedRoots(RwLock<BTreeMap<String, bool>>);

impl ServedRoots {
    pub(crate) fn add(&self, root: String) {
        self.0.write().entry(root).or_insert(true);
    }

    /// Those that were added since the last call.
    pub(super) fn take_new(&self) -> Vec<String> {
        self.0
            .write()
            .iter_mut()
            .filter_map(|(root, is_new)| std::mem::take(is_new).then(|| root.clone()))
            .collect()
    }
}

/// What the URL of a command stands for.
pub(super) enum Selection {
    /// A file, prefix or glob under a served root, which the origin has yet to expand.
    Served { root: String, url: String },
    /// Files that the job has listed or opened.
    Known(Vec<Entry>),
}

impl Shared {
    /// In a node, anything under what it serves. In a job, only files that it has come across.
    pub(super) fn select(&self, typed: &str) -> Result<Selection, Refusal> {
        let invalid = |error: Error| Refusal::Invalid(error.context(Shown(typed)).to_string());
        let outside = |what| Refusal::Invalid(format!("{} is not among what {what}", Shown(typed)));
        let location = Location::parse(typed).map_err(invalid)?;
        let is_web = is_http(&location.scheme);
        let url = canonical(&location);

        let roots = self.warmer.roots.0.read();
        if roots.is_empty() {
            let files = self.known_files(&url, is_web).map_err(invalid)?;
            return if files.is_empty() {
                Err(outside("this job reads"))
            } else {
                Ok(Selection::Known(files))
            };
        }
        let served = roots.keys().find_map(|root| {
            // A local folder may be named by its path, but is read through its root, which links cannot leave.
            let key = key_under(root, &url).or_else(|| key_under(&self.unconfined(root.clone()), &url))?;
            stays_inside(key, is_web)
                .then(|| Selection::Served { root: root.clone(), url: [root, key].concat() })
        });
        served.ok_or_else(|| outside("this node serves"))
    }

    /// The URL by which an endpoint or a mount reads the local file `url`, if any serves its folder.
    pub(crate) fn as_served(&self, url: &str) -> Option<String> {
        let url = canonical(&Location::parse(url).ok().filter(|location| location.scheme == LOCAL)?);
        let roots = self.warmer.roots.0.read();
        roots.keys().find_map(|root| Some([root, key_under(&self.unconfined(root.clone()), &url)?].concat()))
    }

    pub(super) fn evict(&self, url: &str) -> Result<(), Refusal> {
        // A row of the list of files may have a URL that cannot be typed, such as a wrapped store's.
        let object = match self.versions.shown(url).and_then(|_| self.known_object(&url.into())) {
            Some(object) => Ok(object),
            None => match self.select(url)? {
                Selection::Served { url, .. } => self.locate(&url),
                Selection::Known(_) => self.locate(url),
            },
        };
        let object = object.map_err(|error| Refusal::Invalid(error.to_string()))?;
        let version = self.versions.last_confirmed(&object).map(|(version, _)| version);
        // A lock's version may be the last copy there is.
        let version = version.filter(|version| !self.versions.views.name(&object, version));
        if let Some(file) = version.and_then(|version| self.cached(object.clone(), version)) {
            file.evict();
        }
        self.versions.evict(&object);
        Ok(())
    }

    /// The known files that `url` names as a file, a folder, a glob or the start of their names. The origin is not asked.
    fn known_files(&self, url: &str, is_web: bool) -> Result<Vec<Entry>, Error> {
        let entry = |url: &str| {
            let (version, _) = self.versions.shown(url)?;
            Some(Entry { url: url.to_owned(), metadata: (*version).clone() })
        };
        if let Some(file) = entry(url) {
            return Ok(vec![file]);
        }
        let folder = as_directory(url);
        let globs = if !is_web && glob::has_syntax(url) { glob::compile(url)? } else { Vec::new() };
        let mut urls = Vec::new();
        self.versions.visit_shown("", |known| {
            if known.starts_with(&folder) || globs.iter().any(|glob| glob.as_pattern().matches(known)) {
                urls.push(known.to_owned());
            }
            ControlFlow::Continue(())
        });
        if urls.is_empty() && globs.is_empty() {
            self.versions.visit_shown(url, |known| {
                urls.extend(known.starts_with(url).then(|| known.to_owned()));
                if known.starts_with(url) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
        }
        Ok(urls.iter().filter_map(|url| entry(url)).collect())
    }
}

/// The spelling of a URL that the caches know.
pub(crate) fn canonical(location: &Location<'_>) -> String {
    let key = if location.bucket.is_empty() { normalize_path(&location.key) } else { location.key.clone() };
    root(&location.scheme, location.bucket) + &key
}

fn key_under<'a>(root: &str, url: &'a str) -> Option<&'a str> {
    url.strip_prefix(root).or_else(|| (root.strip_suffix('/') == Some(url)).then_some(""))
}

/// Whether no server on the way could take `key` for something above its root.
fn stays_inside(key: &str, is_web: bool) -> bool {
    if is_web {
        let decoded = key.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        return !key.contains(['?', '#']) && !decoded.split(['/', '\\', ';']).any(|name| name == "..");
    }
    // Braces and escapes can spell `..` too, and only a literal segment can lead there.
    let climbs = |glob: &glob::Glob| {
        let mut rest = Some(glob.as_pattern());
        while let Some((literal, step)) = rest.map(glob::Pattern::step) {
            if literal.split('/').any(|name| name == "..") {
                return true;
            }
            rest = if let glob::Step::Level { rest, .. } = step { rest } else { None };
        }
        false
    };
    glob::compile(key).is_ok_and(|globs| !globs.iter().any(climbs))
}
