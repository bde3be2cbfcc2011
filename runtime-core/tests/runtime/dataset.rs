use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tensorweir_filesystem::{FileSystem, MemoryBackend, blocking};
use tensorweir_inspect::Snapshot;
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::data::Interleave;
use tensorweir_runtime_core::tfrecord::{OnDamage, Record, RecordWriter};
use tensorweir_runtime_core::{Context, DType, Dataset, ErrorKind, Result, Schema, Tensor};

use crate::stages::eventually;
use crate::{assert_fails, context, fixture};

fn with_files(registry: &Registry) -> Context {
    let files = FileSystem::builder().registry(registry.clone()).anonymous(true).build().unwrap();
    Context::builder()
        .registry(registry.clone())
        .filesystem(blocking::FileSystem::new(files).unwrap())
        .build()
        .unwrap()
}

fn files(names: &[&str]) -> Dataset<String> {
    Dataset::files(names.iter().map(|name| fixture(name).display().to_string()))
}

#[test]
fn files_become_tensors_and_are_counted() {
    let registry = Registry::new();
    let context = with_files(&registry);
    let schema = Schema::new().fixed("image", DType::String, []).fixed("label", DType::I64, []);
    let batches =
        files(&["plain.tfrecord", "empty.tfrecord", "[gz][zl]i[pb].tfrecord.*"]).records().batch(25);
    let batches = batches.prefetch(2).map(move |context, batch| {
        let parsed = context.parse_example(&batch.payloads.into(), &schema)?;
        let images = context.decode_raw(&parsed.dense("image")?, DType::U8)?;
        Ok((images.shape().to_string(), context.sum(&parsed.dense("label")?, ..)?.to_scalar::<i64>()?))
    });
    for _ in 0..2 {
        let (shapes, sums): (Vec<_>, Vec<_>) = batches.iter(&context).map(Result::unwrap).unzip();
        assert_eq!(shapes, ["[25, 784]", "[25, 784]", "[10, 784]"]);
        assert_eq!(sums.iter().sum::<i64>(), 4 * 60);
    }
    let runtime = registry.sources().into_iter().find(|(name, _)| name == "runtime").unwrap().1.snapshot();
    let Snapshot::Runtime(runtime) = runtime else { panic!("{runtime:?}") };
    let size = fixture("plain.tfrecord").metadata().unwrap().len();
    assert_eq!((runtime.records, runtime.record_bytes), (120, 6 * (size - 20 * 16)));
    assert!(runtime.input_wait_seconds > 0.0);
    let text = registry.encode_text();
    assert!(text.contains("weir_records_total 120\n"), "{text}");
    assert!(text.contains("weir_op_duration_seconds_count{op=\"DecodeRaw\"} 6\n"), "{text}");
}

#[test]
fn good_records_come_before_the_error_and_nothing_after() {
    let context = with_files(&Registry::new());
    let mut batches =
        files(&["bad_data.tfrecord", "plain.tfrecord"]).records().batch(5).prefetch(4).iter(&context);
    assert_eq!([(); 2].map(|()| batches.next().unwrap().unwrap().locations.len()), [5, 2]);
    assert_fails(batches.next().unwrap(), "bad_data.tfrecord: record 8 at offset");
    assert!(batches.next().is_none());
    assert_eq!(files(&["none-*"]).iter(&context).next().unwrap().unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn dropping_an_iterator_stops_its_threads() {
    let produced = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&produced);
    let numbers = Dataset::from_items(0..1000).map(move |_, _| Ok(counter.fetch_add(1, Ordering::Relaxed)));
    let mut iter = numbers.prefetch(2).prefetch(3).iter(&context());
    assert_eq!(iter.next().unwrap().unwrap(), 0);
    drop(iter);
    assert_eq!(Arc::strong_count(&produced), 1, "a thread still holds the stage");
    assert!(produced.load(Ordering::Relaxed) <= 1 + 2 + 3);
}

#[test]
fn damage_can_be_skipped_and_is_counted() {
    let context = with_files(&Registry::new());
    let names = ["bad_data.tfrecord", "bad_length.tfrecord", "plain.tfrecord"];
    let records = files(&names).records_with(OnDamage::Skip).iter(&context).map(Result::unwrap).count();
    assert_eq!((records, context.snapshot().damaged_records), (58, 2));
}

#[test]
fn parse_names_the_record_at_fault() {
    let context = with_files(&Registry::new());
    let first = |name| {
        let schema = Schema::new().fixed(name, DType::I64, []);
        files(&["plain.tfrecord"]).records().batch(7).parse(schema).iter(&context).next().unwrap()
    };
    assert_eq!(first("label").unwrap().dense("label").unwrap().shape().to_string(), "[7]");
    assert_fails(first("missing"), "plain.tfrecord: record 1 at offset 0");
}

/// File `n` has `64 << n` bytes, so the number of bytes downloaded tells which files were.
#[test]
fn the_cache_is_told_which_files_come_next() {
    type Read = fn(Dataset<String>) -> Dataset<Record>;
    let reads: [Read; 2] = [Dataset::records, |urls| urls.interleave_records(Interleave::new(2))];
    let choices: [fn(Dataset<String>) -> Dataset<String>; 2] =
        [|urls| urls.shuffle(12, 7), |urls| urls.shard(2, 1)];
    for read in reads {
        for choose in choices {
            let origin = Arc::new(MemoryBackend::default());
            let bucket = Arc::clone(&origin);
            let builder = FileSystem::builder().registry(Registry::new()).anonymous(true);
            let builder = builder.scheme("t", move |_| Ok(bucket.clone()));
            let fs = blocking::FileSystem::new(builder.build().unwrap()).unwrap();
            for n in 0..12 {
                let mut writer = RecordWriter::new(Vec::new());
                writer.write(&vec![0; (64 << n) - 16]).unwrap();
                origin.insert(format!("{n:02}"), writer.finish().unwrap());
            }
            let context =
                Context::builder().registry(Registry::new()).filesystem(fs.clone()).build().unwrap();
            let urls = || choose(Dataset::files(["t://b/*"]));
            let size = |url: Result<String>| 64 << url.unwrap()["t://b/".len()..].parse::<u64>().unwrap();
            let expected: u64 = urls().iter(&context).take(9).map(size).sum();

            let mut records = read(urls()).iter(&context);
            records.next().unwrap().unwrap();
            eventually(|| fs.snapshot().origin_bytes == expected);
        }
    }
}

#[test]
fn batches_stack_or_name_what_differs() {
    let pairs =
        Dataset::from_items([2, 2, 3].map(|length| (Tensor::scalar(length), Tensor::vector(0..length))));
    let first = |size| pairs.clone().batch(size).iter(&context()).next().unwrap();
    assert_eq!(first(2).unwrap(), (Tensor::vector([2, 2]), Tensor::new([2, 2], vec![0, 1, 0, 1]).unwrap()));
    assert_fails(first(3), "component 1: cannot stack int32 [2] with int32 [3]");
    assert_fails(first(0), "at least 1");
}
