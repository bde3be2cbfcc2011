//! Making locks, reading by them, and their format. Stores that keep versions are in `tests/services/test_lock.py`.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tensorweir_filesystem::backend::ListRequest;
use tensorweir_filesystem::{Backend, Change, ErrorKind, FileSystem, Lock, MemoryBackend};

use crate::{builder, cat, metric, names};

const FIXTURE: &str = include_str!("../fixtures/v1.lock");

/// A bucket `m://b` whose files hold their own keys.
fn bucket(keys: impl IntoIterator<Item = impl Into<String>>) -> (Arc<MemoryBackend>, FileSystem) {
    let store = Arc::new(MemoryBackend::new());
    keys.into_iter().map(Into::into).for_each(|key: String| store.insert(key.clone(), key));
    let backend: Arc<dyn Backend> = store.clone();
    (store, builder().scheme("m", move |_: &str| Ok(backend.clone())).build().unwrap())
}

fn refusal(text: &str) -> String {
    Lock::parse(text.as_bytes()).unwrap_err().to_string()
}

/// The fixture with an edit, and with the digest that is then right.
fn edited(old: &str, new: &str) -> String {
    let text = FIXTURE[..FIXTURE.find("sha256").unwrap()].replace(old, new);
    format!("{text}sha256 {:x}\n", Sha256::digest(&text))
}

#[test]
fn format_1_is_read_and_written_as_its_fixture() {
    let lock = Lock::parse(FIXTURE.as_bytes()).unwrap();
    assert_eq!(lock.lines().collect::<String>(), FIXTURE);
    let files = lock.files().map(|file| (file.url, file.metadata.size, file.metadata.version_id));
    let expected = [
        ("gs://labels/train.csv", 2048, Some("1767225600000000")),
        ("s3://data/extra/0.png", 7, None),
        ("s3://data/train/100%\tsure", 0, None),
        ("s3://data/train/cat/1.jpg", 110_000, Some("3HL4kqtJlcpXroDTDmJ.rmSpXd3dIbrHY")),
        ("s3://data/train/é a.jpg", 5 << 30, None),
    ];
    assert_eq!(Vec::from_iter(files), expected.map(|(url, size, id)| (url.into(), size, id.map(Into::into))));
}

#[test]
fn a_lock_as_editors_and_git_save_it_is_the_same() {
    let variants = [
        FIXTURE.replace('\n', "\r\n"),
        format!("\u{feff}{FIXTURE}"),
        FIXTURE.replace('\n', "\n\n"),
        FIXTURE.trim_end().to_owned(),
    ];
    for text in variants {
        assert_eq!(Lock::parse(text.as_bytes()).unwrap().lines().collect::<String>(), FIXTURE);
    }
}

#[test]
fn a_bad_lock_is_refused_with_the_line_and_the_cause() {
    let cases = [
        (FIXTURE.replace("110000", "110001"), "line 12: the digest does not match"),
        (FIXTURE[..FIXTURE.find("sha256").unwrap()].into(), "line 12: the lock is cut short"),
        (format!("{FIXTURE}more\n"), "line 13: nothing may follow"),
        (String::new(), "line 2: the lock is cut short"),
        ("[[package]]\n".into(), "line 1: this is no lock"),
        (edited("weir-lock 1", "weir-lock 2"), "line 1: this lock has format \"2\""),
        (edited("train/cat/1", "train/cat/../../../1"), "line 10: the key leads out"),
        (edited("extra/0", "elsewhere/0"), "line 8: the key belongs to none"),
        (edited("train/cat", "train/0"), "line 10: the keys are not sorted"),
        (edited("2048", "-1"), "line 6: the size is not a number"),
        (edited("under s3://data/", "under s3://other/"), "line 7: this is not the next folder"),
        (edited("train.csv\t", &"x".repeat(20_000)), "line 6: the line is longer"),
    ];
    for (text, cause) in cases {
        assert!(refusal(&text).contains(cause), "{cause}: {}", refusal(&text));
    }
    for length in 0..FIXTURE.trim_end().len() {
        assert!(Lock::parse(&FIXTURE.as_bytes()[..length]).is_err(), "cut at {length}");
    }
}

