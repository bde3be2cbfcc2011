//! Whose keys sign the requests.

mod fetch;
mod identity;

use std::mem::discriminant;
use std::time::{Duration, Instant};

use aws_credential_types::Credentials as Keys;
use parking_lot::Mutex;

pub(super) use self::identity::Identity;
use super::profile::Profiles;
use super::{DEFAULT_REGION, S3Config};
use crate::backend::cloud::credentials::{Grant, Issuer};
use crate::{Error, ErrorKind, Result};

/// How often keys that come from a file are read again. Tools such as `aws-vault` and `saml2aws` renew them there.
const REREAD_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Aws {
    config: S3Config,
    /// The identity of the environment, and when its files were last read.
    ambient: Mutex<(Option<Result<Identity>>, Instant)>,
}

impl Aws {
    pub(super) fn new(config: S3Config) -> Self {
        Self { ambient: Mutex::new((config.ambient.clone(), Instant::now())), config }
    }
}

impl Issuer for Aws {
    type Credential = Keys;

    async fn issue(&self) -> Result<Grant<Keys>> {
        if let Some((id, secret)) = &self.config.keys {
            return grant(Keys::new(id, secret, self.config.session_token.clone(), None, "static"));
        }
        let identity =
            self.ambient.lock().0.clone().ok_or_else(|| missing("no AWS credentials are set"))??;
        grant(Box::pin(identity.fetch(self.config.region.as_deref().unwrap_or(DEFAULT_REGION))).await?)
    }

    fn has_changed(&self) -> bool {
        let Some(mut ambient) = self.ambient.try_lock().filter(|_| self.config.keys.is_none()) else {
            return false;
        };
        let (Some(Ok(known)), read) = &mut *ambient else { return false };
        if read.elapsed() < REREAD_EVERY || !known.rests_on_a_file() {
            return false;
        }
        *read = Instant::now();
        match Profiles::load(self.config.profile.as_deref()).and_then(|files| Identity::from_env(&files)) {
            // A file that is half written must not turn the job into the machine's role.
            Ok(found)
                if found != *known
                    && found.rests_on_a_file()
                    && discriminant(&found) == discriminant(known) =>
            {
                *known = found;
                true
            }
            _ => false,
        }
    }
}

fn grant(keys: Keys) -> Result<Grant<Keys>> {
    // These two are sent as headers.
    let mut sent = keys.access_key_id().chars().chain(keys.session_token().unwrap_or_default().chars());
    if sent.any(|c| !c.is_ascii() || c.is_ascii_control()) {
        let message = "the AWS access key or session token holds a line break or another stray character";
        return Err(Error::new(ErrorKind::Denied, message));
    }
    let expiry = keys.expiry();
    Ok(Grant::until(keys, expiry))
}

fn missing(cause: &str) -> Error {
    let hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or use --anonymous for a public bucket";
    Error::new(ErrorKind::Denied, format!("{cause}; {hint}"))
}
