//! Chooses whose credentials to use, in botocore's order, so that we read as the user's other tools do.
//!
//! The AWS SDK for Rust has another order, and moves on from a source that fails. Here the first source that is
//! configured is the only one asked.

use std::path::PathBuf;

use aws_credential_types::Credentials as Keys;
use aws_runtime::env_config::section::Profile as Section;

use crate::backend::s3::profile::{self, Hosts, Profiles, invalid};
use crate::environment::variable;
use crate::{Error, ErrorKind, Result};

/// How many roles may be assumed one after another. This also ends a loop of profiles.
const MAX_ROLES: usize = 16;

/// Where credentials come from.
#[derive(Clone, PartialEq)]
pub(in crate::backend::s3) enum Identity {
    Variables(Keys),
    File(Keys),
    /// A role that `source` assumes.
    Role {
        role: Role,
        source: Box<Identity>,
    },
    WebToken {
        role: Role,
        token_file: PathBuf,
    },
    Sso(Sso),
    /// The session that `aws login` began for a profile.
    Login {
        session: String,
        profile: String,
    },
    /// A command that prints credentials.
    Process(String),
    Container,
    /// The instance's role, with the address of the metadata service if it is not the usual one.
    Instance(Option<String>),
}

#[derive(Clone, PartialEq)]
pub(in crate::backend::s3) struct Role {
    pub(super) arn: String,
    pub(super) session_name: Option<String>,
    pub(super) external_id: Option<String>,
    pub(super) duration_seconds: Option<i32>,
    pub(super) mfa_serial: Option<String>,
    pub(super) sts_endpoint: Option<String>,
    pub(super) hosts: Hosts,
}

#[derive(Clone, PartialEq)]
pub(in crate::backend::s3) struct Sso {
    pub(super) account: String,
    pub(super) role: String,
    pub(super) start_url: String,
    pub(super) region: String,
    pub(super) session: Option<String>,
    pub(super) profile: String,
}

impl Identity {
    pub(in crate::backend::s3) fn from_env(profiles: &Profiles) -> Result<Self> {
        if !profiles.is_explicit
            && let Some(keys) = keys_in_variables()?
        {
            return Ok(Self::Variables(keys));
        }
        if profiles.is_broken {
            return Err(profile::unparsable());
        }
        let profile = Profile { profiles, name: &profiles.selected, is_selected: !profiles.is_explicit };
        if profile.assumes_role() {
            return profile.assumed_role(1);
        }
        if let Some(identity) = profile.own_identity()? {
            return Ok(identity);
        }
        if let Some(keys) = keys_in_boto_files()? {
            return Ok(keys);
        }
        if is_in_container()? { Ok(Self::Container) } else { instance(profiles) }
    }

    pub(super) fn rests_on_a_file(&self) -> bool {
        match self {
            Self::Role { source, .. } => source.rests_on_a_file(),
            _ => matches!(self, Self::File(_)),
        }
    }
}

struct Profile<'a> {
    profiles: &'a Profiles,
    name: &'a str,
    /// Variables stand in for the settings of the profile in use, but not for those of a `source_profile`.
    is_selected: bool,
}

