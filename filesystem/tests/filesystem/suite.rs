//! What every back end must do alike.

mod changes;
mod markers;

use std::sync::Arc;

use futures::TryStreamExt;
use tensorweir_filesystem::backend::ListRequest;
use tensorweir_filesystem::{ErrorKind, FileSystem, FileSystemBuilder, LocalBackend, MemoryBackend};

use self::changes::Kind;
use crate::{BLOCK, builder, cat, names, noise};

const SMALL: [&str; 9] =
    ["d-1", "d/a", "d/b[1]", "d/b1", "d/e/f", "d/e/g/h.txt", "d/ü +%20#?", "d0", "x/e/f"];

fn files() -> Vec<(&'static str, Vec<u8>)> {
    let small = SMALL.map(|key| (key, key.into()));
    [("big", noise(5 * BLOCK + 3, 1)), ("empty", Vec::new())].into_iter().chain(small).collect()
}

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (key, bytes) in files() {
        let path = folder.path().join(key);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

#[tokio::test]
async fn memory() {
    let backend = Arc::new(MemoryBackend::new());
    files().into_iter().for_each(|(key, bytes)| backend.insert(key, bytes));
    backend.insert("d/", "");
    let fs = builder().scheme("mem", move |_| Ok(backend.clone())).build().unwrap();
    check(&fs, "MEM://b/").await;
    changes::check(&fs, "MEM://b/", Kind::Bucket).await;
}

#[tokio::test]
async fn local_paths_and_urls() {
    let folder = folder();
    for scheme in ["", "file://"] {
        check(&builder().build().unwrap(), &format!("{scheme}{}/", folder.path().display())).await;
    }
    changes::check(&builder().build().unwrap(), &format!("{}/", folder.path().display()), Kind::Disk).await;
}

#[tokio::test]
async fn confined_folder() {
    let folder = folder();
    let backend = Arc::new(LocalBackend::confined(&folder).unwrap());
    let fs = builder().scheme("dir", move |_| Ok(backend.clone())).build().unwrap();
    check(&fs, "dir://b/").await;
    changes::check(&fs, "dir://b/", Kind::Disk).await;
}

/// Fills the empty bucket `SUITE_URL`, whose server and keys are in the cloud's usual variables.
async fn real_bucket() -> (FileSystem, String) {
    let root = format!("{}/", std::env::var("SUITE_URL").unwrap().trim_end_matches('/'));
    let fs = FileSystemBuilder::from_env().unwrap().cache_memory(32 << 20).block_size(BLOCK).build().unwrap();
    for (key, bytes) in files() {
        fs.write(&format!("{root}{key}"), bytes).await.unwrap();
    }
    (fs, root)
}

#[tokio::test]
#[ignore = "needs a server, which scripts/check starts"]
async fn real_server() {
    let (fs, root) = real_bucket().await;
    check(&fs, &root).await;
    pages_agree_with_heads(&fs, &root).await;
    changes::check(&fs, &root, Kind::Bucket).await;
}

/// Reads the same bucket through the back end of `SUITE_READ_URL`.
#[tokio::test]
#[ignore = "needs a server, which scripts/check starts"]
async fn real_server_under_another_url() {
    let (fs, root) = (real_bucket().await.0, std::env::var("SUITE_READ_URL").unwrap());
    check(&fs, &root).await;
    pages_agree_with_heads(&fs, &root).await;
}

async fn pages_agree_with_heads(fs: &FileSystem, bucket: &str) {
    let (mut request, mut seen) = (ListRequest::new(""), Vec::new());
    (request.start_after, request.limit) = (Some("d/e/f".to_owned()), Some(2));
    loop {
        let page = fs.list_page(bucket, &request).await.unwrap();
        assert!(page.objects.len() <= 2);
        for (key, listed) in page.objects {
            let asked = fs.revalidate(&format!("{bucket}{key}")).await.unwrap();
            assert_eq!(
                (asked.strong_etag().unwrap(), asked.size),
                (listed.strong_etag().unwrap(), listed.size)
            );
            seen.push(key);
        }
        request.token = page.next;
        if request.token.is_none() {
            break;
        }
    }
    assert_eq!(seen, ["d/e/g/h.txt", "d/ü +%20#?", "d0", "empty", "x/e/f"]);
}

#[tokio::test]
async fn pages_of_a_folder_equal_those_of_a_bucket() {
    let (folder, memory) = (folder(), Arc::new(MemoryBackend::new()));
    files().into_iter().for_each(|(key, bytes)| memory.insert(key, bytes));
    let local = Arc::new(LocalBackend::confined(&folder).unwrap());
    let fs = builder().scheme("mem", move |_| Ok(memory.clone())).scheme("dir", move |_| Ok(local.clone()));
    let fs = fs.build().unwrap();
    for (prefix, delimiter, after, expected) in [
        ("d", Some("/"), None, &["d-1", "d/", "d0"][..]),
        ("d/e", None, None, &["d/e/f", "d/e/g/h.txt"]),
        ("", None, Some("d/e/f"), &["d/e/g/h.txt", "d/ü +%20#?", "d0", "empty", "x/e/f"]),
        ("d/", Some("b"), Some("d/a"), &["d/b", "d/e/f", "d/e/g/h.txt", "d/ü +%20#?"]),
        ("none/", None, None, &[]),
    ] {
        for bucket in ["mem://b", "dir://b"] {
            let (mut request, mut seen) = (ListRequest::new(prefix), Vec::new());
            request.delimiter = delimiter.map(str::to_owned);
            request.start_after = after.map(str::to_owned);
            request.limit = Some(1);
            loop {
                let page = fs.list_page(bucket, &request).await.unwrap();
                assert!(page.objects.len() + page.prefixes.len() <= 1);
                seen.extend(page.objects.into_iter().map(|(key, _)| key).chain(page.prefixes));
                request.token = page.next;
                if request.token.is_none() {
                    break;
                }
            }
            assert_eq!(seen, expected, "{bucket} {prefix}");
        }
    }
}

async fn check(fs: &FileSystem, root: &str) {
    reads(fs, root).await;
    stats(fs, root).await;
    listings(fs, root).await;
    globs(fs, root).await;
}

async fn reads(fs: &FileSystem, root: &str) {
    let (url, data, mut rng) = (format!("{root}big"), noise(5 * BLOCK + 3, 1), fastrand::Rng::with_seed(1));
    assert_eq!(fs.open_at(&url, u64::MAX).await.unwrap().size(), data.len() as u64);
    for _ in 0..50 {
        let (start, length) = (rng.usize(..data.len() + 100), rng.usize(..3 * BLOCK as usize));
        let expected = &data[start.min(data.len())..(start + length).min(data.len())];
        let range = start as u64..(start + length) as u64;
        let (file, mut buffer) = (fs.open_at(&url, range.start).await.unwrap(), vec![0; length]);
        assert_eq!(file.read(range.clone()).await.unwrap(), expected);
        assert_eq!(file.stream(range.clone()).try_collect::<Vec<_>>().await.unwrap().concat(), expected);
        let count = file.read_into(range.start, &mut buffer).await.unwrap();
        assert_eq!(&buffer[..count], expected);
    }
    for (key, bytes) in files() {
        assert_eq!(cat(fs, &format!("{root}{key}")).await.unwrap(), bytes, "{key}");
    }
}

async fn stats(fs: &FileSystem, root: &str) {
    let file = fs.stat(&format!("{root}d/a")).await.unwrap();
    assert!(file.size == 3 && !file.is_dir && file.modified.is_some());
    for directory in ["", "d", "d/", "d/e"] {
        assert!(fs.stat(&format!("{root}{directory}")).await.unwrap().is_dir, "{directory}");
    }
    for missing in ["none", "d/a/b", "bi"].map(|key| format!("{root}{key}")) {
        let errors =
            [fs.stat(&missing).await.err(), fs.open(&missing).await.err(), fs.list(&missing).await.err()];
        for error in errors.map(Option::unwrap) {
            assert!(
                error.kind() == ErrorKind::NotFound && error.to_string().starts_with(&missing),
                "{error}"
            );
        }
    }
    assert_eq!(fs.open(root).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
}

async fn listings(fs: &FileSystem, root: &str) {
    assert_eq!(names(fs.list(root).await, root), ["big", "d-1", "d/", "d0", "empty", "x/"]);
    assert_eq!(
        names(fs.list(&format!("{root}d")).await, root),
        ["d/a", "d/b1", "d/b[1]", "d/e/", "d/ü +%20#?"]
    );
    assert_eq!(names(fs.list(&format!("{root}d/a")).await, root), ["d/a"]);
    let mut all: Vec<_> = files().into_iter().map(|(key, _)| key).collect();
    all.sort_unstable();
    assert_eq!(names(fs.list_recursive(root).await, root), all);
}

async fn globs(fs: &FileSystem, root: &str) {
    for (pattern, expected) in [
        ("d*", &["d-1", "d/", "d0"][..]),
        ("d/b[1]", &["d/b1"]),
        (r"d/b\[1]", &["d/b[1]"]),
        ("*/e/f", &["d/e/f", "x/e/f"]),
        ("?/e/", &["d/e/", "x/e/"]),
        ("**/*.txt", &["d/e/g/h.txt"]),
        ("d/e/**", &["d/e/f", "d/e/g/h.txt"]),
        ("{big,none,b*,d/{a,z}}", &["big", "d/a"]),
        ("none/*", &[]),
    ] {
        assert_eq!(names(fs.glob(&format!("{root}{pattern}")).await, root), expected, "{pattern}");
    }
    for (argument, expected) in [("d/b[1]", &["d/b[1]"][..]), ("d*", &["d-1", "d0"]), ("x", &["x/e/f"])] {
        assert_eq!(names(fs.expand(&format!("{root}{argument}")).await, root), expected, "{argument}");
    }
    let error = fs.expand(&format!("{root}none-*")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string()),
        (ErrorKind::NotFound, format!("{root}none-*: no file matches"))
    );
}
