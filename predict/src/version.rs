//! One numbered version of a model, loaded.

use std::sync::Arc;

use tensorweir_runtime_core::model::Model;
use tensorweir_runtime_core::{Context, Error, ErrorKind, Result};

use crate::Settings;
use crate::error::Failure;
use crate::metrics::Metrics;
use crate::signature::{DEFAULT_SIGNATURE, Servable};

pub(crate) struct Version {
    pub(crate) number: i64,
    pub(crate) signatures: Vec<Servable>,
    model: String,
    metrics: Arc<Metrics>,
}

impl Version {
    pub(crate) fn load(
        context: &Context,
        (model, number): (&str, i64),
        url: &str,
        settings: &Settings,
        metrics: &Arc<Metrics>,
    ) -> Result<Self> {
        let predictors =
            Model::load_with(context, url, &settings.load)?.predictors(settings.session.clone())?;
        let signatures = predictors.into_iter().map(|predictor| {
            let cells = metrics.cells([model, &number.to_string(), &predictor.signature().name]);
            Servable::new(context, predictor, number, cells, settings)
        });
        Ok(Self {
            number,
            signatures: signatures.collect(),
            model: model.to_owned(),
            metrics: Arc::clone(metrics),
        })
    }

    /// Fails unless it can take over from `serving`: what clients use there, or by default, must run here too.
    pub(crate) fn check_replaces(&self, serving: Option<&Self>) -> Result<()> {
        let is_in_use = |name: &str| name == DEFAULT_SIGNATURE || serving.is_some_and(|old| old.runs(name));
        let is_useless = self.signatures.iter().all(|servable| servable.blocked.is_some());
        for servable in &self.signatures {
            let name = &servable.signature().name;
            if let Some(error) = servable.blocked.clone().filter(|_| is_useless || is_in_use(name)) {
                return Err(error.context(format_args!("signature `{name}`")));
            }
        }
        if is_useless {
            return Err(Error::new(ErrorKind::Invalid, "it has no signatures"));
        }
        let Some(serving) = serving else { return Ok(()) };
        let is_lost = |name: &str| serving.runs(name) && !self.runs(name);
        let mut names = serving.signatures.iter().map(|servable| &servable.signature().name);
        let lost = match names.find(|name| is_lost(name)) {
            Some(name) => format!("the signature `{name}`"),
            None if is_lost("") => "a default signature".to_owned(),
            None => return Ok(()),
        };
        let old = serving.number;
        let message = format!(
            "it lacks {lost}, which version {old} has; if that is meant, delete the folder of version {old}"
        );
        Err(Error::new(ErrorKind::FailedPrecondition, message))
    }

    /// Whether a request that names this signature can be answered.
    fn runs(&self, name: &str) -> bool {
        self.signature(name).is_ok_and(|servable| servable.blocked.is_none())
    }

    /// Whether a signature is blocked by something that other assets could mend. None mends an unsupported op.
    pub(crate) fn may_lack_assets(&self) -> bool {
        let mut errors = self.signatures.iter().filter_map(|servable| servable.blocked.as_ref());
        errors.any(|error| error.kind() != ErrorKind::Unsupported)
    }

    /// An empty name stands for `serving_default`, or for the only signature.
    pub(crate) fn signature(&self, name: &str) -> std::result::Result<&Servable, Failure> {
        let name = match (name, self.signatures.as_slice()) {
            ("", [only]) => return Ok(only),
            ("", _) => DEFAULT_SIGNATURE,
            _ => name,
        };
        self.signatures.iter().find(|servable| servable.signature().name == name).ok_or_else(|| {
            let known: Vec<_> =
                self.signatures.iter().map(|one| format!("`{}`", one.signature().name)).collect();
            Failure::invalid(format!(
                "there is no signature `{name:.200}`; the model has {}",
                known.join(", ")
            ))
        })
    }

    /// Ends its series. Requests that are under way finish on it all the same.
    pub(crate) fn retire(&self) {
        for servable in &self.signatures {
            self.metrics.remove([&self.model, &self.number.to_string(), &servable.signature().name]);
        }
    }
}
