//! `weir mount`: the cache as a read-only folder.

use std::path::PathBuf;

use crate::options::ReadOptions;

/// Show a URL as a cached, read-only folder, for programs that only know paths (Linux)
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir mount s3://datasets/images /mnt/images
  weir mount gs://bucket /mnt/data --cache-dir /nvme/weir --stat-ttl 1h --allow-other

It runs until Ctrl-C, SIGTERM or `fusermount3 -u DIR`. The dashboard is at 127.0.0.1:7420 unless --listen is
given.")]
pub(crate) struct Args {
    /// The bucket, prefix or folder to show
    url: String,

    /// An empty folder to show it in
    dir: PathBuf,

    /// Let every user of this machine read the folder, with your credentials
    #[arg(long)]
    allow_other: bool,

    /// How many files and folders the kernel may remember, with their pages [default: 262144]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(64..))]
    max_inodes: Option<u32>,

    #[command(flatten)]
    options: ReadOptions,
}

#[cfg(target_os = "linux")]
pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    use std::net::Ipv4Addr;

    use tensorweir::filesystem::{FileSystemBuilder, display_url};
    use tensorweir::gateway::Mount;

    use crate::exit::note;
    use crate::session::Session;
    use crate::{heap, signals};

    let mut session = Session::new(args.options.cache.apply(FileSystemBuilder::from_env()?))?;
    let address = args.options.dashboard.listen.unwrap_or((Ipv4Addr::LOCALHOST, 7420).into());
    let dashboard = args.options.dashboard.builder(address)?;
    let stop_requested = session.fs.block_on(async { signals::stop_requested() })?;

    let mut builder = Mount::builder(session.fs.inner().clone(), &args.url).allow_other(args.allow_other);
    if let Some(count) = args.max_inodes {
        builder = builder.max_inodes(count as usize);
    }
    let mut stop_requested = Box::pin(stop_requested);
    // Mounting asks the origin first, and that may go on for the whole --origin-timeout.
    let mounting = futures::future::select(Box::pin(builder.mount(&args.dir)), &mut stop_requested);
    let futures::future::Either::Left((mount, _)) = session.fs.block_on(mounting) else { return Ok(()) };
    let mount = mount?;
    note(format_args!("Mounted {} on {}", display_url(&args.url), mount.folder().display()));
    // After the mount, so that `/healthz` answers only once the folder does.
    session.show(dashboard.start(address)?);
    heap::keep_trimmed();

    Ok(session.fs.block_on(mount.serve(stop_requested))?)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn run(_: Args) -> anyhow::Result<()> {
    anyhow::bail!("mounting needs Linux; `weir serve` works here")
}
