//! The `[sources.NAME]` tables.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use futures::future::try_join_all;
use tensorweir::filesystem::backend::ListRequest;
use tensorweir::filesystem::{
    ErrorKind, FileSystem, SourceConfig, display_url, parse_duration, parse_local_path,
};

use super::file::Item;
use crate::exit::Usage;
use crate::options::secret;
use crate::urls::{is_http, local_path, split};

const KEYS: [&str; 12] = [
    "url",
    "endpoint",
    "region",
    "profile",
    "addressing-style",
    "requester-pays",
    "anonymous",
    "headers",
    "stat-ttl",
    "lock",
    "mount",
    "allow-writes",
];

/// An origin that is down must not keep a node from starting, since its cache may have all that is needed.
const CHECK_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Source {
    /// Of its bucket at the endpoint.
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) settings: SourceConfig,
    pub(crate) lock: Option<String>,
    pub(crate) mount: Option<PathBuf>,
    pub(crate) allow_writes: Option<bool>,
}

impl Source {
    /// All that decides what a read of it gives, and with whose rights. It holds secrets, and is for a digest.
    pub(crate) fn identity(&self) -> String {
        let SourceConfig {
            endpoint,
            region,
            profile,
            addressing_style,
            requester_pays,
            anonymous,
            headers,
            stat_ttl,
            ..
        } = &self.settings;
        format!(
            "{:?}",
            (
                &self.url,
                endpoint,
                region,
                profile,
                addressing_style,
                requester_pays,
                anonymous,
                headers,
                stat_ttl
            )
        )
    }
}

pub(super) fn parse(sources: &Item<'_>) -> Result<Vec<Source>, Usage> {
    sources.table()?.iter().map(parse_one).collect()
}

fn parse_one(table: &Item<'_>) -> Result<Source, Usage> {
    let mut source = Source { name: table.key.to_owned(), ..Source::default() };
    for item in table.table()? {
        let settings = &mut source.settings;
        match item.name.as_str() {
            "url" => source.url = item.location()?,
            "endpoint" => settings.endpoint = Some(item.text()?),
            "region" => settings.region = Some(item.text()?),
            "profile" => settings.profile = Some(item.text()?),
            "addressing-style" => settings.addressing_style = Some(item.parsed(str::parse)?),
            "requester-pays" => settings.requester_pays = Some(item.switch()?),
            "anonymous" => settings.anonymous = Some(item.switch()?),
            "headers" => {
                for header in item.table()? {
                    settings.headers.insert(header.key.to_owned(), header.parsed(with_variables)?);
                }
            }
            "stat-ttl" => settings.stat_ttl = Some(item.parsed(parse_duration)?),
            "lock" => source.lock = Some(item.location()?),
            "mount" => {
                source.mount =
                    Some(parse_local_path(item.location()?.into()).map_err(|error| item.error(error))?)
            }
            "allow-writes" => source.allow_writes = Some(item.switch()?),
            _ => return Err(item.unknown(KEYS.into_iter())),
        }
    }
    if source.url.is_empty() { Err(table.error("a source needs a `url`")) } else { Ok(source) }
}

/// `text` with the value of each `${VARIABLE}`, which keeps a token out of the file.
fn with_variables(mut text: &str) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) = rest.split_once('}').ok_or("a `${` has no `}`")?;
        filled.extend([before, &secret(name).ok_or_else(|| format!("the variable {name} is not set"))?]);
        text = after;
    }
    Ok(filled + text)
}

/// Fails if a source's bucket or folder does not exist, and warns of any other reason that it may give nothing.
pub(crate) async fn check_sources(fs: &FileSystem) -> anyhow::Result<()> {
    let check = async |source: &Source| {
        let Source { name, url, .. } = source;
        let has_files = async {
            let Some((_, _, key)) = split(url).filter(|_| local_path(url).is_none()) else {
                return fs.is_dir(url).await;
            };
            let prefix =
                if key.is_empty() || key.ends_with('/') { key.to_owned() } else { format!("{key}/") };
            let mut request = ListRequest::new(prefix).shallow();
            request.limit = Some(1);
            let page = fs.list_page(url, &request).await?;
            Ok(!page.objects.is_empty() || !page.prefixes.is_empty() || page.next.is_some())
        };
        match tokio::time::timeout(CHECK_TIME, has_files).await {
            Ok(Err(error)) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => {
                bail!("the source `{name}`: {error}")
            }
            Ok(Err(error)) => tracing::warn!("the source `{name}` cannot be listed: {error}"),
            Err(_) => tracing::warn!("the source `{name}` does not answer"),
            Ok(Ok(false)) if source.allow_writes != Some(true) => {
                tracing::warn!(
                    "the source `{name}` does not exist yet: nothing is below {}",
                    display_url(url)
                );
            }
            Ok(Ok(_)) => {}
        }
        Ok(())
    };
    // A web server has no listings to tell by.
    try_join_all(super::sources().iter().filter(|source| !is_http(&source.url)).map(check)).await.map(drop)
}
