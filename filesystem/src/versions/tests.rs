//! The table by itself: its order, its size, and what it keeps when it is full.

use std::time::{SystemTime, UNIX_EPOCH};

use tensorweir_monitoring::Registry;

use super::*;

struct Rig {
    versions: Arc<Versions>,
    bucket: Arc<Bucket>,
}

impl Rig {
    fn new(rows: usize) -> Self {
        let cache = BlockCache::builder().registry(Registry::new()).build().unwrap();
        let versions = Versions::new(Duration::MAX, Limits { rows, bytes: usize::MAX }, cache);
        let table = Table::new(Arc::clone(&versions.totals));
        let bucket = Arc::new(Bucket { table, renewal: None, archive: None });
        versions.buckets.lock().insert("t://b/".into(), Arc::clone(&bucket));
        Self { versions, bucket }
    }

    fn add(&self, key: &str, version: &Metadata, evidence: Evidence, interest: Interest) {
        let news = Status::new(self.versions.timeline.tick(), State::File, evidence, interest);
        self.versions.learn(&self.bucket.table, key, version, news);
    }

    /// How many of the files were known.
    fn epoch(&self, files: usize) -> usize {
        let is_known = |&at: &usize| {
            let is_known = self.bucket.table.file(&key(at)).is_some();
            if !is_known {
                self.add(&key(at), &version(at), Evidence::Request, Interest::Asked);
            }
            is_known
        };
        (0..files).filter(is_known).count()
    }
}

fn key(at: usize) -> String {
    format!("train/{:03}/{at:08}.jpg", at % 1000)
}

/// As S3 describes it.
fn version(at: usize) -> Metadata {
    let attributes = crate::Attributes { content_type: Some("image/jpeg".into()), ..Default::default() };
    let version = Metadata::file(at as u64, Some(&format!("{at:032x}")));
    Metadata { modified: Some(SystemTime::now()), attributes: Some(attributes.into()), ..version }
}

#[test]
fn the_table_answers_as_a_sorted_map_does() {
    let (rig, mut map, mut rng) = (Rig::new(usize::MAX), BTreeMap::new(), fastrand::Rng::with_seed(1));
    let years = |count: u64| Duration::from_secs(count * 365 * 86_400);
    for step in 0..8000 {
        let key = format!("é{}", rng.u32(..1200));
        if rng.u8(..4) == 0 {
            let removed = Status::removed(rig.versions.timeline.tick());
            rig.bucket.table.learn(&key, &Metadata::default(), removed);
            map.remove(&key);
            continue;
        }
        let mut version = version(step);
        let times = [None, Some(UNIX_EPOCH - years(1)), Some(UNIX_EPOCH + years(900)), version.modified];
        version.modified = times[rng.usize(..4)];
        version.etag.take_if(|_| rng.u8(..8) == 0);
        let user = [("step".to_owned(), (step % 20).to_string())].into();
        version.attributes = rng.bool().then(|| crate::Attributes { user, ..Default::default() }.into());
        rig.add(&key, &version, Evidence::Request, Interest::Asked);
        map.insert(key, version);
    }
    let mut urls = Vec::new();
    rig.versions.visit_shown("", |url| {
        urls.push(url.to_owned());
        ControlFlow::Continue(())
    });
    let shown = urls.iter().map(|url| (url[6..].to_owned(), (*rig.versions.shown(url).unwrap().0).clone()));
    assert_eq!(shown.collect::<Vec<_>>(), map.into_iter().collect::<Vec<_>>());
    assert_eq!(rig.versions.shown_files(), urls.len());
}

fn bytes_beside_names(files: usize) -> usize {
    let rig = Rig::new(usize::MAX);
    rig.epoch(files);
    assert_eq!(rig.versions.shown_files(), files);
    rig.versions.totals.bytes.load(Relaxed) / files - key(0).len()
}

#[test]
fn a_file_costs_under_100_bytes_beside_its_name() {
    let bytes = bytes_beside_names(10_000);
    assert!(bytes < 100, "{bytes}");
}

#[test]
#[ignore = "slow in a debug build, and takes a gigabyte"]
fn ten_million_files_cost_under_100_bytes_each() {
    let bytes = bytes_beside_names(10_000_000);
    println!("{bytes} bytes a file");
    assert!(bytes < 100);
}

#[test]
fn past_the_limit_there_is_a_slope() {
    fastrand::seed(1);
    for (files, least_known) in [(2000, 2000), (2200, 1600), (3000, 1000)] {
        let rig = Rig::new(2000);
        let known = [(); 3].map(|()| rig.epoch(files));
        assert!(known[2] >= least_known && rig.versions.shown_files() <= 2000, "{files}: {known:?}");
    }
}

#[test]
fn a_huge_listing_leaves_the_files_that_are_read() {
    fastrand::seed(1);
    let rig = Rig::new(4000);
    rig.epoch(1000);
    (0..12_000)
        .for_each(|at| rig.add(&format!("logs/{at:05}"), &version(at), Evidence::Listing, Interest::Listed));
    let known = (0..1000).filter(|&at| rig.bucket.table.file(&key(at)).is_some()).count();
    assert!(known >= 950, "{known}");
}

#[test]
fn an_answer_stays_out_after_the_row_of_a_later_write_has_gone() {
    let rig = Rig::new(0);
    let late = Status::new(rig.versions.timeline.tick(), State::File, Evidence::Request, Interest::Asked);
    rig.versions.learn(
        &rig.bucket.table,
        "a",
        &Metadata::default(),
        Status::removed(rig.versions.timeline.tick()),
    );
    assert!(rig.bucket.table.row("a").is_none());
    rig.bucket.table.learn("a", &version(0), late);
    assert!(rig.bucket.table.row("a").is_none());
}
