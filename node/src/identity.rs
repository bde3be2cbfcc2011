//! What two processes must have in common to share a cache: its settings, and the rights that it reads with.
//!
//! What a `credential_process` reads by itself is not seen, so two processes that differ only in that share a node.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The variables that choose endpoints and credentials start with one of these. Whole families count, since
/// one variable too many costs only a second node, and one too few lends a job another's rights.
const PREFIXES: [&str; 20] = [
    "ALL_PROXY",
    "AWS_",
    "AZURE_",
    "BOTO_",
    "CLOUDSDK_",
    "GCE_",
    "GCS_",
    "GOOGLE_",
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_TOKEN",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "IDENTITY_",
    "MSI_",
    "NO_GCE_CHECK",
    "NO_PROXY",
    "SSL_CERT_",
    "STORAGE_EMULATOR_HOST",
    "WEIR_SHARED_CACHE_PASSWORD",
];

/// Variables that end in one of these name a file or a folder, perhaps relative to the working directory.
const PATH_SUFFIXES: [&str; 7] = ["_BUNDLE", "_CONFIG", "_CREDENTIALS", "_DIR", "_FILE", "_HOME", "_PATH"];

/// The files that say who the user is: the variable that moves each, what is added to that variable's value,
/// and the usual place in the home folder. Files of tokens are left out, since they change while a job runs.
const CREDENTIAL_FILES: [(&str, Option<&str>, &str); 9] = [
    ("AWS_CONFIG_FILE", None, ".aws/config"),
    ("AWS_SHARED_CREDENTIALS_FILE", None, ".aws/credentials"),
    ("AWS_CREDENTIAL_FILE", None, ".boto"),
    ("BOTO_CONFIG", None, ".boto"),
    ("AZURE_CONFIG_DIR", Some("azureProfile.json"), ".azure/azureProfile.json"),
    ("CLOUDSDK_CONFIG", Some("application_default_credentials.json"), GCLOUD_FILE),
    ("GOOGLE_APPLICATION_CREDENTIALS", None, GCLOUD_FILE),
    ("HF_HOME", Some("token"), HUB_FILE),
    ("HF_TOKEN_PATH", None, HUB_FILE),
];
const HUB_FILE: &str = ".cache/huggingface/token";
const GCLOUD_FILE: &str = ".config/gcloud/application_default_credentials.json";
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A digest of a cache's settings and of all that selects its endpoints and credentials. It names the socket.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity(String);

impl Identity {
    /// The identity of a cache that this process would build with `settings`, in any unambiguous spelling.
    pub fn from_env(settings: &str) -> Self {
        Self::new(settings, env::vars_os(), &env::home_dir().unwrap_or_default())
    }

    fn new(settings: &str, environment: impl Iterator<Item = (OsString, OsString)>, home: &Path) -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in environment.filter(|(_, value)| !value.is_empty()) {
            let name = name.to_string_lossy().into_owned();
            // The proxy variables are also spelt in lower case.
            if !PREFIXES.iter().any(|prefix| name.to_ascii_uppercase().starts_with(prefix)) {
                continue;
            }
            let mut value = PathBuf::from(value);
            if PATH_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
                // Links stay as they are, since Kubernetes renews a token by moving one.
                let path = value.strip_prefix("~").map_or_else(|_| value.clone(), |rest| home.join(rest));
                value = std::path::absolute(&path).unwrap_or(path);
            }
            variables.insert(name, value);
        }

        // Groups decide which local files may be read.
        let groups = format!("{:?} {:?}", rustix::process::getegid(), rustix::process::getgroups().ok());
        let mut parts: Vec<Vec<u8>> = [env!("CARGO_PKG_VERSION"), settings, &groups].map(Vec::from).into();
        parts.push(home.as_os_str().as_encoded_bytes().to_vec());
        for (variable, name, usual) in CREDENTIAL_FILES {
            let mut path = variables.get(variable).cloned().unwrap_or_else(|| home.join(usual));
            path.extend(name.filter(|_| variables.contains_key(variable)));
            parts.push(contents(&path).unwrap_or_default());
        }
        for (name, value) in variables {
            parts.extend([name.into_bytes(), value.into_os_string().into_vec()]);
        }
        Self(digest(parts))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn contents(path: &Path) -> Option<Vec<u8>> {
    // Reading a pipe would take its contents from the code that needs them.
    if !path.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// 128 bits of a SHA-256 of `parts`, in hex. It lets settings be compared without showing their secrets.
pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        // The length keeps `["ab", "c"]` apart from `["a", "bc"]`.
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..16])
}

/// One spelling of `path`, which is the same before and after its last folders are made.
pub fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolve = |existing: &Path| {
        let mut real = existing.canonicalize().ok()?;
        real.extend(path.strip_prefix(existing).ok()?);
        Some(real)
    };
    path.ancestors().find_map(resolve).unwrap_or(path.clone())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::fs;

    use super::*;

    fn identity(home: &Path, variables: &[(&str, &str)]) -> String {
        Identity::new("", variables.iter().map(|(name, value)| (name.into(), value.into())), home).0
    }

    #[test]
    fn whatever_selects_credentials_or_endpoints_counts_and_nothing_else() {
        let home = tempfile::tempdir().unwrap();
        let plain = identity(home.path(), &[]);
        assert_eq!(identity(home.path(), &[("RANK", "3"), ("PWD", "/a"), ("AWS_PROFILE", "")]), plain);

        let mut seen = HashSet::from([plain]);
        for name in [
            "AWS_SECRET_ACCESS_KEY",
            "AWS_ENDPOINT_URL_S3",
            "AZURE_STORAGE_SAS_TOKEN",
            "GOOGLE_APPLICATION_CREDENTIALS",
            "STORAGE_EMULATOR_HOST",
            "HF_TOKEN",
            "https_proxy",
            "WEIR_SHARED_CACHE_PASSWORD",
        ] {
            for value in ["a", "b"] {
                assert!(seen.insert(identity(home.path(), &[(name, value)])), "{name}");
            }
        }
    }

    #[test]
    fn new_keys_in_a_file_count_and_a_renewed_token_does_not() {
        let home = tempfile::tempdir().unwrap();
        let variables = [("AWS_CONFIG_FILE", "~/moved"), ("AWS_WEB_IDENTITY_TOKEN_FILE", "~/token")];
        for (file, counts) in
            [(".aws/credentials", true), ("moved", true), (GCLOUD_FILE, true), ("token", false)]
        {
            let (before, path) = (identity(home.path(), &variables), home.path().join(file));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "secret").unwrap();
            assert_eq!(identity(home.path(), &variables) != before, counts, "{file}");
        }
    }

    #[test]
    fn a_folder_has_one_name_before_and_after_it_is_made() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(folder.path(), folder.path().join("link")).unwrap();
        let before = real_path(&folder.path().join("link/./a/b/"));
        fs::create_dir_all(folder.path().join("a/b")).unwrap();
        assert_eq!(real_path(&folder.path().join("a/b")).as_os_str(), before.as_os_str());
    }
}
