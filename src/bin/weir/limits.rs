//! The flags that limit what the clients of a listener may do.

use std::num::NonZeroUsize;
use std::time::Duration;

use tensorweir::dashboard::DashboardBuilder;
use tensorweir::filesystem::{parse_duration, parse_size};
use tensorweir::monitoring::http::Limits;

#[derive(Debug, clap::Args)]
pub(crate) struct ClientLimits {
    /// Open connections of each listener [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_connections: Option<NonZeroUsize>,

    /// Refuse a request whose head is larger than this [default: 64KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_length, help_heading = "Limits")]
    max_head_size: Option<usize>,

    /// Refuse a request to the dashboard whose body is larger than this [default: 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_length, help_heading = "Limits")]
    max_json_size: Option<usize>,

    /// How long a client may take to send a request's head [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Limits")]
    head_timeout: Option<Duration>,

    /// How long a client may take none of a reply, or send none of an upload [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Limits")]
    stall_timeout: Option<Duration>,
}

impl ClientLimits {
    pub(crate) fn listener(&self) -> Limits {
        let mut limits = Limits::default();
        limits.connections = self.max_connections.map_or(limits.connections, NonZeroUsize::get);
        limits.head_bytes = self.max_head_size.unwrap_or(limits.head_bytes);
        limits.head_timeout = self.head_timeout.unwrap_or(limits.head_timeout);
        limits.stall_timeout = self.stall_timeout.unwrap_or(limits.stall_timeout);
        limits
    }

    pub(crate) fn apply(&self, mut builder: DashboardBuilder) -> DashboardBuilder {
        if let Some(bytes) = self.max_json_size {
            builder = builder.max_json_size(bytes);
        }
        builder.limits(self.listener())
    }
}

pub(crate) fn parse_length(text: &str) -> tensorweir::filesystem::Result<usize> {
    Ok(usize::try_from(parse_size(text)?).unwrap_or(usize::MAX))
}
