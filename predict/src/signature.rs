//! One signature of a loaded version: its ports, as clients name them, and its queue.

use std::sync::Arc;
use std::thread;

use tensorweir_inspect::ServedSignature;
use tensorweir_runtime_core::model::{Port, Predictor, Signature};
use tensorweir_runtime_core::session::MAX_BATCH_ROWS;
use tensorweir_runtime_core::{Context, DType, Error, ErrorKind, Tensor};
use tonic::Code;

use crate::Settings;
use crate::batch::{Batcher, Work};
use crate::error::{Failure, Result};
use crate::metrics::Cells;

pub(crate) const DEFAULT_SIGNATURE: &str = "serving_default";

#[derive(Clone)]
pub(crate) struct Servable {
    pub(crate) version: i64,
    /// Why it cannot run. The version's other signatures may.
    pub(crate) blocked: Option<Error>,
    batcher: Arc<Batcher>,
}

impl Servable {
    pub(crate) fn new(
        context: &Context,
        predictor: Predictor,
        version: i64,
        cells: Cells,
        settings: &Settings,
    ) -> Self {
        let prepared = prepare(&predictor);
        let max_rows =
            if prepared == Ok(true) { settings.max_batch_size.clamp(1, MAX_BATCH_ROWS) } else { 1 };
        let batcher = Batcher {
            context: context.clone(),
            predictor,
            cells,
            max_rows,
            max_queue: settings.max_queue,
            // At least two, so that one slow request does not hold up all others.
            max_runners: thread::available_parallelism().map_or(1, usize::from).max(2),
            queue: Default::default(),
        };
        Self { version, blocked: prepared.err(), batcher: Arc::new(batcher) }
    }

    pub(crate) fn signature(&self) -> &Signature {
        self.batcher.predictor.signature()
    }

    pub(crate) fn cells(&self) -> &Cells {
        &self.batcher.cells
    }

    /// Computes the `outputs`, or all if none is named. They come in the signature's order.
    ///
    /// Only the signature's names count. Those of other tensors would let a client read the weights.
    pub(crate) async fn run(
        &self,
        mut inputs: Vec<(usize, Tensor)>,
        outputs: &[String],
    ) -> Result<Vec<(&str, Tensor)>> {
        let signature = self.signature();
        if let Some(error) = &self.blocked {
            return Err(Failure::new(
                Code::Unimplemented,
                format!("signature `{}`: {error}", signature.name),
            ));
        }
        inputs.sort_by_key(|(port, _)| *port);
        for (position, port) in signature.inputs.iter().enumerate() {
            match inputs.binary_search_by_key(&position, |(port, _)| *port) {
                Ok(found) => port.check(&inputs[found].1)?,
                Err(_) if port.default.is_some() => {}
                Err(_) => return Err(Failure::invalid(format!("input `{}` is missing", port.name))),
            }
        }
        let named = outputs.iter().map(|name| position("output", &signature.outputs, name));
        let mut outputs = named.collect::<Result<Vec<_>>>()?;
        if outputs.is_empty() {
            outputs.extend(0..signature.outputs.len());
        }
        // Each order would get a plan of its own.
        outputs.sort_unstable();
        outputs.dedup();
        let values = self.batcher.run(Work { inputs, outputs: outputs.clone() }).await?;
        Ok(outputs.into_iter().map(|port| signature.outputs[port].name.as_str()).zip(values).collect())
    }

    pub(crate) fn describe(&self) -> ServedSignature {
        let mut served = ServedSignature::default();
        served.name.clone_from(&self.signature().name);
        served.error = self.blocked.as_ref().map(Error::to_string);
        served.is_batched = self.batcher.max_rows > 1;
        self.cells().describe(&mut served);
        served
    }
}

/// Where the input or output `name` is among `ports`.
pub(crate) fn position(role: &str, ports: &[Port], name: &str) -> Result<usize> {
    ports.binary_search_by(|port| port.name.as_str().cmp(name)).map_err(|_| {
        let known: Vec<_> = ports.iter().map(|port| format!("`{}`", port.name)).collect();
        Failure::invalid(format!("there is no {role} `{name:.200}`; the signature has {}", known.join(", ")))
    })
}

/// Plans the signature, so that its first request is as quick as any. Says whether requests may share a run.
fn prepare(predictor: &Predictor) -> tensorweir_runtime_core::Result<bool> {
    predictor.check()?;
    let (signature, session) = (predictor.signature(), predictor.session());
    let mut feeds: Vec<(&str, DType)> = Vec::new();
    for port in &signature.inputs {
        let untyped =
            || Error::new(ErrorKind::Unsupported, format!("input `{}` has an unsupported type", port.name));
        feeds.push((&port.tensor, port.dtype.ok_or_else(untyped)?));
    }
    let fetches: Vec<_> = signature.outputs.iter().map(|port| port.tensor.as_str()).collect();
    session.prepare(&feeds, &fetches)?;
    session.keeps_rows_apart(&Vec::from_iter(feeds.iter().map(|&(name, _)| name)), &fetches)
}
