//! Writes, which every back end must do alike. `root` ends in `/` and is empty.

use std::fmt::Debug;

use bytes::Bytes;
use futures::{StreamExt, stream};
use tensorweir_filesystem::ErrorKind::{
    AlreadyExists, Changed, Corrupt, FailedPrecondition, Invalid, NotFound,
};
use tensorweir_filesystem::{
    Attributes, ByteStream, Condition, Error, ErrorKind, FileSystem, Result, WriteOptions,
};

use crate::{cat, noise};

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Disk,
    Bucket,
}

pub(super) async fn check(fs: &FileSystem, root: &str, kind: Kind) {
    let root = &format!("{root}changes/");
    fs.create_dir(root).await.unwrap();
    files(fs, root).await;
    directories(fs, root, kind).await;
    conditions(fs, root).await;
    large_writes(fs, root, kind).await;
    uploads(fs, root).await;
    fs.delete_recursively(root).await.unwrap();
    assert!(!fs.exists(root).await.unwrap());
}

#[track_caller]
fn fails<T: Debug>(outcome: Result<T>, kind: ErrorKind) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
}

fn body(bytes: &[u8]) -> ByteStream {
    stream::iter([Ok(Bytes::copy_from_slice(bytes))]).boxed()
}

async fn files(fs: &FileSystem, root: &str) {
    let [a, b, c] = ["a", "b ü+%20", "c"].map(|key| format!("{root}{key}"));
    assert!(!fs.exists(&a).await.unwrap());
    for text in ["one", "two", ""] {
        let written = fs.write(&a, text).await.unwrap();
        assert_eq!(cat(fs, &a).await.unwrap(), text.as_bytes());
        assert_eq!((written.size, written.etag), (text.len() as u64, fs.stat(&a).await.unwrap().etag));
    }
    for position in [4, 8] {
        let mut writer = fs.append(&b).await.unwrap();
        writer.write("more").await.unwrap();
        assert_eq!(writer.position(), position);
        writer.finish().await.unwrap();
    }
    assert_eq!(fs.copy(&b, &a).await.unwrap().size, 8);
    assert_eq!(cat(fs, &a).await.unwrap(), b"moremore");
    fs.write(&b, "moved").await.unwrap();
    for (from, to) in [(&b, &c), (&c, &a), (&a, &a)] {
        fs.rename(from, to).await.unwrap();
        assert_eq!(cat(fs, to).await.unwrap(), b"moved");
        assert_eq!(fs.exists(from).await.unwrap(), from == to);
    }
    fails(fs.copy(&b, &a).await, NotFound);
    fails(fs.rename(&b, &a).await, NotFound);
    fs.delete(&a).await.unwrap();
    fails(fs.open(&a).await, NotFound);
    fails(fs.delete(&a).await, NotFound);
    fs.delete_object(&a).await.unwrap();
}

async fn directories(fs: &FileSystem, root: &str, kind: Kind) {
    let [dir, deep, file, under_file, none, orphan] =
        ["d", "d/e/f", "d/x", "d/x/y", "none", "none/a"].map(|key| format!("{root}{key}"));
    fails(fs.create_dir(&deep).await, NotFound);
    for _ in 0..2 {
        fs.create_dir_all(&deep).await.unwrap();
    }
    fs.write(&file, "x").await.unwrap();
    assert!(fs.is_dir(&deep).await.unwrap() && !fs.is_dir(&file).await.unwrap());
    assert_eq!(fs.children(&dir).await.unwrap(), ["e/", "x"]);
    assert!(fs.children(&deep).await.unwrap().is_empty());
    for taken in [&dir, &file] {
        fails(fs.create_dir(taken).await, AlreadyExists);
    }
    for no_directory in [&file, &under_file] {
        fails(fs.create_dir_all(no_directory).await, FailedPrecondition);
        fails(fs.delete_dir(no_directory).await, FailedPrecondition);
        fails(fs.children(no_directory).await, FailedPrecondition);
    }
    for no_file in [&dir, &under_file] {
        fails(fs.delete(no_file).await, FailedPrecondition);
        fails(fs.copy(no_file, &none).await, FailedPrecondition);
        fails(fs.rename(no_file, &none).await, FailedPrecondition);
    }
    fails(fs.write(&dir, "x").await, FailedPrecondition);
    fails(fs.append(&dir).await, FailedPrecondition);
    fails(fs.rename(&file, &dir).await, FailedPrecondition);
    fails(fs.delete_dir(&dir).await, FailedPrecondition);
    fails(fs.delete_dir(&none).await, NotFound);
    fails(fs.children(&none).await, NotFound);
    fails(fs.delete_recursively(&none).await, NotFound);
    if kind == Kind::Disk {
        fails(fs.write(&orphan, "x").await, NotFound);
        fails(fs.write(&under_file, "x").await, FailedPrecondition);
    }
    fs.delete_dir(&deep).await.unwrap();
    fails(fs.is_dir(&deep).await, NotFound);
    fs.put_object(&orphan, 1, body(b"x"), WriteOptions::default()).await.unwrap();
    fs.put_object(&format!("{none}/m/"), 0, body(b""), WriteOptions::default()).await.unwrap();
    assert_eq!(fs.children(&none).await.unwrap(), ["a", "m/"]);
    assert_eq!(cat(fs, &file).await.unwrap(), b"x");
    fs.delete_recursively(&dir).await.unwrap();
    fails(fs.open(&file).await, NotFound);
    assert_eq!(fs.children(root).await.unwrap(), ["none/"]);
}

