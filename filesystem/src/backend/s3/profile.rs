//! The region and the endpoint that the AWS CLI would use.

use aws_runtime::env_config::EnvConfigValue;
use futures::FutureExt;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

/// What the profile that `AWS_PROFILE` names, or the default one, says beside credentials.
#[derive(Default)]
pub(super) struct Profile {
    pub(super) region: Option<String>,
    pub(super) endpoint: Option<String>,
}

impl Profile {
    /// `None` if the files cannot be parsed. The SDK's errors and logs can quote them, so neither is passed on.
    pub(super) fn from_env() -> Option<Self> {
        let (fs, env, files) = Default::default();
        // The SDK reads the files without yielding.
        let load = aws_config::profile::load(&fs, &env, &files, None);
        let profiles = load.with_subscriber(NoSubscriber::default()).now_or_never()?.ok()?;
        // This looks in the profile's `services` section first.
        let endpoint =
            EnvConfigValue::new().profile("endpoint_url").service_id("S3").load(&env, Some(&profiles));
        Some(Self {
            region: profiles.get("region").filter(|region| !region.is_empty()).map(str::to_owned),
            endpoint: endpoint.map(|(url, _)| url.into_owned()).filter(|url| !url.is_empty()),
        })
    }
}
