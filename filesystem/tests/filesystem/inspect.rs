//! What a dashboard sees.

use std::sync::Arc;
use std::time::Duration;

use tensorweir_filesystem::{FileSystem, FileSystemBuilder};
use tensorweir_inspect::{Command, Page, Query, Refusal, Warming};

use crate::unruly::{Habits, Unruly, start};
use crate::{BLOCK, builder, cat, metric, noise};

fn over(origin: &Arc<Unruly>, builder: FileSystemBuilder) -> FileSystem {
    let origin = origin.clone();
    builder.scheme("t", move |_| Ok(origin.clone())).build().unwrap()
}

fn query(fs: &FileSystem, search: &str, after: &str) -> Page {
    let mut query = Query::default();
    (query.search, query.after) = (search.into(), after.into());
    fs.registry().sources()[0].1.query(&query).unwrap()
}

fn command(fs: &FileSystem, command: Command) -> Result<(), Refusal> {
    fs.registry().sources()[0].1.command(&command)
}

async fn warm(fs: &FileSystem, url: &str) -> Warming {
    command(fs, Command::Warm { url: url.into() }).unwrap();
    assert!(command(fs, Command::Warm { url: url.into() }).is_err(), "one at a time");
    while fs.snapshot().warming.unwrap().is_running {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    fs.snapshot().warming.unwrap()
}

#[tokio::test(start_paused = true)]
async fn files_are_searched_paged_and_evicted() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    for key in ["a1", "a2", "a3", "z"] {
        origin.store.insert(key, "hello");
    }
    fs.list("t://b").await.unwrap();
    cat(&fs, "t://b/a2").await.unwrap();
    let (_, source) = fs.registry().sources().remove(0);
    let page = |after: &str| {
        let mut query = Query::default();
        (query.search, query.after, query.limit) = ("/a".into(), after.into(), 2);
        let page = source.query(&query).unwrap();
        (
            page.files.iter().map(|row| format!("{} {}", row.url, row.cached_bytes)).collect::<Vec<_>>(),
            page.next,
        )
    };
    assert_eq!(page(""), (vec!["t://b/a1 0".into(), "t://b/a2 5".into()], Some("t://b/a2".into())));
    assert_eq!(page("t://b/a2"), (vec!["t://b/a3 0".into()], None));

    source.command(&Command::Evict { url: "t://b/a2".into() }).unwrap();
    assert_eq!(page("").0, ["t://b/a1 0", "t://b/a3 0"]);
    cat(&fs, "t://b/a2").await.unwrap();
    assert_eq!(fs.snapshot().origin_bytes, 10);
}

#[tokio::test(start_paused = true)]
async fn pages_hold_each_match_once_and_in_order() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    let mut urls: Vec<_> = (0..12_000).map(|file| format!("t://b/{file}")).collect();
    urls.iter().for_each(|url| origin.store.insert(&url[6..], "x"));
    urls.sort();
    fs.list("t://b").await.unwrap();
    assert_eq!(fs.snapshot().files, 12_000);
    for search in ["", "99", "none"] {
        let expected: Vec<_> = urls.iter().filter(|url| url.contains(search)).cloned().collect();
        let (mut found, mut after) = (Vec::new(), Some(String::new()));
        while let Some(page) = after.map(|after| query(&fs, search, &after)) {
            assert_eq!(page.total, Some(expected.len() as u64));
            found.extend(page.files.into_iter().map(|row| row.url));
            after = page.next;
        }
        assert_eq!(found, expected);
    }
}

#[tokio::test]
async fn the_map_shows_both_tiers_until_the_file_is_evicted() {
    let (dir, origin) = (tempfile::tempdir().unwrap(), Arc::new(Unruly::default()));
    origin.store.insert("a", noise(3 * BLOCK + 10, 1));
    let open = async |range| {
        let fs = over(&origin, builder().cache_dir(dir.path()));
        fs.open_with_attributes("t://b/a", None).await.unwrap().read(range).await.unwrap();
        fs.flush_disk().await;
        fs
    };
    let held = |fs: &FileSystem| {
        let row = query(fs, "", "").files.remove(0);
        let map: Vec<_> = row.map.iter().map(|slice| (slice.memory, slice.disk)).collect();
        (row.blocks, row.cached_bytes, row.disk_bytes, map)
    };
    open(BLOCK..BLOCK + 1).await;
    let fs = open(3 * BLOCK..3 * BLOCK + 1).await;
    assert_eq!(held(&fs), (4, 10, BLOCK + 10, vec![(0.0, 0.0), (0.0, 1.0), (0.0, 0.0), (1.0, 1.0)]));

    command(&fs, Command::Evict { url: "t://b/a".into() }).unwrap();
    fs.flush_disk().await;
    assert_eq!((fs.snapshot().files, fs.snapshot().urls), (0, vec!["t://b/a".to_owned()]));
    fs.stat("t://b/a").await.unwrap();
    assert_eq!(held(&fs), (4, 0, 0, vec![(0.0, 0.0); 4]));
}

