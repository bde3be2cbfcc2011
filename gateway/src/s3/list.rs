//! Reads that name no key: ListBuckets, HeadBucket, GetBucketLocation and both ListObjects.

use std::borrow::Cow;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderValue, Method, StatusCode};
use percent_encoding::utf8_percent_encode;
use tensorweir_filesystem::backend::{ListPage, ListRequest};
use tensorweir_filesystem::{Error, ErrorKind, FileSystem};

use super::buckets::{Bucket, IN_KEY};
use super::error::Fault;
use super::reply::{Reply, Xml, empty, quote, timestamp};
use super::request::{Call, Query};
use super::{Endpoint, object, relay};

const MAX_KEYS: usize = 1000;

/// How many pages in a row may have nothing on them. Each may stand for many of the origin's.
const MAX_EMPTY_PAGES: usize = 10;

/// Clients send these with no value.
const PARAMETERS: [&str; 7] =
    ["prefix", "delimiter", "marker", "start-after", "continuation-token", "encoding-type", "fetch-owner"];

pub(super) async fn handle(endpoint: &Endpoint, fs: &FileSystem, call: &Call) -> Result<Reply, Fault> {
    if call.bucket.is_empty() {
        if ["list-type", "delimiter", "marker", "max-keys"].iter().any(|name| call.query.has(name)) {
            return Err(Fault::invalid(
                "this listing names no bucket; for addresses like BUCKET.DOMAIN, start with --allow-host DOMAIN",
            ));
        }
        return Ok(buckets(endpoint, call.query.get("prefix").unwrap_or("")));
    }
    let bucket = endpoint.bucket(&call.bucket)?;
    if call.head.method == Method::HEAD {
        let mut reply = empty(StatusCode::OK);
        reply.headers_mut().insert("x-amz-bucket-region", HeaderValue::from_static("us-east-1"));
        return Ok(reply);
    }
    if call.query.has("location") {
        // This is how S3 says us-east-1. Requests may be signed for any region.
        return Ok(Xml::new("LocationConstraint").into_reply());
    }
    if call.query.has("versioning") {
        return relay::versioning(fs, call, bucket.root()).await;
    }
    call.query.refuse_subresources(&PARAMETERS)?;
    let listing = Listing::parse(&call.query)?;
    let page = listing.fetch(fs, bucket).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Fault::new(StatusCode::NOT_FOUND, "NoSuchBucket", error.to_string()),
        _ => error.into(),
    })?;
    for (key, version) in &page.objects {
        if let Some(reader) = bucket.url(key).ok().and_then(|url| object::reader(endpoint, call, &url)) {
            reader.note_listed(version);
        }
    }
    Ok(listing.render(call, &page))
}

fn buckets(endpoint: &Endpoint, prefix: &str) -> Reply {
    let created = timestamp(endpoint.buckets.created);
    let names = endpoint.buckets.names().filter(|name| name.starts_with(prefix));
    let bucket =
        |xml: Xml, name| xml.group("Bucket", |xml| xml.text("Name", name).text("CreationDate", &created));
    Xml::new("ListAllMyBucketsResult")
        .group("Owner", |xml| xml.text("ID", "weir").text("DisplayName", "weir"))
        .group("Buckets", |xml| names.fold(xml, bucket))
        .into_reply()
}

/// The parameters of either version, with keys as the client knows them.
struct Listing<'a> {
    is_v2: bool,
    encodes: bool,
    prefix: &'a str,
    delimiter: Option<&'a str>,
    after: Option<&'a str>,
    /// The origin's own token.
    token: Option<String>,
    max_keys: usize,
}

impl<'a> Listing<'a> {
    fn parse(query: &'a Query) -> Result<Self, Fault> {
        let given = |name| query.get(name).filter(|value| !value.is_empty());
        let invalid = |name| Fault::invalid(format!("{name} has a value that is not valid"));
        let is =
            |name, only| given(name).map_or(Ok(false), |value| (value == only).then_some(true).ok_or(name));
        let is_v2 = is("list-type", "2").map_err(invalid)?;
        let decode = |token| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok();
        let token = given("continuation-token").filter(|_| is_v2);
        Ok(Self {
            is_v2,
            encodes: is("encoding-type", "url").map_err(invalid)?,
            prefix: given("prefix").unwrap_or(""),
            delimiter: given("delimiter"),
            after: given(if is_v2 { "start-after" } else { "marker" }),
            token: token
                .map(|token| decode(token).ok_or_else(|| invalid("continuation-token")))
                .transpose()?,
            max_keys: given("max-keys").map_or(Ok(MAX_KEYS), str::parse).map_err(|_| invalid("max-keys"))?,
        })
    }

