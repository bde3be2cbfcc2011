//! The parts of an `hf://` URL, which is spelt as `huggingface_hub` spells it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Error, ErrorKind, Result};

const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_SEGMENT.remove(b'/');
/// Revisions that may be written with their slashes. Each has one more segment.
const SPECIAL_REFS: [&str; 2] = ["refs/convert/", "refs/pr/"];

/// A file or a prefix in a repository.
#[derive(Debug, PartialEq)]
pub(super) struct Place<'a> {
    /// `models`, `datasets` or `spaces`.
    kind: &'a str,
    /// `owner/name`, escaped.
    repository: String,
    pub(super) revision: String,
    /// The end of the key.
    pub(super) path: &'a str,
}

impl<'a> Place<'a> {
    /// A URL's first segment is the kind of repository or, for a model, may be its owner.
    pub(super) fn parse(first: &'a str, key: &'a str) -> Result<Self> {
        let (kind, (owner, rest)) = match first {
            "models" | "datasets" | "spaces" => (first, key.split_once('/').unwrap_or((key, ""))),
            owner => ("models", (owner, key)),
        };
        let (name, rest) = rest.split_at(rest.find(['/', '@']).unwrap_or(rest.len()));
        let (revision, path) = match rest.strip_prefix('@') {
            Some(rest) => {
                let start = SPECIAL_REFS
                    .iter()
                    .find(|start| rest.starts_with(**start))
                    .map_or(0, |start| start.len());
                rest.split_at(rest[start..].find('/').map_or(rest.len(), |end| start + end))
            }
            None => ("main", rest),
        };
        let (revision, path) =
            (percent_decode_str(revision).decode_utf8_lossy(), path.strip_prefix('/').unwrap_or(path));
        // A URL parser would take dots for a step to another repository.
        let is_dots = |segment: &str| matches!(segment, "." | "..");
        if [owner, name, &revision].iter().any(|part| part.is_empty() || is_dots(part))
            || path.split('/').any(is_dots)
        {
            let form = "expected hf://[datasets/]OWNER/NAME[@REVISION]/PATH, with no '.' or '..' segment";
            return Err(Error::new(ErrorKind::Invalid, form));
        }
        let repository =
            [owner, name].map(|part| utf8_percent_encode(part, IN_SEGMENT).to_string()).join("/");
        Ok(Self { kind, repository, revision: revision.into_owned(), path })
    }

    /// What follows the endpoint in the URL that the file is downloaded from.
    pub(super) fn file(&self) -> String {
        let kind = if self.kind == "models" { String::new() } else { format!("/{}", self.kind) };
        let (revision, path) =
            (utf8_percent_encode(&self.revision, IN_SEGMENT), utf8_percent_encode(self.path, IN_PATH));
        format!("{kind}/{}/resolve/{revision}/{path}", self.repository)
    }

    /// The same for a `call` of the API, such as `tree`, about `folder`.
    pub(super) fn api(&self, call: &str, folder: &str) -> String {
        let (revision, folder) =
            (utf8_percent_encode(&self.revision, IN_SEGMENT), utf8_percent_encode(folder, IN_PATH));
        format!("/api/{}/{}/{call}/{revision}/{folder}", self.kind, self.repository)
            .trim_end_matches('/')
            .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_repository_a_revision_and_a_path() {
        for (first, key, file) in [
            ("o", "m/a b.bin", "/o/m/resolve/main/a%20b.bin"),
            ("models", "o/m@v1/a@b", "/o/m/resolve/v1/a%40b"),
            (
                "datasets",
                "o/d@refs/convert/parquet/x/0",
                "/datasets/o/d/resolve/refs%2Fconvert%2Fparquet/x/0",
            ),
            ("spaces", "o/s@topic%2Fx/a", "/spaces/o/s/resolve/topic%2Fx/a"),
        ] {
            assert_eq!(Place::parse(first, key).unwrap().file(), file);
        }
        assert!(
            ["", "o", "o/", "o/d@/a", "o/d/../e/a", "o/d@%2e%2e/a"]
                .iter()
                .all(|key| Place::parse("datasets", key).is_err())
        );
    }
}