#[tokio::test(start_paused = true)]
async fn warming_runs_in_the_background_and_says_what_it_could_not_do() {
    let (_, origin) = start(Duration::MAX, Habits::default());
    for (key, blocks) in [("d/a", 3), ("d/b", 2), ("d/c", 100), ("e/part-0", 1), ("e/part-1/a", 1)] {
        origin.store.insert(key, noise(blocks * BLOCK, blocks));
    }
    let fs = over(&origin, builder().cache_memory(50 * BLOCK));
    fs.confine("t://b").unwrap();
    for (url, blocks, error) in [
        ("t://b/d/a", 3, None),
        ("t://b/d/[ab]", 5, None),
        ("t://b/d", 0, Some("the data does not fit")),
        ("t://b/x*", 0, Some("no file matches")),
        ("t://b/e/part-", 2, None),
    ] {
        let warming = warm(&fs, url).await;
        assert_eq!((warming.done_bytes, warming.total_bytes), (blocks * BLOCK, blocks * BLOCK), "{url}");
        assert_eq!(warming.error.is_some(), error.is_some(), "{warming:?}");
        assert!(warming.error.unwrap_or_default().contains(error.unwrap_or("")), "{url}");
    }
    assert_eq!(metric(&fs, "weir_read_stalled_seconds_total", ""), 0.0);
    assert_eq!(fs.snapshot().urls, ["t://b/d/a", "t://b/d/b", "t://b/e/part-0", "t://b/e/part-1/a"]);
    cat(&fs, "t://b/d/b").await.unwrap();
    assert_eq!(fs.snapshot().read_bytes.memory, 2 * BLOCK);
    for url in ["", "unknown://b/a"] {
        assert!(matches!(command(&fs, Command::Warm { url: url.into() }), Err(Refusal::Invalid(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn warming_can_be_cancelled() {
    let origin =
        Arc::new(tensorweir_filesystem::MemoryBackend::new().with_delay(Duration::from_secs(5), 1 << 30));
    origin.insert("a", "x");
    let fs = builder().scheme("t", move |_| Ok(origin.clone())).build().unwrap();
    fs.confine("t://b").unwrap();
    command(&fs, Command::Warm { url: "t://b/a".into() }).unwrap();
    command(&fs, Command::CancelWarming).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let warming = fs.snapshot().warming.unwrap();
    assert_eq!((warming.is_running, warming.error.as_deref()), (false, Some("it was cancelled")));
}

fn is_refused(fs: &FileSystem, url: &str) -> bool {
    let commands = [Command::Warm { url: url.into() }, Command::Evict { url: url.into() }];
    commands
        .into_iter()
        .all(|it| matches!(command(fs, it), Err(Refusal::Invalid(why)) if why.contains("is not among")))
}

#[tokio::test(start_paused = true)]
async fn commands_stay_within_what_a_node_serves() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    for key in ["served/a", "served/b", "served-not/a", "served"] {
        origin.store.insert(key, "x");
    }
    fs.confine("T://b/served").unwrap();
    for key in ["", "*", "served*", "served-not/a", "served/../a", "served/{..,x}/a", r"served/*/\.\./a"] {
        assert!(is_refused(&fs, &format!("t://b/{key}")), "{key}");
    }
    assert!(
        ["t://other/served/a", "Cargo.toml", "http://127.0.0.1:1/a"].iter().all(|url| is_refused(&fs, url))
    );
    assert_eq!(fs.snapshot().origin_requests, 0);
    for (url, files) in [("t://b/served", 2), ("t://b/served/[a]", 1)] {
        assert_eq!(warm(&fs, url).await.files, files);
    }
}

#[cfg(feature = "http")]
#[test]
fn commands_stay_under_the_path_of_a_served_web_server() {
    let fs = builder().build().unwrap();
    fs.confine("http://127.0.0.1:1/files").unwrap();
    for path in ["other", "files/%2E%2e%2Fother", r"files/..\other", "files/a?delete"] {
        assert!(is_refused(&fs, &format!("http://127.0.0.1:1/{path}")), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn commands_stay_within_what_a_job_has_come_across() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    for key in ["d/train-0", "d/train-1", "d/private"] {
        origin.store.insert(key, "x");
    }
    fs.glob("t://b/d/train-*").await.unwrap();
    assert!(["t://b/d/private", "t://b/d/p*", "t://other", "/"].iter().all(|url| is_refused(&fs, url)));
    for (url, files) in [("t://b/d", 2), ("t://b/d/*-1", 1), ("t://b/d/train-0", 1)] {
        assert_eq!(warm(&fs, url).await.files, files);
    }
    assert_eq!(fs.snapshot().urls, ["t://b/d/train-0", "t://b/d/train-1"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_served_folder_is_warmed_by_its_path_and_not_through_links() {
    let (dir, fs) = (tempfile::tempdir().unwrap(), builder().build().unwrap());
    let path = dir.path().canonicalize().unwrap().to_str().unwrap().to_owned();
    std::fs::write(dir.path().join("a"), "hello").unwrap();
    std::os::unix::fs::symlink(env!("CARGO_MANIFEST_DIR"), dir.path().join("out")).unwrap();
    fs.confine(&path).unwrap();
    for (name, files) in [("a", 1), ("out/Cargo.toml", 0)] {
        assert_eq!(warm(&fs, &format!("{path}/{name}")).await.files, files);
    }
}

#[tokio::test]
async fn a_tenth_more_than_the_working_set_holds_it_in_either_tier() {
    for (files, size) in [(300, 100), (100, BLOCK), (3, 70 * BLOCK + 1)] {
        let (dir, origin) = (tempfile::tempdir().unwrap(), Arc::new(Unruly::default()));
        (0..files).for_each(|file| origin.store.insert(file.to_string(), noise(size, file)));
        let epoch = async |fs: &FileSystem| {
            let before = fs.snapshot().origin_bytes;
            for file in 0..files {
                cat(fs, &format!("t://b/{file}")).await.unwrap();
            }
            fs.flush_disk().await;
            fs.snapshot().origin_bytes - before
        };
        let measure = async |memory| {
            let fs = over(&origin, builder().cache_memory(memory));
            epoch(&fs).await;
            (fs.snapshot().working_set_bytes, fs.snapshot().working_set_disk_bytes)
        };
        let (memory, disk) = measure(8 * BLOCK).await;
        assert_eq!(measure(0).await, (memory, disk));

        let fs = over(&origin, builder().cache_memory(memory + memory / 10));
        assert_eq!([epoch(&fs).await, epoch(&fs).await], [files * size, 0]);
        assert_eq!(fs.snapshot().memory.used_bytes, memory);

        let stored = || over(&origin, builder().cache_dir(dir.path()).cache_disk(disk + disk / 10));
        assert_eq!([epoch(&stored()).await, epoch(&stored()).await], [files * size, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_changes_is_in_the_working_set_once_at_its_latest_size() {
    let (fs, origin) = start(Duration::ZERO, Habits::default());
    for (seed, blocks) in [8, 8, 2].into_iter().enumerate() {
        origin.store.insert("a", noise(blocks * BLOCK, seed as u64));
        cat(&fs, "t://b/a").await.unwrap();
        let snapshot = fs.snapshot();
        assert_eq!(snapshot.working_set_bytes, snapshot.memory.used_bytes);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn what_was_read_in_a_confined_folder_is_named_by_its_path() {
    let (dir, fs) = (tempfile::tempdir().unwrap(), builder().build().unwrap());
    let path = dir.path().canonicalize().unwrap();
    std::fs::write(path.join("a"), "hello").unwrap();
    cat(&fs, &(fs.confine(path.to_str().unwrap()).unwrap() + "a")).await.unwrap();
    assert_eq!(fs.snapshot().urls, [format!("file://{}/a", path.display())]);
    assert_eq!(query(&fs, "", "").files[0].cached_bytes, 5);
}
