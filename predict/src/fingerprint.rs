//! What a listing says of a version's files, by which changes to them are noticed.

use std::collections::BTreeMap;

use tensorweir_runtime_core::Context;

/// The size and ETag of each of a version's files, by URL.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Fingerprint(BTreeMap<String, (u64, Option<String>)>);

impl Fingerprint {
    /// Empty where the files cannot be listed. Loading then says what is wrong, if anything is.
    pub(crate) fn take(context: &Context, url: &str) -> Self {
        let files = context.filesystem().and_then(|fs| fs.list_recursive(url)).unwrap_or_default();
        let files = files.into_iter().filter(|file| !file.metadata.is_dir);
        Self(files.map(|file| (file.url, (file.metadata.size, file.metadata.etag))).collect())
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Only the files in the `assets/` beside the graph. A folder above the model may have that name too.
    pub(crate) fn assets(&self) -> Self {
        let folders = self
            .urls()
            .filter_map(|url| url.strip_suffix("txt").unwrap_or(url).strip_suffix("saved_model.pb"));
        let Some(folder) = folders.min_by_key(|folder| folder.len()) else { return Self::default() };
        let (prefix, mut assets) = (format!("{folder}assets/"), self.0.clone());
        assets.retain(|url, _| url.starts_with(&prefix));
        Self(assets)
    }

    /// Whether a file that both have is larger here.
    pub(crate) fn has_grown_from(&self, before: &Self) -> bool {
        before.0.iter().any(|(url, (old, _))| self.0.get(url).is_some_and(|(new, _)| new > old))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_models_own_assets_count() {
        let assets = |graph, words| {
            let sizes = [("saved_model.pb", graph), ("assets/words", words)];
            Fingerprint(sizes.map(|(name, size)| (format!("s3://b/assets/1/{name}"), (size, None))).into())
                .assets()
        };
        assert!(assets(5, 6).has_grown_from(&assets(5, 2)));
        assert!(!assets(5, 1).has_grown_from(&assets(5, 2)));
        assert!(!assets(9, 2).has_grown_from(&assets(5, 2)));
    }
}
