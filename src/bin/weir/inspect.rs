//! `weir inspect`: what a model takes, gives and is made of.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tensorweir::runtime::Context;
use tensorweir::runtime::model::{Model, Port};
use tensorweir::runtime::session::Config;

use crate::exit::one_line;
use crate::model::ModelOptions;

/// Show a model's signatures, shapes and ops, and which ops are unsupported
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir inspect s3://models/mnist
  weir inspect frozen.pb --json | jq .unsupported")]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    model: ModelOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (_session, _, model) = args.model.load(Context::builder())?;
    let obstacles = obstacles(&model);
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", as_json(&model, &obstacles))?;
    } else {
        // Names come from the file, and must not steer the terminal.
        lines(&model, &obstacles).iter().try_for_each(|line| writeln!(out, "{}", one_line(line)))?;
    }
    Ok(())
}

/// For each signature that cannot run, the reason.
type Obstacles<'a> = BTreeMap<&'a String, String>;

/// Starts the model as `weir run` does, since only that shows whether its tables can be filled.
fn obstacles(model: &Model) -> Obstacles<'_> {
    let names = model.signatures().iter().map(|signature| &signature.name);
    match model.predictors(Config::default().optimize(false)) {
        Ok(predictors) => {
            let checked = names.zip(predictors);
            checked
                .filter_map(|(name, predictor)| Some((name, predictor.check().err()?.to_string())))
                .collect()
        }
        Err(error) => names.map(|name| (name, error.to_string())).collect(),
    }
}

fn format(model: &Model) -> &'static str {
    if model.tags().is_some() { "SavedModel" } else { "GraphDef" }
}

fn as_json(model: &Model, obstacles: &Obstacles<'_>) -> Value {
    let ports = |ports: &[Port]| -> Map<_, _> {
        let describe = |port: &Port| {
            let dtype = port.dtype.map(|dtype| dtype.name());
            json!({ "tensor": port.tensor, "dtype": dtype, "shape": port.shape.dims() })
        };
        ports.iter().map(|port| (port.name.clone(), describe(port))).collect()
    };
    let signatures = model.signatures().iter().map(|signature| {
        let value = json!({ "inputs": ports(&signature.inputs), "outputs": ports(&signature.outputs) });
        (signature.name.clone(), value)
    });
    json!({
        "format": format(model),
        "tags": model.tags(),
        "signatures": Map::from_iter(signatures),
        "ops": model.op_counts(),
        "unsupported": model.unsupported_ops(),
        "blocked": obstacles,
    })
}

fn lines(model: &Model, obstacles: &Obstacles<'_>) -> Vec<String> {
    let tags = model.tags().map(|tags| format!(", tags: {}", tags.join(", ")));
    let mut lines = vec![format!("{}{}", format(model), tags.unwrap_or_default())];
    for signature in model.signatures() {
        lines.extend([String::new(), format!("Signature {}", signature.name)]);
        let ports = || signature.inputs.iter().chain(&signature.outputs);
        let width = ports().map(|port| port.name.len().min(60)).max().unwrap_or(0);
        for (index, Port { name, dtype, shape, .. }) in ports().enumerate() {
            let role = if index < signature.inputs.len() { "input" } else { "output" };
            lines.push(format!("  {role:6}  {name:width$}  {:8}  {shape}", dtype.map_or("?", |d| d.name())));
        }
        lines.extend(obstacles.get(&signature.name).map(|reason| format!("  It cannot run: {reason}")));
    }
    lines.extend([String::new(), "Ops".to_owned()]);
    lines.extend(model.op_counts().iter().map(|(op, count)| format!("  {count:6}  {op}")));
    let unsupported = Vec::from_iter(model.unsupported_ops());
    let verdict = if unsupported.is_empty() { "none".to_owned() } else { unsupported.join(", ") };
    lines.extend([String::new(), format!("Unsupported ops: {verdict}")]);
    if !obstacles.is_empty() {
        let names = Vec::from_iter(obstacles.keys().map(|name| name.as_str()));
        lines.push(format!("Signatures that cannot run: {}", names.join(", ")));
    }
    lines
}
