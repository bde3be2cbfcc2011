//! `weir mount`: the cache as a folder.

use std::path::{Path, PathBuf};

use tensorweir_node::{Lifetime, MountSettings};

use crate::config;
use crate::node::Plan;
use crate::options::ReadOptions;

/// Show a URL as a cached folder, for programs that only know paths (Linux)
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir mount s3://datasets/images /mnt/images
  weir mount s3://runs /mnt/runs --allow-writes
  weir mount gs://bucket /mnt/data --cache-dir /nvme/weir --stat-ttl 1h --allow-other

It runs until Ctrl-C, SIGTERM or `fusermount3 -u DIR`. The dashboard is at 127.0.0.1:7420 unless --listen is
given.")]
pub(crate) struct Args {
    /// The bucket, prefix or folder to show
    url: String,

    /// An empty folder to show it in
    dir: PathBuf,

    /// Let programs write, rename and delete. A file reaches the origin whole, when it is closed
    #[arg(long)]
    allow_writes: bool,

    #[command(flatten)]
    mount: MountOptions,
    #[command(flatten)]
    options: ReadOptions,
}

#[derive(Debug, clap::Args)]
pub(crate) struct MountOptions {
    /// Let every user of this machine read the folder, with your credentials
    #[arg(long)]
    allow_other: bool,

    /// How many files and folders the kernel may remember, with their pages [default: 262144]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(64..))]
    max_inodes: Option<u32>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let plan = Plan {
        options: &args.options,
        endpoint: None,
        mounts: vec![args.mount.settings(&args.url, &args.dir, args.allow_writes)],
        lifetime: Lifetime::UntilUnmounted,
        is_background: false,
    };
    plan.run(|_| Ok(()))
}

impl MountOptions {
    pub(crate) fn settings(&self, url: &str, folder: &Path, allow_writes: bool) -> MountSettings {
        MountSettings {
            url: url.to_owned(),
            folder: folder.to_owned(),
            allow_other: self.allow_other,
            allow_writes: config::allows_writes(url).unwrap_or(allow_writes),
            max_inodes: self.max_inodes.map(|count| count as usize),
        }
    }
}
