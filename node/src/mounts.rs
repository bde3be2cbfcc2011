//! A node's mounts, which need Linux.

use std::path::PathBuf;

use futures::future::BoxFuture;
use tensorweir_filesystem::{FileSystem, Result};

use crate::MountInfo;

/// A URL to show as a folder.
#[derive(Debug, Clone)]
pub struct MountSettings {
    /// The bucket, prefix or folder to show.
    pub url: String,
    /// An empty folder.
    pub folder: PathBuf,
    /// Whether every user of the machine may read it.
    pub allow_other: bool,
    /// Whether it can be written.
    pub allow_writes: bool,
    /// How many files and folders the kernel may remember, if not the default.
    pub max_inodes: Option<usize>,
}

/// A mount with its whole URL, which may hold a secret.
#[derive(Debug)]
pub(crate) struct MountedUrl {
    pub(crate) info: MountInfo,
    pub(crate) url: String,
}

impl MountedUrl {
    /// The URL of the file that the mount shows at `path`, if it does.
    pub(crate) fn url_of(&self, path: &str) -> Option<String> {
        let below = path.strip_prefix(&self.info.folder)?.strip_prefix('/')?;
        Some(format!("{}/{below}", self.url.strip_suffix('/').unwrap_or(&self.url)))
    }
}

/// Lasts until the folder is unmounted: by someone else, at shutdown, or because this is dropped.
pub(crate) type Serving = BoxFuture<'static, Result<()>>;

#[cfg(target_os = "linux")]
pub(crate) async fn mount(
    fs: &FileSystem,
    settings: &MountSettings,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<(MountInfo, Serving)> {
    let mut builder = tensorweir_gateway::Mount::builder(fs.clone(), &settings.url)
        .allow_other(settings.allow_other)
        .allow_writes(settings.allow_writes);
    if let Some(count) = settings.max_inodes {
        builder = builder.max_inodes(count);
    }
    let mount = builder.mount(&settings.folder).await?;
    let url = tensorweir_filesystem::display_url(&settings.url).to_string();
    Ok((MountInfo { url, folder: mount.folder().display().to_string() }, Box::pin(mount.serve(shutdown))))
}

#[cfg(not(target_os = "linux"))]
pub(crate) async fn mount(
    _: &FileSystem,
    _: &MountSettings,
    _: impl Future<Output = ()>,
) -> Result<(MountInfo, Serving)> {
    use tensorweir_filesystem::{Error, ErrorKind};

    Err(Error::new(ErrorKind::Unsupported, "mounting needs Linux; `weir serve` works here"))
}
