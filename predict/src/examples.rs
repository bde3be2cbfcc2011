//! Classify and regress: signatures that take serialized `Example`s, and give outputs of fixed names.

use bytes::Bytes;
use tensorweir_runtime_core::{DType, Tensor};

use crate::call::{Call, convert, size_of_tensors};
use crate::error::{Failure, Result};
use crate::signature::Servable;

/// A label, which may be empty, and its score.
pub(crate) type Class = (String, f32);

/// Gives each example the features of `context` too.
pub(crate) fn with_context(examples: Vec<Bytes>, context: &[u8], limit: usize) -> Result<Vec<Bytes>> {
    if context.is_empty() {
        return Ok(examples);
    }
    let added = context.len().saturating_mul(examples.len());
    if added > limit {
        return Err(Failure::too_large(limit));
    }
    // Protocol buffers merge messages that are joined.
    Ok(convert(added, || examples.iter().map(|example| [context, example].concat().into()).collect()))
}

/// The classes of each example.
pub(crate) async fn classify(
    call: &mut Call,
    servable: &Servable,
    examples: Vec<Bytes>,
) -> Result<Vec<Vec<Class>>> {
    let count = examples.len();
    let outputs = run(call, servable, examples, &["classes", "scores"]).await?;
    let find = |wanted| outputs.iter().find_map(|(name, value)| (*name == wanted).then_some(value));
    let (labels, scores) = (find("classes"), find("scores"));
    let width = outputs.iter().find_map(|(_, value)| value.shape().dims().get(1).copied()).unwrap_or(0);
    if let Some((name, value)) = outputs.iter().find(|(_, value)| value.shape().dims() != [count, width]) {
        return Err(Failure::invalid(format!(
            "output `{name}` is {}, not [{count}, classes]",
            value.shape()
        )));
    }
    let labels = labels
        .map(Tensor::as_slice::<Bytes>)
        .transpose()
        .map_err(|error| error.context("output `classes`"))?;
    let scores =
        scores.map(Tensor::as_slice::<f32>).transpose().map_err(|error| error.context("output `scores`"))?;
    let class = |index: usize| {
        let label = labels.map(|labels| String::from_utf8_lossy(&labels[index]).into_owned());
        (label.unwrap_or_default(), scores.map_or(0.0, |scores| scores[index]))
    };
    Ok((0..count).map(|row| (row * width..(row + 1) * width).map(class).collect()).collect())
}

/// The value of each example.
pub(crate) async fn regress(call: &mut Call, servable: &Servable, examples: Vec<Bytes>) -> Result<Vec<f32>> {
    let count = examples.len();
    let (_, values) = run(call, servable, examples, &["outputs"]).await?.remove(0);
    if values.shape().dims() != [count] && values.shape().dims() != [count, 1] {
        return Err(Failure::invalid(format!("output `outputs` is {}, not [{count}]", values.shape())));
    }
    Ok(values.as_slice().map_err(|error| error.context("output `outputs`"))?.to_vec())
}

/// Those of the `wanted` outputs that the signature has, which is at least one.
async fn run<'a>(
    call: &mut Call,
    servable: &'a Servable,
    examples: Vec<Bytes>,
    wanted: &[&str],
) -> Result<Vec<(&'a str, Tensor)>> {
    let signature = servable.signature();
    let outputs = signature.outputs.iter().map(|port| port.name.clone());
    let outputs: Vec<_> = outputs.filter(|name| wanted.contains(&name.as_str())).collect();
    let takes_examples = matches!(&signature.inputs[..], [only] if only.dtype == Some(DType::String));
    if !takes_examples || outputs.is_empty() {
        let (name, wanted) = (&signature.name, wanted.join("` or `"));
        return Err(Failure::invalid(format!(
            "signature `{name}` must take one input of strings and give `{wanted}`; name another, or use predict"
        )));
    }
    if examples.is_empty() {
        return Err(Failure::invalid("the request has no examples"));
    }
    let inputs = vec![(0, Tensor::vector(examples))];
    call.hold(size_of_tensors(&inputs))?;
    call.run(servable, inputs, &outputs).await
}
