//! Roots that keys cannot leave.

use std::sync::Arc;
use std::time::Duration;

use crate::filesystem::Shared;
use crate::inspect::canonical;
use crate::location::{LOCAL, Location, Shown, as_directory, root};
use crate::origin::Origin;
use crate::sources::Source;
use crate::{Backend, Error, ErrorKind, FileSystem, LocalBackend, Result};

/// The scheme of confined local folders.
const FOLDER: &str = "folder";

impl FileSystem {
    /// A URL for the directory `url`, ending in `/`, to which keys from others can be appended.
    ///
    /// A local folder must exist, and gets a `folder://` URL of this filesystem that no `..`, absolute path or
    /// symlink leads out of. Other URLs are only checked, and no request is made. From then on a dashboard's
    /// commands are kept to the roots that were made in this way.
    #[doc(hidden)]
    pub fn confine(&self, url: &str) -> Result<String> {
        let root = self.root_for(url)?;
        self.shared.warmer.roots.add(canonical(&Location::parse(&root)?));
        Ok(root)
    }

    fn root_for(&self, url: &str) -> Result<String> {
        let location = Location::parse(url).map_err(|error| error.context(Shown(url)))?;
        if location.scheme == LOCAL {
            // Its files get URLs of their own, which the lock would not know.
            let folder = self.locate(url)?;
            if folder.origin.lock.as_ref().is_some_and(|lock| lock.touches(&as_directory(folder.key()))) {
                let error = Error::new(ErrorKind::Unsupported, "a local folder cannot be served by a lock");
                return Err(error.context(Shown(url)));
            }
            return self.confine_folder(&location.key, folder.origin.own_ttl(folder.key()));
        }
        if location.scheme.starts_with("http") && url.contains(['?', '#']) {
            return Err(
                Error::new(ErrorKind::Invalid, "a URL with a query cannot be a root").context(Shown(url))
            );
        }
        self.shared.origin(&location).map_err(|error| error.context(Shown(url)))?;
        Ok(location.url_of(&as_directory(&location.key)))
    }

    fn confine_folder(&self, key: &str, stat_ttl: Option<Duration>) -> Result<String> {
        let backend = LocalBackend::confined(format!("/{key}"))?;
        let path = backend.namespace().unwrap_or_default();
        let label: String =
            path.rsplit('/').next().unwrap_or("").chars().filter(char::is_ascii_alphanumeric).collect();
        let origins = &self.shared.origins;
        // Two folders may have the same last name, and one folder must always get the same URL.
        let name = (1..)
            .map(|number| format!("{label}-{number}"))
            .find(|name| {
                let origin = || {
                    let (backend, metrics) = (Arc::new(backend.clone()), self.shared.metrics.clone());
                    let whole = Source { prefix: String::new(), backend: None, stat_ttl };
                    Arc::new(
                        Origin::new(FOLDER, name, backend, self.shared.retry, metrics)
                            .with_sources(vec![whole]),
                    )
                };
                origins.entry(root(FOLDER, name)).or_insert_with(origin).object("").namespace() == path
            })
            .unwrap_or_default();
        Ok(root(FOLDER, &name))
    }
}

impl Shared {
    /// The `file://` URL for a `folder://` one, which means nothing outside this filesystem. Others stay.
    pub(crate) fn unconfined(&self, url: String) -> String {
        let is_confined = url.split_once("://").is_some_and(|(scheme, _)| scheme == FOLDER);
        match is_confined.then(|| self.known_object(&url.as_str().into())).flatten() {
            Some(object) => as_directory(object.namespace()) + object.public_key(),
            None => url,
        }
    }
}