impl Profile<'_> {
    fn get(&self, key: &str) -> Option<String> {
        self.profiles.merged.get_profile(self.name)?.get(key).map(str::to_owned)
    }

    fn invalid(&self, why: &str) -> Error {
        invalid(self.name, why)
    }

    fn assumes_role(&self) -> bool {
        self.get("role_arn").is_some() && self.get("web_identity_token_file").is_none()
    }

    /// `depth` counts this role and those that it is the source of.
    fn assumed_role(&self, depth: usize) -> Result<Identity> {
        if depth > MAX_ROLES {
            return Err(
                self.invalid(&format!("source_profile leads in a loop, or through over {MAX_ROLES} roles"))
            );
        }
        let source = match (self.get("source_profile"), self.get("credential_source")) {
            (Some(name), None) => Profile { name: &name, is_selected: false, ..*self }.as_source(depth)?,
            (None, Some(name)) => self.credential_source(&name)?,
            _ => return Err(self.invalid("role_arn needs one of source_profile and credential_source")),
        };
        let role = Role {
            arn: self.get("role_arn").unwrap_or_default(),
            session_name: self.get("role_session_name"),
            external_id: self.get("external_id"),
            duration_seconds: self.get("duration_seconds").and_then(|text| text.parse().ok()),
            mfa_serial: self.get("mfa_serial"),
            sts_endpoint: self.profiles.endpoint("sts")?,
            hosts: self.profiles.hosts()?,
        };
        Ok(Identity::Role { role, source: Box::new(source) })
    }

    fn as_source(&self, depth: usize) -> Result<Identity> {
        // A source's keys win over its role, which lets a profile be its own source.
        let has_keys = self.get("aws_access_key_id").or(self.get("aws_secret_access_key")).is_some();
        if self.assumes_role() && !has_keys {
            return self.assumed_role(depth + 1);
        }
        self.own_identity()?
            .ok_or_else(|| self.invalid("it is a source_profile, but is missing or has no credentials"))
    }

    fn credential_source(&self, name: &str) -> Result<Identity> {
        match name.to_lowercase().as_str() {
            "ec2instancemetadata" => instance(self.profiles),
            "ecscontainer" if is_in_container()? => Ok(Identity::Container),
            "environment" if let Some(keys) = keys_in_variables()? => Ok(Identity::Variables(keys)),
            _ => Err(self.invalid("its credential_source is unknown or has no credentials")),
        }
    }

    /// What the profile gives without another identity.
    fn own_identity(&self) -> Result<Option<Identity>> {
        if let Some(identity) = self.web_identity()? {
            return Ok(Some(identity));
        }
        if let Some(identity) = self.sso()? {
            return Ok(Some(identity));
        }
        let place = format!("the AWS profile {:?}", self.name);
        if let Some(keys) = keys_in_section(self.profiles.credentials.get_profile(self.name), &place)? {
            return Ok(Some(keys));
        }
        if let Some(session) = self.get("login_session") {
            return Ok(Some(Identity::Login { session, profile: self.name.to_owned() }));
        }
        if let Some(command) = self.get("credential_process") {
            return Ok(Some(Identity::Process(command)));
        }
        keys_in_section(self.profiles.merged.get_profile(self.name), &place)
    }

    fn web_identity(&self) -> Result<Option<Identity>> {
        let setting =
            |name, key| if self.is_selected { self.profiles.setting(name, key) } else { Ok(self.get(key)) };
        let Some(token_file) = setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file")? else {
            return Ok(None);
        };
        let role = Role {
            arn: setting("AWS_ROLE_ARN", "role_arn")?
                .ok_or_else(|| self.invalid("a web identity token needs AWS_ROLE_ARN or role_arn"))?,
            session_name: setting("AWS_ROLE_SESSION_NAME", "role_session_name")?,
            external_id: None,
            duration_seconds: None,
            mfa_serial: None,
            hosts: self.profiles.hosts()?,
            sts_endpoint: self.profiles.endpoint("sts")?,
        };
        Ok(Some(Identity::WebToken { role, token_file: token_file.into() }))
    }

    fn sso(&self) -> Result<Option<Identity>> {
        if self.get("sso_account_id").or(self.get("sso_role_name")).is_none() {
            return Ok(None);
        }
        let session = self.get("sso_session");
        let required = |key| {
            let shared = session.as_ref().and_then(|name| self.profiles.merged.sso_session(name)?.get(key));
            shared
                .map(str::to_owned)
                .or(self.get(key))
                .ok_or_else(|| self.invalid(&format!("it lacks {key}")))
        };
        Ok(Some(Identity::Sso(Sso {
            account: required("sso_account_id")?,
            role: required("sso_role_name")?,
            start_url: required("sso_start_url")?,
            region: required("sso_region")?,
            session,
            profile: self.name.to_owned(),
        })))
    }
}

fn keys_in_variables() -> Result<Option<Keys>> {
    let token = variable("AWS_SECURITY_TOKEN")?.or(variable("AWS_SESSION_TOKEN")?);
    keys(variable("AWS_ACCESS_KEY_ID")?, variable("AWS_SECRET_ACCESS_KEY")?, token, "AWS_ACCESS_KEY_ID")
}

fn keys_in_section(section: Option<&Section>, place: &str) -> Result<Option<Identity>> {
    let get = |key| section?.get(key).map(str::to_owned);
    let token = get("aws_security_token").or(get("aws_session_token"));
    Ok(keys(get("aws_access_key_id"), get("aws_secret_access_key"), token, place)?.map(Identity::File))
}

/// The files of the first EC2 tools and of boto 2, which botocore still prefers to a machine's role.
fn keys_in_boto_files() -> Result<Option<Identity>> {
    let section = |path: &str, heading: &str| {
        let text = format!("{heading}\n{}", profile::read(path.as_ref()));
        let unparsable =
            || Error::new(ErrorKind::Invalid, format!("the AWS keys in {path:?} cannot be parsed"));
        Ok::<_, Error>(profile::parse("", &text).ok_or_else(unparsable)?.get_profile("Credentials").cloned())
    };
    if let Some(path) = variable("AWS_CREDENTIAL_FILE")? {
        // This one has no sections.
        let section = section(&path, "[Credentials]")?;
        let get = |key| section.as_ref()?.get(key).map(str::to_owned);
        if let Some(keys) = keys(get("awsaccesskeyid"), get("awssecretkey"), None, &path)? {
            return Ok(Some(Identity::File(keys)));
        }
    }
    let named = variable("BOTO_CONFIG")?;
    for path in named.as_deref().map_or(vec!["/etc/boto.cfg", "~/.boto"], |path| vec![path]) {
        if let Some(keys) = keys_in_section(section(path, "")?.as_ref(), path)? {
            return Ok(Some(keys));
        }
    }
    Ok(None)
}

/// An access key chooses the identity, so one without its secret is an error.
fn keys(
    id: Option<String>,
    secret: Option<String>,
    token: Option<String>,
    place: &str,
) -> Result<Option<Keys>> {
    let Some(id) = id else { return Ok(None) };
    let secret = secret.ok_or_else(|| {
        Error::new(ErrorKind::Invalid, format!("{place} gives an access key, but its secret key is missing"))
    })?;
    let token = token.filter(|token| !token.is_empty());
    Ok(Some(Keys::new(id, secret, token, None, "static")))
}

fn is_in_container() -> Result<bool> {
    let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")?;
    Ok(relative.or(variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")?).is_some())
}

fn instance(profiles: &Profiles) -> Result<Identity> {
    profiles
        .setting("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint")
        .map(Identity::Instance)
}
