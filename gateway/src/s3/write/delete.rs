//! DeleteObject and DeleteObjects.

use futures::stream::{self, StreamExt};
use http::StatusCode;
use tensorweir_filesystem::FileSystem;

use super::document::{Element, malformed};
use super::payload::Payload;
use crate::s3::buckets::Bucket;
use crate::s3::error::Fault;
use crate::s3::reply::{self, Reply, Xml};

const MAX_KEYS: usize = 1000;
const DELETES_AT_ONCE: usize = 16;

pub(super) async fn one(fs: &FileSystem, url: &str) -> Result<Reply, Fault> {
    fs.delete_object(url).await?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

/// Each key succeeds or fails on its own, but a list that is malformed anywhere deletes nothing.
pub(super) async fn many(fs: &FileSystem, bucket: &Bucket, payload: Payload) -> Result<Reply, Fault> {
    let list = Element::parse(&payload.collect().await?, "Delete")?;
    if !(1..=MAX_KEYS).contains(&list.all("Object").count()) {
        return Err(malformed(format_args!("it must name from 1 to {MAX_KEYS} objects")));
    }
    let mut deletes = Vec::new();
    for object in list.all("Object") {
        let key = object.field("Key")?;
        deletes.push(async move { (key, listed(fs, bucket, key, object).await) });
    }
    let outcomes: Vec<_> = stream::iter(deletes).buffered(DELETES_AT_ONCE).collect().await;

    let is_quiet = list.all("Quiet").any(|quiet| quiet.text.trim().eq_ignore_ascii_case("true"));
    let xml = outcomes.into_iter().fold(Xml::new("DeleteResult"), |xml, (key, outcome)| match outcome {
        Ok(()) if is_quiet => xml,
        Ok(()) => xml.group("Deleted", |xml| xml.text("Key", key)),
        Err(fault) => xml.group("Error", |xml| {
            xml.text("Key", key).text("Code", fault.code).text("Message", fault.message)
        }),
    });
    Ok(xml.into_reply())
}

async fn listed(fs: &FileSystem, bucket: &Bucket, key: &str, object: &Element) -> Result<(), Fault> {
    if let Some(field) = object.children.iter().find(|field| field.name != "Key" && !field.text.is_empty()) {
        return Err(Fault::not_implemented(format_args!("Deleting by {}", field.name)));
    }
    Ok(fs.delete_object(&bucket.url(key)?).await?)
}
