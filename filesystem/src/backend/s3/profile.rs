//! The files in `~/.aws`, and the settings that the AWS CLI would take from them.

use std::env;
use std::path::PathBuf;

use aws_runtime::env_config::EnvConfigValue;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use futures::FutureExt;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

/// Read here, because the SDK refuses a byte-order mark and takes a file that is not UTF-8 for an empty one.
pub(super) fn files() -> EnvConfigFiles {
    EnvConfigFiles::builder()
        .with_contents(EnvConfigFileKind::Config, text("AWS_CONFIG_FILE", "~/.aws/config"))
        .with_contents(
            EnvConfigFileKind::Credentials,
            text("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        )
        .build()
}

/// As in the SDK, a file that cannot be read is empty.
fn text(variable: &str, default: &str) -> String {
    let path = env::var_os(variable).map_or_else(|| default.into(), PathBuf::from);
    let bytes = std::fs::read(expand_home(path)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
}

pub(super) fn expand_home(path: PathBuf) -> PathBuf {
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    expanded.unwrap_or(path)
}

/// What the profile that `AWS_PROFILE` names, or the default one, says beside credentials.
#[derive(Default)]
pub(super) struct Profile {
    pub(super) region: Option<String>,
    pub(super) endpoint: Option<String>,
    pub(super) ca_bundle: Option<String>,
}

impl Profile {
    /// `None` if the files cannot be parsed. The SDK's errors and logs can quote them, so neither is passed on.
    pub(super) fn parse(files: &EnvConfigFiles) -> Option<Self> {
        let (fs, env) = Default::default();
        // With the files at hand, the SDK has nothing to wait for.
        let load = aws_config::profile::load(&fs, &env, files, None);
        let profiles = load.with_subscriber(NoSubscriber::default()).now_or_never()?.ok()?;
        // This looks in the profile's `services` section first.
        let endpoint =
            EnvConfigValue::new().profile("endpoint_url").service_id("S3").load(&env, Some(&profiles));
        let setting = |name| profiles.get(name).filter(|value| !value.is_empty()).map(str::to_owned);
        Some(Self {
            region: setting("region"),
            endpoint: endpoint.map(|(url, _)| url.into_owned()).filter(|url| !url.is_empty()),
            ca_bundle: setting("ca_bundle"),
        })
    }
}
