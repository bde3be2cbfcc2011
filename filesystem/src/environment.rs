//! Environment variables: our own, and those of TensorFlow's GCS cache.

use std::env::{self, VarError};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// An environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(VarError::NotUnicode(_)) => Err(Error::new(ErrorKind::Invalid, format!("{name} is not UTF-8"))),
        value => Ok(value.ok().filter(|value| !value.is_empty())),
    }
}

pub(crate) fn setting<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    variable(name)?.map(|text| parse(&text).map_err(|error| error.context(name))).transpose()
}

#[cfg(feature = "shared")]
pub(crate) fn shared_cache() -> Result<Option<crate::SharedCache>> {
    let Some(mut servers) = variable("WEIR_SHARED_CACHE")?.map(crate::SharedCache::new) else {
        return Ok(None);
    };
    if let Some(password) = variable("WEIR_SHARED_CACHE_PASSWORD")? {
        // A secret often comes from a file, with that file's byte-order mark and line end.
        servers = servers.password(password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
    }
    if let Some(file) = env::var_os("WEIR_SHARED_CACHE_CA").filter(|file| !file.is_empty()) {
        servers = servers.ca(file);
    }
    if let (Some(certificate), Some(key)) =
        (variable("WEIR_SHARED_CACHE_CERT")?, variable("WEIR_SHARED_CACHE_KEY")?)
    {
        servers = servers.client_certificate(certificate, key);
    }
    Ok(Some(servers))
}

/// What TensorFlow's variables ask for.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct TensorFlow {
    pub(crate) cache_memory: Option<u64>,
    pub(crate) block_size: Option<u64>,
    pub(crate) stat_ttl: Option<Duration>,
    pub(crate) stat_entries: Option<u64>,
}

impl TensorFlow {
    pub(crate) fn from_env(default_ttl: Duration) -> Result<Self> {
        let whole = |text: &str| {
            let invalid = |_| Error::new(ErrorKind::Invalid, format!("{text:?} is not a whole number"));
            text.trim().parse().map_err(invalid)
        };
        Self::read(default_ttl, |name| setting(name, whole))
    }

    fn read(default_ttl: Duration, number: impl Fn(&str) -> Result<Option<u64>>) -> Result<Self> {
        let mebibytes = |name| Ok::<_, Error>(number(name)?.map(|count| count.saturating_mul(1 << 20)));
        let (block, memory) =
            (mebibytes("GCS_READ_CACHE_BLOCK_SIZE_MB")?, mebibytes("GCS_READ_CACHE_MAX_SIZE_MB")?);
        let age = number("GCS_STAT_CACHE_MAX_AGE")?.map(Duration::from_secs);
        // Blocks are as fresh as their signature, so a limit on their age is one on its age. Zero is no limit.
        let staleness =
            number("GCS_READ_CACHE_MAX_STALENESS")?.filter(|&limit| limit > 0).map(Duration::from_secs);
        Ok(Self {
            // Either zero turns TensorFlow's cache off.
            cache_memory: if block == Some(0) { Some(0) } else { memory },
            block_size: block.filter(|&size| size > 0),
            stat_ttl: staleness.map(|limit| limit.min(age.unwrap_or(default_ttl))).or(age),
            stat_entries: number("GCS_STAT_CACHE_MAX_ENTRIES")?
                .map(|count| if count == 0 { u64::MAX } else { count }),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, u64)]) -> TensorFlow {
        let number =
            |name: &str| Ok(variables.iter().find(|(end, _)| name.ends_with(end)).map(|found| found.1));
        TensorFlow::read(Duration::from_secs(5), number).unwrap()
    }

    #[test]
    fn sizes_are_in_mebibytes_and_zero_turns_the_cache_off() {
        assert_eq!(read(&[]), TensorFlow::default());
        let set = read(&[("BLOCK_SIZE_MB", 16), ("MAX_SIZE_MB", 256), ("MAX_ENTRIES", 9)]);
        assert_eq!(
            (set.block_size, set.cache_memory, set.stat_entries),
            (Some(16 << 20), Some(256 << 20), Some(9))
        );
        let off = read(&[("BLOCK_SIZE_MB", 0), ("MAX_SIZE_MB", 256)]);
        assert_eq!((off.block_size, off.cache_memory), (None, Some(0)));
    }

    #[test]
    fn staleness_only_shortens_the_stat_ttl() {
        for (variables, seconds) in [
            (&[("MAX_AGE", 60), ("STALENESS", 0)][..], 60),
            (&[("MAX_AGE", 60), ("STALENESS", 9)], 9),
            (&[("MAX_AGE", 0), ("STALENESS", 9)], 0),
            (&[("STALENESS", 9)], 5),
            (&[("STALENESS", 2)], 2),
        ] {
            assert_eq!(read(variables).stat_ttl, Some(Duration::from_secs(seconds)), "{variables:?}");
        }
    }
}
