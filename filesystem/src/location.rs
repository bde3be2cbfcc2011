//! URLs and paths, split into a bucket and a key. Nothing is percent-decoded.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::schemes::AZURE;
use crate::{Error, ErrorKind, Result, os_path};

pub(crate) const LOCAL: &str = "file";

/// A parsed URL. Local files have an empty bucket, and keys that start at the root.
#[derive(Debug)]
pub(crate) struct Location<'a> {
    /// In lower case.
    pub(crate) scheme: Cow<'a, str>,
    pub(crate) bucket: &'a str,
    pub(crate) key: Cow<'a, str>,
    /// How much of `key` was not typed: the working directory of a relative path.
    pub(crate) implied: usize,
    /// What stands before the typed part of the key.
    base: Cow<'a, str>,
}

impl<'a> Location<'a> {
    /// Every open does this, so the usual spelling of a URL allocates nothing.
    pub(crate) fn parse(url: &'a str) -> Result<Self> {
        let Some((scheme, rest)) = split_scheme(url) else { return Self::path(url) };
        let has_capitals = scheme.bytes().any(|byte| byte.is_ascii_uppercase());
        let scheme: Cow<'_, str> =
            if has_capitals { scheme.to_ascii_lowercase().into() } else { scheme.into() };
        let ends: &[char] = if is_http(&scheme) { &['/', '?', '#'] } else { &['/'] };
        let (bucket, key) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        let (base, key) = match key.strip_prefix('/') {
            Some(key) => (url[..url.len() - key.len()].into(), key),
            None => (format!("{}/", &url[..url.len() - key.len()]).into(), key),
        };
        let bucket = match (&*scheme, bucket) {
            (LOCAL, "" | "localhost") => "",
            (LOCAL, _) => return Err(invalid("a file URL needs an absolute path, as in file:///data")),
            (_, "") => return Err(invalid("the URL names no bucket")),
            _ if has_password(&scheme, split_query(&scheme, rest).0) => {
                return Err(invalid("credentials do not belong in a URL"));
            }
            _ => bucket,
        };
        Ok(Self { scheme, bucket, key: key.into(), implied: 0, base })
    }

    fn path(path: &'a str) -> Result<Self> {
        let (base, directory, typed) = match path.strip_prefix('/') {
            Some(typed) => ("/", String::new(), typed),
            None if path.is_empty() => return Err(invalid("the path is empty")),
            None => {
                refuse_mistyped_url(path)?;
                let current = os_path::encode(std::env::current_dir()?.as_os_str());
                ("", as_directory(current.trim_start_matches('/')), path)
            }
        };
        let (implied, key) = (directory.len(), directory + typed);
        Ok(Self { scheme: LOCAL.into(), bucket: "", key: key.into(), implied, base: base.into() })
    }

    /// The [`root`] of its bucket.
    pub(crate) fn root(&self) -> Cow<'_, str> {
        let typed = self.base.strip_prefix(&*self.scheme).and_then(|rest| rest.strip_prefix("://"));
        if typed.and_then(|rest| rest.strip_suffix('/')) == Some(self.bucket) {
            return Cow::Borrowed(&self.base);
        }
        root(&self.scheme, self.bucket).into()
    }

    /// The URL of a key at or below this one, written as this one was.
    pub(crate) fn url_of(&self, key: &str) -> String {
        let typed = key.get(self.implied..).unwrap_or(key);
        // A glob in the working directory may find a name such as `s3:`, which must stay usable.
        let is_ambiguous = self.base.is_empty() && mistyped_scheme(typed).is_some();
        [if is_ambiguous { "./" } else { &*self.base }, typed].concat()
    }
}

/// A path for a setting that takes no URL, where `s3://data` would make a folder called `s3:`.
#[doc(hidden)]
pub fn parse_local_path(path: PathBuf) -> Result<PathBuf> {
    match mistyped_scheme(&path.to_string_lossy()) {
        Some(_) => Err(invalid("expected a local path, not a URL")),
        None => Ok(path),
    }
}

