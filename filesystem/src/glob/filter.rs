//! Globs that choose among the files below a folder.

use super::{Glob, compile};
use crate::Result;

/// Some globs, as `--include` and `--exclude` take them.
#[doc(hidden)]
pub struct PathFilter(Vec<Glob>);

impl PathFilter {
    /// As in `.gitignore`, a glob with no `/` before its end matches at any depth, and one that matches a folder
    /// matches all that is in it.
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut globs = Vec::new();
        for typed in patterns {
            let pattern = typed.trim_end_matches('/');
            let depth = if pattern.contains('/') { "" } else { "**/" };
            let pattern = pattern.trim_start_matches("./").trim_start_matches('/');
            globs.extend(compile(&format!("{depth}{pattern}/**/*"))?);
            if !typed.ends_with('/') {
                globs.extend(compile(&format!("{depth}{pattern}"))?);
            }
        }
        Ok(Self(globs))
    }

    /// Whether any of them matches the file at `path` below the folder.
    pub fn matches(&self, path: &str) -> bool {
        self.0.iter().any(|glob| glob.as_pattern().matches(path))
    }
}

impl std::fmt::Debug for PathFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PathFilter").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_at_any_depth_and_a_path_from_the_top() {
        let paths = ["a.tmp", "logs", "logs/a", "run/a.tmp", "run/logs/b"];
        for (pattern, expected) in [
            ("*.tmp", &["a.tmp", "run/a.tmp"][..]),
            ("logs", &["logs", "logs/a", "run/logs/b"]),
            ("logs/", &["logs/a", "run/logs/b"]),
            ("/logs", &["logs", "logs/a"]),
            ("run/*.tmp", &["run/a.tmp"]),
        ] {
            let filter = PathFilter::new(&[pattern.to_owned()]).unwrap();
            assert_eq!(
                Vec::from_iter(paths.into_iter().filter(|path| filter.matches(path))),
                expected,
                "{pattern}"
            );
        }
    }
}
