//! What each gRPC method does.

use std::collections::BTreeMap;
use std::fmt::Display;

use bytes::Bytes;
use prost::Message;
use tensorweir_runtime_core::Tensor;
use tensorweir_runtime_core::model::Port;
use tonic::Code;

use super::messages::*;
use crate::call::{Call, convert, size_of_tensors};
use crate::catalog::Wanted;
use crate::error::{Failure, Result};
use crate::examples;
use crate::signature::{Servable, position};

const CLASSIFY: &str = "tensorflow/serving/classify";
const REGRESS: &str = "tensorflow/serving/regress";
const SIGNATURE_DEF: &str = "signature_def";

/// Each task of a request runs the model once.
const MAX_TASKS: usize = 64;

pub(super) async fn predict(call: &mut Call, request: PredictRequest) -> Result<PredictResponse> {
    let (servable, model_spec) = route(call, request.model_spec)?;
    let sent = request.inputs.values().map(Vec::len).sum();
    let size = convert(sent, || measure_inputs(&request.inputs, call.limit()))?;
    call.hold(size)?;
    let inputs = convert(size.max(sent), || read_inputs(request.inputs, &servable.signature().inputs))?;
    let outputs = call.run(&servable, inputs, &request.output_filter).await?;
    // Clients read `float_val` and its like, so the values are never packed into `tensor_content`.
    let write = |(name, value): &(&str, Tensor)| Ok(((*name).to_owned(), value.to_listed_proto()?.into()));
    let outputs = convert(size_of_tensors(&outputs), || outputs.iter().map(write).collect::<Result<_>>())?;
    Ok(PredictResponse { outputs, model_spec })
}

/// The bytes that the tensors will take, at most `limit`. A few bytes can describe a huge one, whose last value repeats.
pub(crate) fn measure_inputs(inputs: &BTreeMap<String, Vec<u8>>, limit: usize) -> Result<usize> {
    inputs.iter().try_fold(0_usize, |sum, (name, proto)| {
        let size = Tensor::size_of_proto(proto).map_err(|error| unfit(name, error))?;
        match sum.saturating_add(size) {
            sum if sum <= limit => Ok(sum),
            _ => Err(unfit(name, Failure::too_large(limit).message)),
        }
    })
}

/// Makes the tensors, which must have been measured.
pub(crate) fn read_inputs(inputs: BTreeMap<String, Vec<u8>>, ports: &[Port]) -> Result<Vec<(usize, Tensor)>> {
    let read = |(name, proto): (String, Vec<u8>)| {
        let port = position("input", ports, &name)?;
        Ok((port, Tensor::from_proto(proto.into()).map_err(|error| unfit(&name, error))?))
    };
    inputs.into_iter().map(read).collect()
}

fn unfit(input: &str, reason: impl Display) -> Failure {
    Failure::invalid(format!("input `{input:.200}`: {reason}"))
}

pub(super) async fn classify(call: &mut Call, request: ExamplesRequest) -> Result<ClassificationResponse> {
    let (servable, model_spec) = route(call, request.model_spec)?;
    let examples = read_examples(request.input, call.limit())?;
    Ok(ClassificationResponse { result: classification(call, &servable, examples).await?, model_spec })
}

pub(super) async fn regress(call: &mut Call, request: ExamplesRequest) -> Result<RegressionResponse> {
    let (servable, model_spec) = route(call, request.model_spec)?;
    let examples = read_examples(request.input, call.limit())?;
    Ok(RegressionResponse { result: regression(call, &servable, examples).await?, model_spec })
}

