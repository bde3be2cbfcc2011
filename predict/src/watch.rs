//! Looks for a model's versions, loads the newest, and swaps them in.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorweir_filesystem::{Entry as File, display_url};
use tensorweir_runtime_core::{Context, Error, ErrorKind, Result};

use crate::Settings;
use crate::catalog::{Catalog, State};
use crate::metrics::Metrics;
use crate::version::Version;

/// Each broken version costs a listing at every look, so the search for a whole one ends somewhere.
const MAX_BROKEN: usize = 16;

/// The size and ETag of each of a version's files, by URL.
type Fingerprint = Vec<(String, u64, Option<String>)>;

pub(crate) struct Watcher {
    pub(crate) name: String,
    pub(crate) context: Context,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) settings: Arc<Settings>,
    /// The files of each version that did not load whole. An upload may be under way, so it is tried again when
    /// they change. A version that did load is never read again: files that are being overwritten could mix.
    pub(crate) incomplete: BTreeMap<i64, Fingerprint>,
}

impl Watcher {
    /// Takes one look. Fails if no version is served after it.
    pub(crate) fn poll(&mut self) -> Result<()> {
        let catalog = Arc::clone(&self.catalog);
        let entry = &catalog.models[&self.name];
        let old = entry.state.read().clone();
        let new = match self.find(&entry.url) {
            Ok(found) => self.load_newest(found, &old),
            Err(error) => State { error: Some(error), ..old.clone() },
        };
        entry.state.write().clone_from(&new);
        self.report(&old, &new);
        self.incomplete.retain(|number, _| new.versions.contains_key(number));
        let reason =
            new.versions.values().rev().find_map(|version| version.as_ref().err()).or(new.error.as_ref());
        match (new.newest(), reason) {
            (None, Some(reason)) => Err(reason.clone()),
            _ => Ok(()),
        }
    }

    /// The URL of each version, of which there is at least one.
    fn find(&self, url: &str) -> Result<BTreeMap<i64, String>> {
        let itself = || BTreeMap::from([(1, url.to_owned())]);
        let listed = match self.context.filesystem()?.list(url) {
            // A web server cannot be listed, but the URL may name one model.
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(itself()),
            listed => listed?,
        };
        let numbered = listed.iter().filter(|file| file.metadata.is_dir).filter_map(|folder| {
            let digits =
                Some(name_of(folder)).filter(|name| name.bytes().all(|byte| byte.is_ascii_digit()))?;
            Some((digits.parse().ok()?, folder.url.clone()))
        });
        let numbered: BTreeMap<_, _> = numbered.collect();
        if !numbered.is_empty() {
            return Ok(numbered);
        }
        if listed.iter().any(|file| file.url == url || name_of(file).starts_with("saved_model.pb")) {
            return Ok(itself());
        }
        let message = format!("{}: it holds neither numbered folders nor a saved_model.pb", display_url(url));
        Err(Error::new(ErrorKind::NotFound, message))
    }

    fn load_newest(&mut self, found: BTreeMap<i64, String>, old: &State) -> State {
        let (mut new, mut served) = (State::default(), 0);
        for (number, url) in found.into_iter().rev() {
            if served == self.settings.versions.max(1) || new.versions.len() - served == MAX_BROKEN {
                break;
            }
            let version = self.load(number, &url, old);
            served += usize::from(version.is_ok());
            new.versions.insert(number, version);
        }
        if served == 0 {
            // What is in memory goes on serving, even if its files have been deleted.
            new.versions.extend(old.versions.clone().into_iter().filter(|(_, version)| version.is_ok()));
        }
        new
    }

    fn load(&mut self, number: i64, url: &str, old: &State) -> Result<Arc<Version>> {
        let known = old.versions.get(&number);
        if let Some(Ok(version)) = known.filter(|_| !self.incomplete.contains_key(&number)) {
            return Ok(Arc::clone(version));
        }
        let files = self.fingerprint(url);
        if let Some(known) = known.filter(|_| self.incomplete.get(&number) == Some(&files)) {
            // A store that failed may work now, with the same files.
            let is_transient = |error: &Error| {
                matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Denied | ErrorKind::Changed)
            };
            if !known.as_ref().is_err_and(is_transient) {
                return known.clone();
            }
        }
        let loaded = self.read(number, url, &files, old);
        match &loaded {
            Ok(version) if version.signatures.iter().all(|one| one.blocked.is_none()) => {
                self.incomplete.remove(&number)
            }
            _ => self.incomplete.insert(number, files),
        };
        match known {
            Some(Ok(serving)) if loaded.is_err() => Ok(Arc::clone(serving)),
            _ => loaded,
        }
    }

    fn read(&self, number: i64, url: &str, files: &Fingerprint, old: &State) -> Result<Arc<Version>> {
        // The cache may remember what an earlier try saw, such as that a file was missing.
        for (file, ..) in files {
            self.context.filesystem()?.revalidate(file)?;
        }
        let version = Version::load(&self.context, (&self.name, number), url, &self.settings, &self.metrics)?;
        let checked = version.check_replaces(old.newest().map(Arc::as_ref));
        if checked.is_err() && !matches!(old.versions.get(&number), Some(Ok(_))) {
            version.retire();
        }
        checked.map(|()| Arc::new(version))
    }

    /// Empty where the files cannot be listed. Loading then says what is wrong, if anything is.
    fn fingerprint(&self, url: &str) -> Fingerprint {
        let files = self.context.filesystem().and_then(|fs| fs.list_recursive(url)).unwrap_or_default();
        let files = files.into_iter().filter(|file| !file.metadata.is_dir);
        files.map(|File { url, metadata, .. }| (url, metadata.size, metadata.etag)).collect()
    }

    /// Brings the metrics and the log up to date with a swap.
    fn report(&self, old: &State, new: &State) {
        let name = self.name.as_str();
        self.metrics.source_up.cell([name]).set(new.error.is_none());
        if let Some(error) = new.error.as_ref().filter(|_| old.error.is_none() && new.newest().is_some()) {
            tracing::warn!("model `{name}` keeps its versions, since no others can be found: {error}");
        }
        for (number, version) in old.versions.iter().filter(|(number, _)| !new.versions.contains_key(number))
        {
            self.metrics.version_up.remove([name, &number.to_string()]);
            if let Ok(version) = version {
                version.retire();
            }
        }
        for (number, version) in &new.versions {
            self.metrics.version_up.cell([name, &number.to_string()]).set(version.is_ok());
            match (version, old.versions.get(number)) {
                (Ok(_), Some(Ok(_))) => {}
                (Ok(_), _) => tracing::info!("model `{name}` serves version {number}"),
                (Err(error), Some(Err(before))) if error == before => {}
                // With nothing to serve the server does not start, and says why itself.
                (Err(_), _) if new.newest().is_none() => {}
                (Err(error), _) => tracing::warn!("model `{name}` cannot serve version {number}: {error}"),
            }
        }
    }
}

fn name_of(file: &File) -> &str {
    file.url.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}