/// Taken as a path, `s3:/data/x` would leave on this machine a file that the user believes to be uploaded.
fn refuse_mistyped_url(path: &str) -> Result<()> {
    let Some(scheme) = mistyped_scheme(path) else { return Ok(()) };
    let start = if scheme == LOCAL { "file:///".to_owned() } else { format!("{scheme}://") };
    Err(invalid(&format!(
        "this looks like a mistyped URL: start a URL with {start} and a local path with ./"
    )))
}

/// The scheme, in lower case, that the start of a relative path was probably meant to be.
fn mistyped_scheme(path: &str) -> Option<String> {
    const STORES: [&str; 13] =
        ["s3", "s3a", "s3n", "gs", "gcs", "az", "abfs", "abfss", "wasb", "wasbs", "hf", "http", "https"];
    // Pasting, and quoting twice, leave these before a URL.
    let text = path.trim_start_matches(|c: char| c.is_whitespace() || "\"'\u{feff}".contains(c));
    let (name, rest) = text.split_at(text.find([':', ';', '/'])?);
    let is_store = STORES.iter().any(|store| name.eq_ignore_ascii_case(store));
    let is_mistyped = if is_store {
        [":", "//", ";/"].iter().any(|slip| rest.starts_with(slip))
    } else {
        // One letter is a drive on Windows.
        name.len() > 1 && is_scheme(name) && (rest == ":" || rest.starts_with(":/"))
    };
    is_mistyped.then(|| name.to_ascii_lowercase())
}

/// What the URLs of a bucket's objects start with, in the one spelling that caches know.
pub(crate) fn root(scheme: &str, bucket: &str) -> String {
    format!("{scheme}://{bucket}/")
}

fn split_scheme(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once(':').filter(|(scheme, _)| is_scheme(scheme))?;
    Some((scheme, rest.strip_prefix("//")?))
}

pub(crate) fn is_scheme(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

pub(crate) fn is_http(scheme: &str) -> bool {
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

/// Only HTTP has query strings. Elsewhere `?` is part of a key.
fn split_query<'a>(scheme: &str, text: &'a str) -> (&'a str, Option<&'a str>) {
    let split = text.split_once('?').filter(|_| is_http(scheme));
    split.map_or((text, None), |(path, query)| (path, Some(query)))
}

/// What stands for an HTTP key in caches and on pages, if its query string may be a secret. Such a name stands
/// for itself, so that a page's commands find the file.
pub(crate) fn conceal_query(key: &str) -> Option<String> {
    const MARK: &str = "sha256:";
    let (path, query) = key.split_once('?')?;
    let is_digest = |text: &str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let concealed = query.strip_prefix(MARK).is_some_and(is_digest);
    (!concealed).then(|| format!("{path}?{MARK}{:x}", Sha256::digest(query)))
}

/// Whether what follows `://` starts with `user:password@`. A secret key may hold slashes.
fn has_password(scheme: &str, rest: &str) -> bool {
    let authority = rest.split('/').next().unwrap_or(rest);
    // In `abfss://container@account.dfs.core.windows.net`, it is no user that stands before the `@`.
    if AZURE[1..].iter().any(|name| scheme.eq_ignore_ascii_case(name)) && !authority.contains(':') {
        return false;
    }
    let is_port = |text: &str| text.ends_with(']') || text.parse::<u16>().is_ok();
    authority.contains('@')
        || (rest.contains('@') && authority.rsplit_once(':').is_some_and(|(_, after)| !is_port(after)))
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// The prefix of the keys inside `key`.
pub(crate) fn as_directory(key: &str) -> String {
    if key.is_empty() || key.ends_with('/') { key.to_owned() } else { format!("{key}/") }
}

/// One spelling for `a/./b` and `a//b`. `..` stays, because only the kernel knows where it leads.
pub(crate) fn normalize_path(key: &str) -> Cow<'_, str> {
    let is_name = |segment: &&str| !matches!(*segment, "" | ".");
    if key.split('/').all(|segment| is_name(&segment)) {
        return key.into();
    }
    let path = key.split('/').filter(is_name).collect::<Vec<_>>().join("/");
    if key.ends_with('/') { as_directory(&path) } else { path }.into()
}

/// A URL fit for a message or a log: on one line, and without a password or the values of a query string.
pub fn display_url(url: &str) -> impl Display + '_ {
    Shown(url)
}