#[tokio::test]
async fn a_locked_handle_asks_for_nothing_but_bytes_and_never_gets_others() {
    let (store, fs) = bucket(["set/a", "set/in/b", "set/in/c", "other"]);
    let locked = fs.with_lock(&fs.make_lock(&["m://b/set"]).await.unwrap());
    store.insert("set/new", "new");
    store.insert("set/in/b", "SET/IN/B");
    store.remove("set/in/c");

    let requests = || metric(&fs, "weir_origin_requests_total", "");
    let before = requests();
    assert_eq!(names(locked.list_recursive("m://b/set").await, "m://b/set/"), ["a", "in/b", "in/c"]);
    assert_eq!(names(locked.glob("m://b/set/*").await, "m://b/set/"), ["a", "in/"]);
    assert!(locked.stat("m://b/set/in").await.unwrap().is_dir);
    assert_eq!(cat(&locked, "m://b/set/new").await.unwrap_err().kind(), ErrorKind::NotFound);
    for _ in 0..2 {
        assert_eq!(cat(&locked, "m://b/set/a").await.unwrap(), b"set/a");
    }
    assert_eq!(requests() - before, 1.0);

    // The cache has the new version, for a handle without the lock.
    assert_eq!(fs.revalidate("m://b/set/in/b").await.unwrap().size, 8);
    assert_eq!(cat(&fs, "m://b/set/in/b").await.unwrap(), b"SET/IN/B");
    for url in ["m://b/set/in/b", "m://b/set/in/c"] {
        let error = cat(&locked, url).await.unwrap_err().to_string();
        assert!(error.contains(url) && error.contains("the version in the lock is gone"), "{error}");
    }
    assert_eq!(cat(&locked, "m://b/other").await.unwrap(), b"other");
    assert_eq!(locked.delete("m://b/set/a").await.unwrap_err().kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn the_last_copy_of_a_locked_version_outlives_the_sight_of_a_newer_one() {
    let (store, fs) = bucket(["set/a"]);
    let old = fs.with_lock(&fs.make_lock(&["m://b/set"]).await.unwrap());
    assert_eq!(cat(&old, "m://b/set/a").await.unwrap(), b"set/a");
    store.insert("set/a", "newer");
    let new = fs.with_lock(&fs.make_lock(&["m://b/set"]).await.unwrap());
    for (fs, bytes) in [(&new, b"newer"), (&fs, b"newer"), (&old, b"set/a")] {
        assert_eq!(cat(fs, "m://b/set/a").await.unwrap(), bytes);
    }
}

#[tokio::test]
async fn a_lock_lists_as_the_store_did() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut word = |most| {
        String::from_iter((0..rng.usize(..=most)).map(|_| ["a", "b", "a/b", "b/a", "-", "é"][rng.usize(..6)]))
    };
    let (_, fs) = bucket((0..6000).map(|_| format!("set/{}a", word(7))));
    let locked = fs.with_lock(&fs.make_lock(&["m://b/set"]).await.unwrap());
    for round in 0..150 {
        let mut request = ListRequest::default();
        request.prefix = ["set/", "se", ""][round % 3].to_owned() + &word(2 * usize::from(round % 3 == 0));
        request.delimiter = [None, Some("/"), Some("-"), Some("/")][round % 4].map(Into::into);
        request.start_after = (round % 5 < 2).then(|| format!("set/{}", word(3)));
        request.limit = Some(1 + round * 7);
        for _ in 0..3 {
            let [ours, theirs] = [&locked, &fs].map(|fs| fs.list_page("m://b", &request));
            let pages = [ours.await.unwrap(), theirs.await.unwrap()];
            let [ours, theirs] = pages.map(|page| {
                let objects = page.objects.into_iter().map(|(key, file)| (key, file.size, file.etag));
                (Vec::from_iter(objects), page.prefixes, page.next)
            });
            assert_eq!(ours, theirs, "{request:?}");
            request.token = ours.2;
        }
    }
}

#[tokio::test]
async fn a_local_file_can_be_locked_the_moment_it_is_written() {
    let (folder, fs) = (tempfile::tempdir().unwrap(), builder().build().unwrap());
    let (root, path) = (folder.path().to_str().unwrap(), folder.path().join("a"));
    std::fs::write(&path, "new").unwrap();
    let locked = fs.with_lock(&fs.make_lock(&[root]).await.unwrap());
    assert_eq!(cat(&locked, path.to_str().unwrap()).await.unwrap(), b"new");
}

#[tokio::test]
async fn changes_are_those_of_the_sources() {
    let (store, fs) = bucket(["one", "one-more", "set/a", "set/b", "x.png", "x.txt"]);
    let lock = fs.make_lock(&["m://b/set/", "m://b/*.png", "m://b/one", "m://b/set/a"]).await.unwrap();
    assert_eq!(lock.file_count(), 4);
    assert_eq!(fs.remake_lock(&lock).await.unwrap().digest(), lock.digest());

    ["set/b", "y.png", "y.txt", "one-more"].into_iter().for_each(|key| store.insert(key, "new"));
    store.remove("one");
    let expected =
        [(Change::Removed, "m://b/one"), (Change::Changed, "m://b/set/b"), (Change::Added, "m://b/y.png")];
    let now = fs.remake_lock(&lock).await.unwrap();
    assert_eq!(Vec::from_iter(lock.changes(&now)), expected.map(|(change, url)| (change, url.to_owned())));
    assert_eq!(fs.make_lock(&["m://b/set", "m://b/*.jpg"]).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_lock_is_stored_at_any_url_and_compressed_as_its_name_says() {
    let (store, fs) = bucket((0..3000).map(|file| format!("set/{file}")));
    let lock = fs.make_lock(&["m://b/set"]).await.unwrap();
    for (key, start) in [("a.lock", &b"weir"[..]), ("a.lock.GZ", b"\x1f\x8b"), ("a.zst", b"\x28\xb5\x2f\xfd")]
    {
        let url = format!("m://b/{key}");
        fs.write_lock(&lock, &url).await.unwrap();
        assert_eq!(fs.read_lock(&url).await.unwrap().digest(), lock.digest());

        let bytes = cat(&fs, &url).await.unwrap();
        assert!(bytes.starts_with(start));
        store.insert(key, bytes[..bytes.len() / 2].to_vec());
        assert_eq!(fs.read_lock(&url).await.unwrap_err().kind(), ErrorKind::Corrupt);
    }
}
