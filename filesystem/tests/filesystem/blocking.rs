//! The synchronous facade.

use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use tensorweir_filesystem::{Error, ErrorKind, blocking};

use crate::unruly::{Habits, start};
use crate::{BLOCK, noise};

#[test]
fn reads_and_seeks_agree_with_a_cursor() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    let data = noise(4 * BLOCK + 1, 1);
    origin.store.insert("a", data.clone());
    let mut file = blocking::FileSystem::new(fs).unwrap().open("t://b/a").unwrap();
    let (mut reference, mut rng) = (std::io::Cursor::new(data), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let delta = rng.i64(-5000..5000);
        let to = [SeekFrom::Start(rng.u64(..5 * BLOCK)), SeekFrom::Current(delta), SeekFrom::End(delta)]
            [rng.usize(..3)];
        assert_eq!(file.seek(to).ok(), reference.seek(to).ok());
        let (length, mut ours, mut theirs) = (rng.u64(..2 * BLOCK), Vec::new(), Vec::new());
        (&mut file).take(length).read_to_end(&mut ours).unwrap();
        (&mut reference).take(length).read_to_end(&mut theirs).unwrap();
        assert_eq!(ours, theirs);
    }
}

#[tokio::test]
async fn it_works_and_is_dropped_inside_another_runtime() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", noise(300 * BLOCK, 1));
    let fs = blocking::FileSystem::new(fs).unwrap();
    let (mut file, mut bytes) = (fs.open("t://b/a").unwrap(), Vec::new());
    while let Some(chunk) = file.next_chunk().unwrap() {
        bytes.extend(chunk);
    }
    assert_eq!(bytes, noise(300 * BLOCK, 1));
    // More than the budget of the task that this test runs in.
    (0..300).for_each(|_| fs.block_on(tokio::task::coop::consume_budget()));
}

#[test]
fn an_io_error_keeps_its_kind_and_is_not_followed_by_a_false_end() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", noise(2 * BLOCK, 1));
    let mut file = blocking::FileSystem::new(fs).unwrap().open("t://b/a").unwrap();
    origin.store.insert("a", "new");
    for _ in 0..2 {
        assert_eq!(Error::from(file.read_to_end(&mut Vec::new()).unwrap_err()).kind(), ErrorKind::Changed);
    }
}

#[test]
fn a_blocked_thread_is_a_waiting_reader_and_an_announcement_is_none() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", "hello");
    origin.store.insert("b", "hello");
    let fs = blocking::FileSystem::new(fs).unwrap();
    fs.announce("t://b/b");
    fs.open("t://b/a").unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert!(crate::metric(fs.inner(), "weir_read_wait_seconds_total", "origin") >= 0.01);
    assert_eq!(fs.inner().snapshot().urls, ["t://b/a"]);
}
