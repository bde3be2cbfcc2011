//! The examples of `docs/crates.md` and the README.

use std::sync::Arc;

use tensorweir::filesystem::object_store::memory::InMemory;
use tensorweir::filesystem::object_store::{ObjectStoreExt, path::Path};
use tensorweir::filesystem::{FileSystem, MemoryBackend};
use tensorweir::monitoring::{Registry, prometheus};

use crate::{Outcome, filesystem};

#[tokio::test]
async fn a_filesystem_is_built() -> Outcome {
    let fs = example!("crates-1");
    assert!(fs.exists(env!("CARGO_MANIFEST_PATH")).await?);
    Ok(())
}

#[tokio::test]
async fn files_are_read_and_planned() -> Outcome {
    let (fs, store) = filesystem();
    store.insert("train/0", "header");
    let header = example!("crates-2");
    assert_eq!(header, "head");

    example!("crates-3");
    Ok(())
}

#[tokio::test]
async fn files_are_written() -> Outcome {
    let ((fs, _), config, chunk) = (filesystem(), "{}", vec![7; 100]);
    example!("crates-4");
    assert_eq!(fs.stat("s3://runs/7/config.json").await?.size, 2);
    assert_eq!(fs.stat("s3://runs/7/weights.bin").await?.size, 100);
    Ok(())
}

#[tokio::test]
async fn a_scheme_is_added() -> Outcome {
    struct Archive;
    impl Archive {
        #[expect(clippy::new_ret_no_self, reason = "it stands in for the reader's own back end")]
        fn new(bucket: &str) -> MemoryBackend {
            let store = MemoryBackend::new();
            store.insert("train-0", bucket.to_owned());
            store
        }
    }
    let file = example!("crates-5");
    assert_eq!(file.read(0..4).await?, "2024");
    Ok(())
}

#[tokio::test]
async fn a_store_is_wrapped() -> Outcome {
    let (store, path) = (InMemory::new(), Path::from("a"));
    store.put(&path, "hello".into()).await?;
    let store = example!("README-1");
    assert_eq!(store.get(&path).await?.bytes().await?, "hello");

    let store = example!("crates-6");
    assert_eq!(store.get(&path).await?.bytes().await?, "hello");
    assert!(!store.may_persist());
    Ok(())
}

#[test]
fn records_are_written_and_read() -> Outcome {
    example!("crates-7");
    Ok(())
}

#[test]
fn metrics_are_declared() -> Outcome {
    let text = example!("crates-8");
    assert!(text.contains("jobs_runs_total{outcome=\"ok\"} 1"));
    assert!(text.contains("run_seconds_sum 0.25"));
    Ok(())
}

#[test]
fn registries_are_joined() -> Outcome {
    let (ours, theirs) = (Registry::new(), prometheus::Registry::new());
    let collector = prometheus::IntCounter::new("visits_total", "Visits.")?;
    let _joined = example!("crates-9");
    assert!(theirs.gather().iter().any(|family| family.name() == "visits_total"));
    Ok(())
}

#[test]
fn a_dashboard_is_started() -> Outcome {
    example!("crates-10");
    Ok(())
}
