//! Looks for a model's versions, loads the newest, and swaps them in.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorweir_filesystem::{Entry as File, display_url};
use tensorweir_runtime_core::{Context, Error, ErrorKind, Result};

use crate::Settings;
use crate::catalog::{Catalog, State};
use crate::fingerprint::Fingerprint;
use crate::metrics::Metrics;
use crate::version::Version;

/// Each broken version costs a listing at every look, so the search for a whole one ends somewhere.
const MAX_BROKEN: usize = 16;

pub(crate) struct Watcher {
    pub(crate) name: String,
    pub(crate) context: Context,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) settings: Arc<Settings>,
    /// For each version that is served, broken or about to be loaded.
    pub(crate) histories: BTreeMap<i64, History>,
}

/// What earlier looks saw of one version.
#[derive(Default)]
pub(crate) struct History {
    /// Its files at the previous look.
    seen: Option<Fingerprint>,
    /// The last try that would end the same way if it were repeated.
    tried: Option<Attempt>,
    /// An asset grew after it was loaded. If that was the start of an overwrite, the other files must be taken up
    /// too, or the new vocabulary would stay with the old weights.
    has_grown: bool,
}

/// What decides whether a version loads.
#[derive(PartialEq)]
struct Attempt {
    files: Fingerprint,
    /// The version whose signatures it must have.
    replaces: Option<i64>,
}

impl History {
    /// Whether `files` are a reason to read a version again although it is served. Overwriting it is none, since
    /// old and new files could mix. But half a vocabulary loads as well as a whole one, so assets are followed.
    fn calls_for_reload(&mut self, serving: &Version, files: &Fingerprint) -> bool {
        let Some(Attempt { files: read, .. }) = &self.tried else { return false };
        let (before, now) = (read.assets(), files.assets());
        self.has_grown |= now.has_grown_from(&before);
        (self.has_grown && files != read) || (serving.may_lack_assets() && now != before)
    }

    /// Whether no change could call for a reload, which saves a listing at every look.
    fn is_final(&self, serving: &Version) -> bool {
        let has_assets = self.tried.as_ref().is_some_and(|tried| !tried.files.assets().is_empty());
        !(has_assets || self.has_grown || serving.may_lack_assets())
    }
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
        let (mut new, mut served, mut histories) = (State::default(), 0, BTreeMap::new());
        for (&number, url) in found.iter().rev() {
            if served == self.settings.versions.max(1) || histories.len() - served == MAX_BROKEN {
                break;
            }
            // A newer version sets no bar, or a rollback could fail. Nor does one whose folder has been deleted,
            // which is how a signature is removed on purpose.
            let replaces =
                found.range(..=number).rev().find_map(|(older, _)| old.versions.get(older)?.as_deref().ok());
            let history =
                histories.entry(number).or_insert(self.histories.remove(&number).unwrap_or_default());
            if let Some(version) = self.load(number, url, history, old, replaces) {
                served += usize::from(version.is_ok());
                new.versions.insert(number, version);
            }
        }
        if served == 0 {
            // What is in memory goes on serving, even if its files have been deleted.
            new.versions.extend(old.versions.clone().into_iter().filter(|(_, version)| version.is_ok()));
        }
        self.histories.retain(|number, _| new.versions.contains_key(number));
        self.histories.append(&mut histories);
        new
    }

    /// `None` for a new version whose files have yet to come to rest.
    fn load(
        &self,
        number: i64,
        url: &str,
        history: &mut History,
        old: &State,
        replaces: Option<&Version>,
    ) -> Option<Result<Arc<Version>>> {
        let known = old.versions.get(&number);
        let serving = known.and_then(|version| version.as_ref().ok());
        if serving.is_some_and(|serving| history.is_final(serving)) {
            return known.cloned();
        }
        let files = Fingerprint::take(&self.context, url);
        // Files that differ from the previous look's are being copied. The first look has none to compare with.
        let is_at_rest =
            history.seen.replace(files.clone()).as_ref() == Some(&files) || old.versions.is_empty();
        let attempt = Attempt { files, replaces: replaces.map(|version| version.number) };
        let is_due = match serving {
            Some(serving) => history.calls_for_reload(serving, &attempt.files),
            None => known.is_none() || history.tried.as_ref() != Some(&attempt),
        };
        if !(is_at_rest && is_due) {
            return known.cloned();
        }
        let loaded = self.read(number, url, &attempt.files, replaces);
        // A store that failed may work at the next look, with the same files.
        let is_transient = loaded.as_ref().is_err_and(|error| {
            matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Denied | ErrorKind::Changed)
        });
        if !is_transient {
            history.tried = Some(attempt);
        }
        match (serving, &loaded) {
            (None, _) => {}
            (Some(_), Ok(_)) => tracing::info!("model `{}` has read version {number} again", self.name),
            (Some(_), Err(error)) => {
                if !is_transient {
                    tracing::warn!("model `{}` keeps version {number} as it was: {error}", self.name);
                }
                return known.cloned();
            }
        }
        Some(loaded)
    }

    fn read(
        &self,
        number: i64,
        url: &str,
        files: &Fingerprint,
        replaces: Option<&Version>,
    ) -> Result<Arc<Version>> {
        // The cache may remember what an earlier try saw, such as that a file was missing.
        for file in files.urls() {
            self.context.filesystem()?.revalidate(file)?;
        }
        let version = Version::load(&self.context, (&self.name, number), url, &self.settings, &self.metrics)?;
        let checked = match Fingerprint::take(&self.context, url) == *files {
            true => version.check_replaces(replaces),
            false => Err(Error::new(ErrorKind::Changed, "its files changed while they were being read")),
        };
        // A version that is read again shares its series with the one that goes on serving.
        if checked.is_err() && replaces.is_none_or(|serving| serving.number != number) {
            version.retire();
        }
        checked.map(|()| Arc::new(version))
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
