//! The files in `~/.aws`, and the profile in them that botocore would use.

use std::env;
use std::path::{Path, PathBuf};

use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_runtime::env_config::property::PropertiesKey;
use aws_runtime::env_config::section::EnvConfigSections;
use futures::FutureExt;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::environment::variable;
use crate::{Error, ErrorKind, Result};

/// The profiles of the config file and the credentials file.
#[derive(Default)]
pub(super) struct Profiles {
    /// The name of the one in use.
    pub(super) selected: String,
    /// It was named in the settings, and so ranks above the keys and tokens in variables.
    pub(super) is_explicit: bool,
    /// Both files. Where they differ, the credentials file wins.
    pub(super) merged: EnvConfigSections,
    /// The credentials file alone, whose keys rank above those of the config file.
    pub(super) credentials: EnvConfigSections,
    /// The names of the `[services NAME]` sections, which the SDK does not list.
    services: Vec<String>,
    /// A file cannot be parsed, and all of the above but the name are empty.
    pub(super) is_broken: bool,
}

/// Which of AWS's own host names are used.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Hosts {
    pub(super) is_fips: bool,
    pub(super) is_dual_stack: bool,
}

impl Profiles {
    /// A profile that is asked for must exist. Falling back would read with someone else's rights.
    pub(super) fn load(explicit: Option<&str>) -> Result<Self> {
        let named = match (explicit, variable("AWS_DEFAULT_PROFILE")?) {
            (Some(name), _) => Some(("the source's profile", name.to_owned())),
            (None, Some(name)) => Some(("AWS_DEFAULT_PROFILE", name)),
            (None, None) => variable("AWS_PROFILE")?.map(|name| ("AWS_PROFILE", name)),
        };
        let is_explicit = explicit.is_some();
        let selected = named.as_ref().map_or("default", |(_, name)| name).to_owned();
        let path =
            |variable, default: &str| env::var_os(variable).map_or_else(|| default.into(), PathBuf::from);
        let config_path = path("AWS_CONFIG_FILE", "~/.aws/config");
        let credentials_path = path("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
        let (config, credentials) = (read(&config_path), read(&credentials_path));
        let (Some(merged), Some(credentials)) = (parse(&config, &credentials), parse("", &credentials))
        else {
            return Ok(Self { selected, is_explicit, is_broken: true, ..Self::default() });
        };
        if let Some((variable, name)) = named.filter(|(_, name)| merged.get_profile(name).is_none()) {
            let message = format!(
                "the AWS profile {name:?} ({variable}) is in neither {config_path:?} nor {credentials_path:?}"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let services = config.lines().filter_map(|line| line.strip_prefix("[services")?.split_once(']'));
        let services = services.map(|(name, _)| name.trim().to_owned()).collect();
        Ok(Self { selected, is_explicit, merged, credentials, services, is_broken: false })
    }

    /// The variable or, if that is unset, the setting of the profile in use.
    pub(super) fn setting(&self, variable_name: &str, key: &str) -> Result<Option<String>> {
        Ok(variable(variable_name)?.or_else(|| self.get(key).map(str::to_owned)))
    }

    /// The endpoint of `service`, such as `s3` or `sts`. Variables win over the profile, and within each, the
    /// service's own endpoint wins over that of all services.
    pub(super) fn endpoint(&self, service: &str) -> Result<Option<String>> {
        if self.is_on("ignore_configured_endpoint_urls")? {
            return Ok(None);
        }
        let own = variable(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()))?;
        if let Some(url) = own.or(variable("AWS_ENDPOINT_URL")?) {
            return Ok(Some(url));
        }
        Ok(self.services_endpoint(service)?.or(self.get("endpoint_url")).map(str::to_owned))
    }

    pub(super) fn hosts(&self) -> Result<Hosts> {
        let for_s3 =
            self.s3_setting("use_dualstack_endpoint").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let is_dual_stack = for_s3 || self.is_on("use_dualstack_endpoint")?;
        Ok(Hosts { is_fips: self.is_on("use_fips_endpoint")?, is_dual_stack })
    }

    /// One of the settings that are indented below `s3 =`.
    pub(super) fn s3_setting(&self, key: &str) -> Option<&str> {
        let mut settings = self.get("s3")?.lines().filter_map(|line| line.split_once('='));
        settings.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
    }

    /// A switch, whose variable is named after it.
    fn is_on(&self, key: &str) -> Result<bool> {
        let value = self.setting(&format!("AWS_{}", key.to_uppercase()), key)?;
        Ok(value.is_some_and(|value| value.trim().eq_ignore_ascii_case("true")))
    }

    fn services_endpoint(&self, service: &str) -> Result<Option<&str>> {
        let Some(section) = self.get("services") else { return Ok(None) };
        if !self.services.iter().any(|name| name == section) {
            return Err(invalid(&self.selected, &format!("there is no section [services {section}]")));
        }
        let key = PropertiesKey::builder().section_key("services").section_name(section);
        let key = key.property_name(service).sub_property_name("endpoint_url").build().ok();
        let url = key.and_then(|key| self.merged.other_sections().get(&key));
        Ok(url.map(String::as_str).filter(|url| !url.is_empty()))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.merged.get_profile(&self.selected)?.get(key).filter(|value| !value.is_empty())
    }
}

pub(super) fn invalid(profile: &str, why: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("the AWS profile {profile:?} is not valid: {why}"))
}

pub(super) fn unparsable() -> Error {
    let why = "the config or credentials file cannot be parsed; it must be an INI file in UTF-8";
    Error::new(ErrorKind::Invalid, format!("the AWS profile is not valid: {why}"))
}

/// Read here, because the SDK refuses a byte-order mark, does not end lines at CR, and takes a file that is not
/// UTF-8 for an empty one. As in botocore, a file that cannot be read is empty.
pub(super) fn read(path: &Path) -> String {
    let bytes = std::fs::read(expand_home(path)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace('\r', "\n")
}

/// `None` if a text cannot be parsed. The SDK's errors and logs can quote it, so neither is passed on.
pub(super) fn parse(config: &str, credentials: &str) -> Option<EnvConfigSections> {
    let files = EnvConfigFiles::builder()
        .with_contents(EnvConfigFileKind::Config, config)
        .with_contents(EnvConfigFileKind::Credentials, credentials)
        .build();
    let (fs, env) = Default::default();
    // With the files at hand, the SDK has nothing to wait for.
    let load = aws_config::profile::load(&fs, &env, &files, None);
    load.with_subscriber(NoSubscriber::default()).now_or_never()?.ok()
}

pub(super) fn expand_home(path: &Path) -> PathBuf {
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    expanded.unwrap_or_else(|| path.to_owned())
}
