//! Listings. The Hub sends a folder's entries in an order of its own, so all are fetched and then sorted.

use std::sync::Arc;

use http::Method;
use http::header::LINK;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::{Owner, Place, check};
use crate::backend::client::{self, corrupt, parse_url, reply};
use crate::backend::{Failure, ListPage, ListRequest, Pager};
use crate::{Error, ErrorKind, Metadata};

const MAX_REPLY: usize = 64 << 20;
/// Of a thousand entries each. The Hub advises against repositories of over 100,000 files.
const MAX_PAGES: usize = 1000;

/// Sorted keys. Those of folders end in `/`.
type Keys = Arc<Vec<(String, Metadata)>>;

/// A listing that has more pages to give.
#[derive(Debug)]
pub(super) struct Unfinished {
    prefix: String,
    delimiter: Option<String>,
    keys: Keys,
}

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    #[serde(default)]
    size: u64,
    oid: Option<String>,
    lfs: Option<Large>,
}

#[derive(Deserialize)]
struct Large {
    oid: String,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

impl Owner {
    pub(super) async fn page(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        let continues = |it: &Unfinished| {
            request.token.is_some() && (&it.prefix, &it.delimiter) == (&request.prefix, &request.delimiter)
        };
        let known = self.unfinished.lock().take_if(|it| continues(it));
        let keys = match known {
            Some(Unfinished { keys, .. }) => keys,
            None => self.keys(request).await?,
        };
        let mut pager = Pager::new(request, usize::MAX);
        let start = keys.partition_point(|(key, _)| key.as_str() <= pager.position());
        _ = keys[start..].iter().try_for_each(|(key, metadata)| pager.offer(key, || metadata.clone()));
        let page = pager.finish();
        if page.next.is_some() {
            let (prefix, delimiter) = (request.prefix.clone(), request.delimiter.clone());
            *self.unfinished.lock() = Some(Unfinished { prefix, delimiter, keys });
        }
        Ok(page)
    }

    async fn keys(&self, request: &ListRequest) -> Result<Keys, Failure> {
        let mut place = Place::parse(&self.name, &request.prefix)?;
        let root = &request.prefix[..request.prefix.len() - place.path.len()];
        if !root.ends_with('/') {
            return Err(
                Error::new(ErrorKind::Unsupported, "only what is inside a repository can be listed").into()
            );
        }
        if request.with_version_ids {
            place.revision = self.json::<Revision>(self.url(&place.api("revision", ""))?).await?.0.sha;
        }
        let is_shallow = request.delimiter.as_deref() == Some("/");
        let tree = place.api("tree", place.path.rsplit_once('/').map_or("", |(folder, _)| folder));
        let (mut keys, mut url) = (Vec::new(), self.url(&format!("{tree}?recursive={}", !is_shallow))?);
        for page in 0..MAX_PAGES {
            let (entries, next) = match self.json::<Vec<Entry>>(url).await {
                Err(failure) if page == 0 && failure.error.to_string() == super::NO_ENTRY => {
                    return Ok(Keys::default());
                }
                outcome => outcome?,
            };
            for Entry { r#type, path, size, oid, lfs } in
                entries.into_iter().filter(|it| it.path.starts_with(place.path))
            {
                let version_id = request.with_version_ids.then(|| place.revision.clone());
                if r#type == "file" {
                    // These are the ETags that a download has.
                    let file = Metadata::file(size, lfs.map(|large| large.oid).or(oid).as_deref());
                    keys.push((format!("{root}{path}"), Metadata { version_id, ..file }));
                } else if is_shallow {
                    keys.push((format!("{root}{path}/"), Metadata::directory()));
                }
            }
            let Some(next) = next else {
                keys.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
                return Ok(Arc::new(keys));
            };
            url = next;
        }
        Err(Error::new(ErrorKind::Unsupported, "the folder has over a million files; list a smaller one")
            .into())
    }

    /// A reply of the API, and the URL of its next page.
    async fn json<T: DeserializeOwned>(&self, url: Url) -> Result<(T, Option<Url>), Failure> {
        let response = check(self.client.send(url.clone(), self.request(Method::GET, &url)?).await?)?;
        let links = reply::text(response.headers(), LINK).unwrap_or_default();
        let next = links.split(',').find(|link| link.contains("rel=\"next\""));
        let next = next.and_then(|link| link.split(['<', '>']).nth(1)).map(parse_url).transpose()?;
        let text = client::text(response, MAX_REPLY).await?;
        Ok((
            serde_json::from_str(&text)
                .map_err(|_| corrupt("the reply is not the Hub's; check HF_ENDPOINT"))?,
            next,
        ))
    }
}