pub(super) async fn multi_inference(
    call: &mut Call,
    request: MultiInferenceRequest,
) -> Result<MultiInferenceResponse> {
    let Some(first) = request.tasks.first().filter(|_| request.tasks.len() <= MAX_TASKS) else {
        return Err(Failure::invalid(format!("the request must have from 1 to {MAX_TASKS} tasks")));
    };
    // All tasks go to one version, even if another is swapped in meanwhile.
    let version = call.shared.catalog.version(wanted(&first.model_spec))?;
    let (name, examples) = (&first.model_spec.name, read_examples(request.input, call.limit())?);
    let mut results = Vec::new();
    for task in &request.tasks {
        if task.model_spec.name != *name {
            return Err(Failure::invalid("all tasks must name the same model"));
        }
        let servable = call.route_within(&version, &task.model_spec.signature_name)?;
        let mut result =
            InferenceResult { model_spec: answered(name.clone(), &servable), ..Default::default() };
        match task.method_name.as_str() {
            CLASSIFY => {
                result.classification_result = Some(classification(call, &servable, examples.clone()).await?)
            }
            REGRESS => result.regression_result = Some(regression(call, &servable, examples.clone()).await?),
            _ => return Err(Failure::invalid(format!("a task's method must be {CLASSIFY} or {REGRESS}"))),
        }
        results.push(result);
    }
    Ok(MultiInferenceResponse { results })
}

pub(super) async fn metadata(call: &mut Call, request: ModelRequest) -> Result<GetModelMetadataResponse> {
    if request.metadata_field.is_empty() || request.metadata_field.iter().any(|field| field != SIGNATURE_DEF)
    {
        return Err(Failure::invalid(format!("`metadata_field` must be `{SIGNATURE_DEF}`")));
    }
    let version = call.shared.catalog.version(wanted(&request.model_spec))?;
    let signatures = version.signatures.iter().map(Servable::signature);
    let signature_def =
        signatures.map(|signature| (signature.name.clone(), signature.to_proto().into())).collect();
    let any = Any {
        type_url: "type.googleapis.com/tensorflow.serving.SignatureDefMap".to_owned(),
        value: SignatureDefMap { signature_def }.encode_to_vec(),
    };
    Ok(GetModelMetadataResponse {
        model_spec: ModelSpec {
            name: request.model_spec.name,
            version: Some(version.number),
            ..Default::default()
        },
        metadata: [(SIGNATURE_DEF.to_owned(), any)].into(),
    })
}

pub(super) async fn status(call: &mut Call, request: ModelRequest) -> Result<GetModelStatusResponse> {
    let versions =
        call.shared.catalog.status(wanted(&request.model_spec))?.into_iter().map(|(version, error)| {
            let state = if error.is_some() { ModelVersionStatus::END } else { ModelVersionStatus::AVAILABLE };
            let status = error.map(|error| StatusProto {
                error_code: Code::Unknown.into(),
                error_message: error.to_string(),
            });
            ModelVersionStatus { version, state, status: status.unwrap_or_default() }
        });
    Ok(GetModelStatusResponse { model_version_status: versions.collect() })
}

async fn classification(
    call: &mut Call,
    servable: &Servable,
    examples: Vec<Bytes>,
) -> Result<ClassificationResult> {
    let rows =
        examples::classify(call, servable, examples).await?.into_iter().map(|classes| Classifications {
            classes: classes.into_iter().map(|(label, score)| Class { label, score }).collect(),
        });
    Ok(ClassificationResult { classifications: rows.collect() })
}

async fn regression(call: &mut Call, servable: &Servable, examples: Vec<Bytes>) -> Result<RegressionResult> {
    let values = examples::regress(call, servable, examples).await?;
    Ok(RegressionResult { regressions: values.into_iter().map(|value| Regression { value }).collect() })
}

fn read_examples(input: Input, limit: usize) -> Result<Vec<Bytes>> {
    let list = input.example_list.or(input.example_list_with_context).unwrap_or_default();
    examples::with_context(list.examples, &list.context, limit)
}

/// The signature that `spec` means, and how the reply names it.
fn route(call: &mut Call, spec: ModelSpec) -> Result<(Servable, ModelSpec)> {
    let servable = call.route(wanted(&spec), &spec.signature_name)?;
    let answered = answered(spec.name, &servable);
    Ok((servable, answered))
}

fn wanted(spec: &ModelSpec) -> Wanted<'_> {
    Wanted { model: &spec.name, version: spec.version, label: spec.version_label.as_deref() }
}

fn answered(name: String, servable: &Servable) -> ModelSpec {
    let signature_name = servable.signature().name.clone();
    ModelSpec { name, version: Some(servable.version), signature_name, version_label: None }
}
