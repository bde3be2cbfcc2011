//! The models that are served, and the versions that each has at this moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tensorweir_filesystem::display_url;
use tensorweir_inspect::{ServedModel, ServedVersion, ServingSnapshot, Snapshot, Source};
use tensorweir_runtime_core::Error;
use tonic::Code;

use crate::error::{Failure, Result};
use crate::signature::Servable;
use crate::version::Version;

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) models: BTreeMap<String, Entry>,
}

pub(crate) struct Entry {
    pub(crate) url: String,
    /// Only the model's watcher writes it. A request clones what it needs, so a swap waits for no run.
    pub(crate) state: RwLock<State>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    /// Those that are served, and the newer ones that could not be loaded.
    pub(crate) versions: BTreeMap<i64, std::result::Result<Arc<Version>, Error>>,
    /// Why the last look for versions failed.
    pub(crate) error: Option<Error>,
}

/// A model, and which of its versions a request wants.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub(crate) model: &'a str,
    /// `None` for the newest.
    pub(crate) version: Option<i64>,
    pub(crate) label: Option<&'a str>,
}

impl State {
    pub(crate) fn newest(&self) -> Option<&Arc<Version>> {
        self.versions.values().rev().find_map(|version| version.as_ref().ok())
    }
}

impl Catalog {
    pub(crate) fn version(&self, wanted: Wanted<'_>) -> Result<Arc<Version>> {
        let state = self.entry(wanted)?.state.read();
        let found = match wanted.version {
            None => state.newest(),
            Some(number) => state.versions.get(&number).and_then(|version| version.as_ref().ok()),
        };
        found.cloned().ok_or_else(|| not_found(wanted))
    }

    /// The versions that `wanted` means, newest first, each with the reason why it is not served.
    pub(crate) fn status(&self, wanted: Wanted<'_>) -> Result<Vec<(i64, Option<Error>)>> {
        let state = self.entry(wanted)?.state.read();
        let meant = state
            .versions
            .iter()
            .rev()
            .filter(|(number, _)| wanted.version.is_none_or(|one| one == **number));
        let status: Vec<_> =
            meant.map(|(&number, version)| (number, version.as_ref().err().cloned())).collect();
        if status.is_empty() { Err(not_found(wanted)) } else { Ok(status) }
    }

    fn entry(&self, wanted: Wanted<'_>) -> Result<&Entry> {
        if let Some(label) = wanted.label {
            return Err(Failure::invalid(format!(
                "no version has the label `{label:.200}`; ask for its number"
            )));
        }
        self.models.get(wanted.model).ok_or_else(|| not_found(wanted))
    }
}

/// In TensorFlow Serving's words, which clients look for.
fn not_found(Wanted { model, version, .. }: Wanted<'_>) -> Failure {
    let request = match version {
        Some(number) => format!("Specific({model:.200}, {number})"),
        None => format!("Latest({model:.200})"),
    };
    Failure::new(Code::NotFound, format!("Servable not found for request: {request}"))
}

impl Source for Catalog {
    fn snapshot(&self) -> Snapshot {
        let mut snapshot = ServingSnapshot::default();
        for (name, entry) in &self.models {
            let (state, mut model) = (entry.state.read().clone(), ServedModel::default());
            model.name.clone_from(name);
            model.url = display_url(&entry.url).to_string();
            model.error = state.error.map(|error| error.to_string());
            for (number, loaded) in state.versions.into_iter().rev() {
                let mut version = ServedVersion::default();
                version.number = number;
                match loaded {
                    Ok(loaded) => {
                        version.signatures = loaded.signatures.iter().map(Servable::describe).collect()
                    }
                    Err(error) => version.error = Some(error.to_string()),
                }
                model.versions.push(version);
            }
            snapshot.served.push(model);
        }
        Snapshot::Serving(snapshot)
    }
}
