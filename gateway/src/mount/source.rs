//! The mounted URL, and which URL a path below it stands for.

use std::time::Instant;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tensorweir_filesystem::backend::{ListPage, ListRequest};
use tensorweir_filesystem::{Error, ErrorKind, FileSystem, Result, display_url};

use super::errors::ErrorLog;
use super::inodes::Node;

/// The longest name that Linux programs expect, in bytes.
pub(super) const LONGEST_NAME: usize = 255;

const IN_WEB_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Paths are relative to the root, which is the empty one. Those of other folders end in `/`.
pub(super) struct Source {
    pub(super) fs: FileSystem,
    pub(super) log: ErrorLog,
    /// A URL that ends in `/`.
    root: String,
    is_web: bool,
}

impl Source {
    /// Fails unless `url` is a directory that may be listed, or on a web server that answers.
    pub(super) async fn connect(fs: FileSystem, url: &str, is_writable: bool) -> Result<Self> {
        let root = fs.confine(url)?;
        let scheme = root.split(':').next().unwrap_or_default().to_ascii_lowercase();
        let source =
            Self { fs, log: ErrorLog::new(), root, is_web: matches!(scheme.as_str(), "http" | "https") };
        if is_writable && (source.is_web || scheme == "hf" || source.fs.is_locked(&source.root)) {
            let error =
                Error::new(ErrorKind::Unsupported, "cannot be written: it is on the web, or read by a lock");
            return Err(error.context(display_url(url)));
        }
        if source.is_web {
            // Web servers refuse the URL of a folder whose files they serve, so any answer will do.
            return match source.fs.revalidate(&source.url("index.html")).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
                _ => Ok(source),
            };
        }
        let mut request = ListRequest::new(source.prefix("")).shallow();
        request.limit = Some(1);
        let page = source.fs.list_page(&source.root, &request).await?;
        let is_empty = page.objects.is_empty() && page.prefixes.is_empty() && page.next.is_none();
        // A new run's folder has no files yet.
        let is_dir = async || match source.fs.is_dir(url).await {
            Err(error) if is_writable && error.kind() == ErrorKind::NotFound => Ok(true),
            outcome => outcome,
        };
        if is_empty && !request.prefix.is_empty() && !is_dir().await? {
            let error =
                Error::new(ErrorKind::FailedPrecondition, "is a file: mount the folder that holds it");
            return Err(error.context(display_url(url)));
        }
        Ok(source)
    }

    pub(super) fn url(&self, path: &str) -> String {
        if self.is_web {
            format!("{}{}", self.root, utf8_percent_encode(path, IN_WEB_PATH))
        } else {
            [&self.root, path].concat()
        }
    }

    /// What the origin's keys in `folder` start with.
    pub(super) fn prefix(&self, folder: &str) -> String {
        [self.root.splitn(4, '/').nth(3).unwrap_or(""), folder].concat()
    }

    pub(super) async fn page(
        &self,
        fs: &FileSystem,
        folder: &Node,
        token: Option<String>,
    ) -> Result<ListPage> {
        let (mut request, asked) = (ListRequest::new(self.prefix(&folder.path)).shallow(), Instant::now());
        request.token = token;
        let page = fs.list_path_page(&self.root, &request).await?;
        if let Some(time) = folder.time.as_ref().filter(|_| request.token.is_none()) {
            time.note_first_page(&page, asked);
        }
        Ok(page)
    }
}

/// Whether a folder can hold something called `name`.
pub(super) fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.len() <= LONGEST_NAME && !name.contains(['/', '\0'])
}
