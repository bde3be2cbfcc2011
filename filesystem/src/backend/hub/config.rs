//! Where the Hugging Face Hub is and who we are there.

use std::path::PathBuf;
use std::{env, fmt, fs};

use crate::Result;
use crate::environment::variable;

/// Settings for `hf://` URLs. The default is huggingface.co, with no token.
#[derive(Clone, Default)]
pub struct HubConfig {
    pub(super) endpoint: Option<String>,
    pub(super) token: Option<String>,
}

impl HubConfig {
    /// Reads `HF_ENDPOINT`, and `HF_TOKEN` or else the file that `hf auth login` writes.
    pub fn from_env() -> Result<Self> {
        let path = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let cache = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(cache?.join("huggingface")));
        let file = path("HF_TOKEN_PATH").or_else(|| Some(home?.join("token")));
        let token = variable("HF_TOKEN")?.or_else(|| fs::read_to_string(file?).ok());
        Ok(Self { endpoint: variable("HF_ENDPOINT")?, token: None }.token(token.unwrap_or_default()))
    }

    /// A mirror, such as `https://hub.example.com`.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: Some(url.into()), ..self }
    }

    /// An access token, for private and gated repositories.
    pub fn token(self, token: impl Into<String>) -> Self {
        let token = token.into().trim_start_matches('\u{feff}').trim().to_owned();
        Self { token: Some(token).filter(|token| !token.is_empty()), ..self }
    }
}

impl fmt::Debug for HubConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HubConfig").finish_non_exhaustive()
    }
}
