//! Reads a dataset from the tf.data service, and prints each element as a line of JSON.
//!
//! ```sh
//! cargo run --example data_service -- grpc://localhost:5050 DATASET_ID --dynamic --job train
//! ```

use std::time::Duration;

use clap::Parser;
use serde_json::json;
use tensorweir::cluster::{DataService, Sharding};
use tensorweir::runtime::Context;

#[derive(Parser)]
struct Arguments {
    /// The dispatcher's address.
    dispatcher: String,
    /// What `register_dataset` returned.
    dataset_id: String,
    /// Have the workers divide the dataset, in place of each yielding all of it.
    #[arg(long)]
    dynamic: bool,
    /// Share the elements with the other consumers of this job.
    #[arg(long)]
    job: Option<String>,
    /// Ask the service not to compress.
    #[arg(long)]
    uncompressed: bool,
    /// Go on without the elements that a lost worker held.
    #[arg(long)]
    allow_loss: bool,
    /// How many passes to make.
    #[arg(long, default_value_t = 1)]
    epochs: u32,
    /// How long a server may be out of reach.
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let mut service = DataService::new(arguments.dispatcher, arguments.dataset_id)
        .sharding(if arguments.dynamic { Sharding::Dynamic } else { Sharding::Off })
        .prefer_uncompressed(arguments.uncompressed)
        .timeout(arguments.timeout);
    if arguments.allow_loss {
        service = service.require_all_workers(false);
    }
    if let Some(name) = arguments.job {
        service = service.job_name(name);
    }
    let (dataset, cx) = (service.dataset(), Context::new()?);

    for epoch in 0..arguments.epochs {
        for element in dataset.iter(&cx) {
            let components: Vec<_> = element?.iter().map(|tensor| format!("{tensor:?}")).collect();
            println!("{}", json!({ "epoch": epoch, "components": components }));
        }
    }
    Ok(())
}
