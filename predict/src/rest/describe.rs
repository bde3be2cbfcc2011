//! A model's status and metadata, as protobuf's JSON mapping writes TensorFlow Serving's replies.

use serde_json::{Map, Value, json};
use tensorweir_runtime_core::DType;
use tensorweir_runtime_core::model::Port;

use crate::catalog::{Catalog, Wanted};
use crate::error::Result;
use crate::signature::Servable;

pub(super) fn status(catalog: &Catalog, wanted: Wanted<'_>) -> Result<Vec<u8>> {
    let versions = catalog.status(wanted)?.into_iter().map(|(number, error)| {
        let (state, code) = if error.is_some() { ("END", "UNKNOWN") } else { ("AVAILABLE", "OK") };
        let message = error.map(|error| error.to_string()).unwrap_or_default();
        json!({
            "version": number.to_string(),
            "state": state,
            "status": { "error_code": code, "error_message": message },
        })
    });
    Ok(json!({ "model_version_status": Value::from_iter(versions) }).to_string().into())
}

pub(super) fn metadata(catalog: &Catalog, wanted: Wanted<'_>) -> Result<Vec<u8>> {
    let version = catalog.version(wanted)?;
    let signatures = version.signatures.iter().map(Servable::signature).map(|signature| {
        let (inputs, outputs) = (ports(&signature.inputs), ports(&signature.outputs));
        (
            signature.name.clone(),
            json!({ "inputs": inputs, "outputs": outputs, "method_name": signature.method }),
        )
    });
    let reply = json!({
        "model_spec": { "name": wanted.model, "signature_name": "", "version": version.number.to_string() },
        "metadata": { "signature_def": { "signature_def": Map::from_iter(signatures) } },
    });
    Ok(reply.to_string().into())
}

fn ports(ports: &[Port]) -> Map<String, Value> {
    let describe = |port: &Port| {
        let dims = port.shape.dims().unwrap_or_default().iter().map(|dim| {
            json!({ "size": dim.map_or_else(|| "-1".to_owned(), |length| length.to_string()), "name": "" })
        });
        let shape = json!({ "dim": Value::from_iter(dims), "unknown_rank": port.shape.rank().is_none() });
        (
            port.name.clone(),
            json!({ "dtype": type_name(port.dtype), "tensor_shape": shape, "name": port.tensor }),
        )
    };
    ports.iter().map(describe).collect()
}

fn type_name(dtype: Option<DType>) -> String {
    let name = match dtype {
        None => "invalid",
        Some(DType::F16) => "half",
        Some(DType::F32) => "float",
        Some(DType::F64) => "double",
        Some(other) => other.name(),
    };
    format!("DT_{}", name.to_uppercase())
}
