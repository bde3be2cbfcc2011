//! The examples about files, stores, checkpoints and datasets.

use std::sync::Arc;

use tensorweir::filesystem::object_store::aws::AmazonS3Builder;
use tensorweir::filesystem::object_store::memory::InMemory;
use tensorweir::filesystem::object_store::{ObjectStoreExt, path::Path};
use tensorweir::filesystem::{FileSystemBuilder, MemoryBackend};
use tensorweir::runtime::data::Interleave;
use tensorweir::runtime::example::ExampleBuilder;
use tensorweir::runtime::tfrecord::RecordWriter;
use tensorweir::runtime::{Context, DType, Dataset, Schema, Tensor, checkpoint};

use crate::{Outcome, context, filesystem, filled};

#[tokio::test]
async fn a_store_is_wrapped() -> Outcome {
    let (store, path) = (InMemory::new(), Path::from("a"));
    store.put(&path, "hello".into()).await?;
    let cached = example!("README-1");
    assert_eq!(cached.get(&path).await?.bytes().await?, "hello");

    let cached = example!("object-store-1");
    assert!(!cached.may_persist());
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
    let file = example!("filesystem-1");
    assert_eq!(file.read(0..4).await?, "2024");
    Ok(())
}

#[tokio::test]
async fn a_plan_is_made() -> Outcome {
    let (fs, _) = filesystem();
    example!("eviction-1");
    Ok(())
}

#[tokio::test]
async fn files_are_written() -> Outcome {
    let ((fs, _), config, chunk) = (filesystem(), "{}", vec![7; 100]);
    example!("writing-1");
    assert_eq!(fs.stat("s3://runs/7/config.json").await?.size, 2);
    assert_eq!(fs.stat("s3://runs/7/weights.bin").await?.size, 100);
    Ok(())
}

#[test]
fn checkpoints_are_saved_and_copied() -> Outcome {
    let (cx, _) = context();
    let (weights, bias) = (cx.variable(filled([2], 1.0))?, cx.variable(filled([1], 2.0))?);
    example!("checkpoints-1");
    assert!(checkpoint::Reader::open(&cx, "s3://runs/7/ckpt-1")?.contains("bias"));

    let mut saved = checkpoint::Writer::create(&cx, "s3://models/mlp/variables/variables")?;
    saved.add("scale", &Tensor::scalar(3_f32))?;
    saved.finish()?;
    // An earlier run left its copy here, and a checkpoint is never replaced.
    if std::fs::exists("copy")? {
        std::fs::remove_dir_all("copy")?;
    }
    std::fs::create_dir("copy")?;
    example!("checkpoints-2");
    assert_eq!(checkpoint::Reader::open(&cx, "copy/variables")?.read("scale")?, Tensor::scalar(3_f32));
    Ok(())
}

#[test]
fn a_pipeline_reads_its_shard() -> Outcome {
    let (context, store) = context();
    for name in ["train-0", "train-1"] {
        let mut file = RecordWriter::new(Vec::new());
        for label in 0..200 {
            file.write(&ExampleBuilder::new().bytes("image", [[0; 4]]).int64s("label", [label]).encode())?;
        }
        store.insert(name, file.finish()?);
    }
    let (workers, rank, seed) = (2, 0, 1);
    example!("pipeline-1");
    assert_eq!(context.snapshot().records, 200);
    Ok(())
}

#[expect(dead_code, reason = "it needs a dispatcher")]
fn a_data_service_is_read(cx: Context) -> Outcome {
    example!("data-service-1");
    Ok(())
}
