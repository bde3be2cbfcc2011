//! What goes to stderr: the log, and the lines that commands print for their user.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use serde_json::json;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use crate::start;

pub(crate) type BoxedLayer = Box<dyn Layer<Registry> + Send + Sync>;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct LogOptions {
    /// Least severe messages to print on stderr: off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "warn")]
    log: LevelFilter,

    /// Print messages as text, or as one JSON object a line
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogOptions {
    /// Sets the process's log up. `spans` is a further layer, with a filter of its own.
    pub(crate) fn init(&self, spans: Option<BoxedLayer>) {
        IS_JSON.store(self.log_format == Format::Json, Relaxed);
        // Its own complaint about a terminal that has hung up would panic.
        let log = tracing_subscriber::fmt::layer().with_writer(start::log::stderr).log_internal_errors(false);
        let log = match self.log_format {
            Format::Text => log.boxed(),
            Format::Json => log.json().flatten_event(true).with_current_span(false).boxed(),
        };
        let layers: Vec<_> = [log.with_filter(self.log).boxed()].into_iter().chain(spans).collect();
        tracing_subscriber::registry().with(layers).init();
    }
}

/// Prints a line for the user, whatever `--log` says. A collector gets it in the shape of the log's lines.
pub(crate) fn print(level: Level, message: &str) {
    let line = if IS_JSON.load(Relaxed) {
        let timestamp = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        json!({"timestamp": timestamp, "level": level.as_str(), "message": message, "target": "weir"})
            .to_string()
    } else if level == Level::INFO {
        message.to_owned()
    } else {
        format!("weir: {message}")
    };
    // Unlike `eprintln!`, this does not panic if stderr is closed.
    let _ = io::stderr().write_all((line + "\n").as_bytes());
}