/// See [`display_url`].
pub(crate) struct Shown<'a>(pub(crate) &'a str);

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut text, mut query) = (if self.0.is_empty() { "\"\"" } else { self.0 }, None);
        // A mistyped URL has the same secrets.
        let mistyped = || {
            let rest = text.split_at(text.find([':', ';', '/'])?).1.trim_start_matches([':', ';', '/']);
            Some((mistyped_scheme(text)?, rest))
        };
        let parts = split_scheme(text).map(|(scheme, rest)| (scheme.to_owned(), rest)).or_else(mistyped);
        if let Some((scheme, rest)) = &parts {
            write_line(f, &text[..text.len() - rest.len()])?;
            (text, query) = split_query(scheme, rest);
            if has_password(scheme, text) {
                f.write_str("***@")?;
                text = text.rsplit('@').next().unwrap_or_default();
            }
        }
        write_line(f, text)?;
        for (index, pair) in query.into_iter().flat_map(|query| query.split('&')).enumerate() {
            f.write_char(if index == 0 { '?' } else { '&' })?;
            // A bare token in base64 ends in `=`, and is not a name.
            if let Some((name, _)) = pair.trim_end_matches('=').split_once('=') {
                write_line(f, name)?;
                f.write_char('=')?;
            }
            f.write_str("***")?;
        }
        Ok(())
    }
}

fn write_line(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    for (run, stray) in os_path::pieces(text) {
        run.chars()
            .try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { f.write_char(c) })?;
        if let Some(byte) = stray {
            write!(f, "\\x{byte:02x}")?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_taken_as_typed() {
        for (url, parts) in [
            ("S3://b/a%20b//c?d#e@f", ("s3", "b", "a%20b//c?d#e@f")),
            ("s3://b", ("s3", "b", "")),
            ("file://localhost/a", ("file", "", "a")),
            ("file:///a/b", ("file", "", "a/b")),
            ("/a/x://b", ("file", "", "a/x://b")),
        ] {
            let location = Location::parse(url).unwrap();
            assert_eq!((&*location.scheme, location.bucket, &*location.key), parts);
            assert_eq!(location.root(), root(parts.0, parts.1));
        }
        assert!(["", "s3://", "s3:///a", "file://a/b"].iter().all(|url| Location::parse(url).is_err()));
    }

    #[test]
    fn a_mistyped_url_is_not_a_path() {
        for text in
            ["s3:/b/k", "S3:b", "s3//b", "gs:/", "az:", "s3;//b", " s3://b", "'s3://b'", "file:/a", "own:/b"]
        {
            assert!(Location::parse(text).unwrap_err().to_string().contains("mistyped"), "{text}");
        }
        for text in ["./s3:/b", "/s3:/b", "s3", "s3/b", "data//b", "12:30/a", "notes:old", "a/s3:/b", "C:/a"]
        {
            assert_eq!(Location::parse(text).unwrap().scheme, LOCAL, "{text}");
        }
        let glob = Location::parse("*").unwrap();
        assert_eq!(glob.url_of(&glob.key.replace('*', "s3:/a")), "./s3:/a");
        assert_eq!(Shown("https:/u:p@h/a?sig=x").to_string(), "https:/***@h/a?sig=***");
    }

    #[test]
    fn a_relative_path_stays_relative_in_listings() {
        let location = Location::parse("./data").unwrap();
        assert_eq!(location.url_of(&format!("{}/a", location.key)), "./data/a");
        assert_eq!(
            format!("/{}", normalize_path(&location.key)),
            std::path::absolute("data").unwrap().to_str().unwrap()
        );
    }

    #[test]
    fn messages_hold_neither_passwords_nor_line_breaks() {
        assert_eq!(Shown("s3://id:se/cret@b/a\nb").to_string(), "s3://***@b/a\\nb");
        assert!(Location::parse("s3://id:se/cret@b/a").is_err());
        assert_eq!(Shown("HTTP://u:p@h?a=b@c&dG9r==").to_string(), "HTTP://***@h?a=***&***");
        assert_eq!(Shown("s3://b/a?b=c").to_string(), "s3://b/a?b=c");
    }
}