async fn conditions(fs: &FileSystem, root: &str) {
    let url = format!("{root}conditional");
    let put = |text: &'static str, condition| {
        fs.put_object(&url, 1, body(text.as_bytes()), WriteOptions::default().condition(condition))
    };
    fails(put("0", Condition::IfMatch("0".to_owned())).await, Changed);
    let first = Condition::IfMatch(put("1", Condition::IfAbsent).await.unwrap().etag.unwrap());
    fails(put("2", Condition::IfAbsent).await, AlreadyExists);
    let overtaken = fs.append(&url).await.unwrap();
    put("3", first.clone()).await.unwrap();
    fails(put("4", first).await, Changed);
    fails(overtaken.finish().await, Changed);
    assert_eq!(cat(fs, &url).await.unwrap(), b"3");
}

async fn large_writes(fs: &FileSystem, root: &str, kind: Kind) {
    let ([url, copy], data) = (["large", "copy"].map(|key| format!("{root}{key}")), noise(16 * MIB + 1, 1));
    let (length, mut attributes) = (data.len() as u64, Attributes::default());
    attributes.content_type = Some("text/csv".to_owned());
    attributes.user.insert("epoch".to_owned(), "3".to_owned());
    let old = fs.write(&url, "old").await.unwrap().etag.unwrap();
    let options = WriteOptions::default().attributes(attributes.clone()).condition(Condition::IfMatch(old));
    let damaged = body(&data).chain(stream::iter([Err(Error::new(Corrupt, "checksum"))])).boxed();
    fails(fs.put_object(&url, length, damaged, options.clone()).await, Corrupt);
    for wrong in [2, 4] {
        fails(fs.put_object(&url, wrong, body(b"new"), options.clone()).await, Invalid);
    }
    let names = fs.children(root).await.unwrap();
    let mut writer = fs.create_with(&url, options).await.unwrap();
    for chunk in data.chunks(3_000_001) {
        writer.write(chunk.to_vec()).await.unwrap();
    }
    assert_eq!((cat(fs, &url).await.unwrap(), fs.children(root).await.unwrap()), (b"old".to_vec(), names));
    assert_eq!(writer.finish().await.unwrap().size, length);
    assert!(cat(fs, &url).await.unwrap() == data);
    if kind == Kind::Bucket {
        fs.copy_object(&url, &copy, None).await.unwrap();
        assert_eq!(*fs.revalidate(&copy).await.unwrap().attributes.unwrap(), attributes);
        attributes.user.clear();
        fs.copy_object(&copy, &copy, Some(attributes.clone())).await.unwrap();
        assert_eq!(*fs.revalidate(&copy).await.unwrap().attributes.unwrap(), attributes);
    }
}

async fn uploads(fs: &FileSystem, root: &str) {
    let (url, first) = (format!("{root}new/parts"), noise(5 * MIB, 2));
    let id = fs.begin_upload(&url, Attributes::default()).await.unwrap();
    let part = |number, bytes: &[u8]| fs.upload_part(&url, &id, number, bytes.len() as u64, body(bytes));
    part(7, b"replaced").await.unwrap();
    part(3, b"unused").await.unwrap();
    fails(part(0, b"x").await, Invalid);
    let last = part(7, b"last").await.unwrap();
    let parts = [(2, part(2, &first).await.unwrap()), (7, last)];
    assert!(!fs.exists(&url).await.unwrap());
    fails(fs.complete_upload(&url, &id, &[(2, "0".repeat(32))], Condition::Always).await, Invalid);
    fails(fs.complete_upload(&url, &id, &parts, Condition::IfMatch("0".to_owned())).await, Changed);
    assert_eq!(fs.complete_upload(&url, &id, &parts, Condition::IfAbsent).await.unwrap().size, 5 * MIB + 4);
    let id = fs.begin_upload(&url, Attributes::default()).await.unwrap();
    fs.abort_upload(&url, &id).await.unwrap();
    for id in [&id, ""] {
        fails(fs.upload_part(&url, id, 1, 1, body(b"x")).await, NotFound);
    }
    fails(fs.abort_upload(&url, "").await, NotFound);
    assert!(cat(fs, &url).await.unwrap() == [&first[..], b"last"].concat());
}