    /// The next page that has anything on it, or the last. Only a token can carry on from an empty one.
    async fn fetch(&self, fs: &FileSystem, bucket: &Bucket) -> Result<ListPage, Error> {
        let folder = &self.prefix[..self.prefix.rfind('/').map_or(0, |slash| slash + 1)];
        if self.max_keys == 0 || !bucket.can_hold(folder) {
            return Ok(ListPage::default());
        }
        let root = bucket.prefix();
        let mut request = ListRequest::new([root, self.prefix].concat());
        request.delimiter = self.delimiter.map(str::to_owned);
        request.start_after = self.after.map(|after| [root, after].concat());
        request.token.clone_from(&self.token);
        request.limit = Some(self.max_keys.min(MAX_KEYS));

        // The root's own marker has no name here, and origins differ on repeating the prefix that they start after.
        let after = self.after.unwrap_or("");
        let keep = |key: &mut String| {
            key.drain(..root.len());
            // Azure's hierarchical namespaces list `a/b` before `a.txt`.
            key.as_str() > after || (self.delimiter.is_none() && key.split('/').gt(after.split('/')))
        };
        for _ in 0..MAX_EMPTY_PAGES {
            let mut page = fs.list_page(bucket.root(), &request).await?;
            page.objects.retain_mut(|(key, _)| keep(key));
            page.prefixes.retain_mut(keep);
            let classes = page.storage_classes.drain();
            page.storage_classes = classes
                .filter_map(|(key, class)| Some((key.strip_prefix(root)?.to_owned(), class)))
                .collect();
            if page.next.is_none() || !page.objects.is_empty() || !page.prefixes.is_empty() {
                return Ok(page);
            }
            request.token = page.next;
        }
        if self.is_v2 {
            let mut page = ListPage::default();
            page.next = request.token;
            return Ok(page);
        }
        Err(Error::new(ErrorKind::Unavailable, "the origin keeps returning empty pages"))
    }

    fn render(&self, call: &Call, page: &ListPage) -> Reply {
        let mut xml = Xml::new("ListBucketResult")
            .text("Name", &call.bucket)
            .text("Prefix", self.shown(self.prefix))
            .optional("Delimiter", self.delimiter.map(|delimiter| self.shown(delimiter)))
            .text("MaxKeys", self.max_keys)
            .optional("EncodingType", self.encodes.then_some("url"))
            .text("IsTruncated", page.next.is_some());
        xml = if self.is_v2 {
            xml.text("KeyCount", page.objects.len() + page.prefixes.len())
                .optional("StartAfter", self.after.map(|after| self.shown(after)))
                .optional("ContinuationToken", call.query.get("continuation-token"))
                .optional(
                    "NextContinuationToken",
                    page.next.as_ref().map(|token| BASE64_URL_SAFE_NO_PAD.encode(token)),
                )
        } else {
            let last = page.objects.last().map(|(key, _)| key).max(page.prefixes.last());
            xml.text("Marker", self.shown(self.after.unwrap_or("")))
                .optional("NextMarker", last.filter(|_| page.next.is_some()).map(|last| self.shown(last)))
        };
        for (key, object) in &page.objects {
            xml = xml.group("Contents", |xml| {
                xml.text("Key", self.shown(key))
                    .text("LastModified", timestamp(object.modified.unwrap_or(SystemTime::UNIX_EPOCH)))
                    .optional("ETag", object.etag.as_deref().map(quote))
                    .text("Size", object.size)
                    .text("StorageClass", page.storage_classes.get(key).map_or("STANDARD", String::as_str))
            });
        }
        for prefix in &page.prefixes {
            xml = xml.group("CommonPrefixes", |xml| xml.text("Prefix", self.shown(prefix)));
        }
        xml.into_reply()
    }

    fn shown<'k>(&self, key: &'k str) -> Cow<'k, str> {
        if self.encodes { utf8_percent_encode(key, IN_KEY).into() } else { key.into() }
    }
}
