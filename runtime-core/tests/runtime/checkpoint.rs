//! Bundles to and from TensorFlow, damaged ones, and crashes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::{fs, slice};

use async_trait::async_trait;
use tensorweir_filesystem::backend::{
    Failure, GetReply, GetRequest, ListPage, ListRequest, Part, Payload, WriteBackend,
};
use tensorweir_filesystem::{
    Attributes, Backend, Condition, FileSystem, MemoryBackend, Metadata, WriteOptions, blocking,
};
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::checkpoint::{Manager, Reader, Writer};
use tensorweir_runtime_core::{Bytes, Context, DType, Error, ErrorKind, Result, Tensor, Variable};

use crate::{assert_fails, fixture};

const SUFFIXES: [&str; 2] = [".index", ".data-00000-of-00001"];

/// A context that has the disk, and `store` as `mem://`.
fn context_on(store: Arc<dyn Backend>) -> Context {
    let fs = FileSystem::builder().registry(Registry::new()).scheme("mem", move |_| Ok(store.clone()));
    let fs = blocking::FileSystem::new(fs.build().unwrap()).unwrap();
    Context::builder().registry(Registry::new()).filesystem(fs).build().unwrap()
}

fn context() -> Context {
    context_on(Arc::new(MemoryBackend::new()))
}

fn prefix(name: &str) -> String {
    fixture("checkpoints").join(name).display().to_string()
}

/// The same as in `bundles.py`.
fn tensors(cx: &Context) -> Vec<(String, Tensor)> {
    use DType::*;
    let numbers = Tensor::new([2, 3], vec![0, 1, 2, 3, 4, 100]).unwrap();
    let cast =
        |dtype| (format!("types/{dtype}"), cx.cast(&numbers, dtype).unwrap().tensor().unwrap().clone());
    let mut all = Vec::from([F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool].map(cast));
    all.extend((0..20).map(|number| (format!("layers/{number}"), Tensor::scalar(number as f32))));
    let words = [&b""[..], b"weir", b"\x00\xff", &[b'x'; 200]].map(Bytes::from_static);
    all.push(("empty".into(), Tensor::zeros(F32, [0, 3]).unwrap()));
    all.push(("words".into(), Tensor::new([2, 2], words.into()).unwrap()));
    all
}

fn write(cx: &Context, prefix: &str, tensors: &[(String, Tensor)]) -> Result<()> {
    let mut writer = Writer::create(cx, prefix)?;
    tensors.iter().try_for_each(|(name, tensor)| writer.add(name, tensor))?;
    writer.finish()
}

#[test]
fn it_reads_what_tensorflow_wrote_and_what_we_once_did() {
    let cx = context();
    for name in ["tensorflow", "ours"] {
        let reader = Reader::open(&cx, &prefix(name)).unwrap();
        for (name, tensor) in tensors(&cx) {
            assert_eq!(reader.read(&name).unwrap(), tensor, "{name}");
        }
    }
    let reader = Reader::open(&cx, &prefix("tensorflow")).unwrap();
    assert_eq!(reader.names().count(), tensors(&cx).len() + 2);
    assert_eq!(
        reader.read("complex").unwrap(),
        Tensor::scalar(tensorweir_runtime_core::Complex::new(0.0, 1.0))
    );
    assert_eq!(reader.read("partitioned").unwrap(), Tensor::vector([1_f32; 4]));
    assert_eq!(reader.read_slice("partitioned", "4 1,2").unwrap(), Tensor::vector([1_f32; 2]));
    assert_fails(reader.read_slice("partitioned", "4 3,2"), "is no slice of shape [4]");
    assert_eq!(reader.read("absent").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_folder_of_the_first_format_is_resumed() {
    let (cx, folder) = (context(), tempfile::tempdir().unwrap());
    for suffix in SUFFIXES {
        fs::copy(prefix("ours") + suffix, folder.path().join(format!("ckpt-7{suffix}"))).unwrap();
    }
    let manager = Manager::new(&cx, folder.path().to_string_lossy());
    let reader = manager.latest().unwrap().unwrap();
    assert_eq!(reader.names().count(), tensors(&cx).len());
    for (name, tensor) in tensors(&cx) {
        assert_eq!(reader.read(&name).unwrap(), tensor, "{name}");
    }
    let target = variables(&cx, [("layers/19", 0.0)]);
    manager.restore(&target).unwrap();
    assert_eq!(value(&cx, &target[0]), 19.0);
    assert!(manager.save(&target).unwrap().ends_with("ckpt-8"));
}

/// `bundles.py check` has TensorFlow read these bytes.
#[test]
fn it_writes_the_bytes_that_tensorflow_is_known_to_read() {
    let (cx, folder) = (context(), tempfile::tempdir().unwrap());
    let written = folder.path().join("ours").display().to_string();
    write(&cx, &written, &tensors(&cx)).unwrap();
    for suffix in SUFFIXES {
        let [new, old] = [written.clone(), prefix("ours")].map(|prefix| fs::read(prefix + suffix).ok());
        assert!(new == old, "see {}", folder.keep().display());
    }
    assert_eq!(write(&cx, &written, &[]).unwrap_err().kind(), ErrorKind::AlreadyExists);
}

#[test]
fn a_large_tensor_comes_back_and_a_refused_one_spoils_nothing() {
    let (cx, large) = (context(), Tensor::vector(0..300_000));
    let mut writer = Writer::create(&cx, "mem://runs/a").unwrap();
    writer.add("large", &large).unwrap();
    assert_fails(writer.add("large", &large), "\"large\" already");
    assert_fails(writer.add("", &large), "cannot name a tensor");
    writer.finish().unwrap();
    assert_eq!(Reader::open(&cx, "mem://runs/a").unwrap().read("large").unwrap(), large);
}

#[test]
fn of_two_writers_of_one_prefix_the_second_fails_and_spoils_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (cx, prefix) = (context(), format!("{}/both", folder.path().display()));
    let tensors = tensors(&cx);
    let [mut first, mut second] = [(); 2].map(|()| Writer::create(&cx, &prefix).unwrap());
    first.add("a", &tensors[0].1).unwrap();
    second.add("b", &tensors[1].1).unwrap();
    first.finish().unwrap();
    assert_eq!(second.finish().unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(Reader::open(&cx, &prefix).unwrap().read("a").unwrap().shape(), tensors[0].1.shape());
}

#[test]
fn a_changed_or_missing_byte_is_an_error_that_names_the_file() {
    let (store, folder) = (Arc::new(MemoryBackend::new()), tempfile::tempdir().unwrap());
    let (cx, sound) = (context_on(store.clone()), folder.path().join("a").display().to_string());
    let words = Tensor::vector(["one", "two"].map(Bytes::from));
    let tensors = [("a".to_owned(), Tensor::vector([1, 2])), ("b".to_owned(), words)];
    write(&cx, &sound, &tensors).unwrap();
    let files = SUFFIXES.map(|suffix| (suffix, fs::read(format!("{sound}{suffix}")).unwrap()));

    for (suffix, bytes) in &files {
        for (at, is_cut) in (0..bytes.len()).flat_map(|at| [(at, false), (at, true)]) {
            let (key, mut damaged) = (format!("{at}-{is_cut}-{}", bytes.len()), bytes.clone());
            damaged[at] ^= 0x81;
            damaged.truncate(if is_cut { at } else { bytes.len() });
            files.iter().for_each(|(suffix, bytes)| store.insert(format!("{key}{suffix}"), bytes.clone()));
            store.insert(format!("{key}{suffix}"), damaged);
            let reader = Reader::open(&cx, &format!("mem://runs/{key}"));
            match reader.and_then(|reader| Ok([reader.read("a")?, reader.read("b")?])) {
                Ok(read) => {
                    let padding = bytes.len().saturating_sub(44)..bytes.len() - 8;
                    assert!(*suffix == ".index" && !is_cut && padding.contains(&at), "{key}{suffix}");
                    assert_eq!(read, tensors.clone().map(|(_, tensor)| tensor));
                }
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
                    assert!(error.to_string().contains(&format!("{key}{suffix}")), "{error}");
                }
            }
        }
    }
}

fn variables<const N: usize>(
    cx: &Context,
    values: [(&'static str, f32); N],
) -> [(&'static str, Variable); N] {
    values.map(|(name, value)| (name, cx.variable(Tensor::scalar(value)).unwrap()))
}

fn value(cx: &Context, (_, variable): &(&str, Variable)) -> f32 {
    variable.read(cx).unwrap().to_scalar().unwrap()
}

fn children(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names
}

#[test]
fn the_manager_keeps_the_last_few_and_passes_over_damage() {
    let (cx, root) = (context(), tempfile::tempdir().unwrap());
    let folder = root.path().join("new/run");
    let (manager, target) =
        (Manager::new(&cx, folder.to_string_lossy()).keep(2), variables(&cx, [("w", 0.0)]));
    assert_eq!(manager.restore(&target).unwrap(), None);
    for step in 1..=10 {
        manager.save(&variables(&cx, [("w", step as f32)])).unwrap();
        fs::write(folder.join("ckpt-1.notes"), "mine").unwrap();
    }
    let shard = |number| format!("ckpt-{number}{}", SUFFIXES[1]);
    assert_eq!(children(&folder), ["ckpt-1.notes", &shard(10), "ckpt-10.index", &shard(9), "ckpt-9.index"]);
    assert!(manager.restore(&target).unwrap().unwrap().ends_with("ckpt-10"));

    let manager = || Manager::new(&context(), folder.to_string_lossy());
    fs::write(folder.join(shard(10)), "").unwrap();
    manager().restore(&target).unwrap();
    assert_eq!(value(&cx, &target[0]), 9.0);
    fs::write(folder.join("ckpt-9.index"), "").unwrap();
    assert_fails(manager().restore(&target), &shard(10));
}

#[test]
fn restoring_changes_all_variables_or_none() {
    let cx = context();
    let manager = Manager::new(&cx, "mem://runs/7/");
    manager.save(&variables(&cx, [("a", 1.0), ("b", 2.0)])).unwrap();
    let [first] = variables(&cx, [("a", 0.0)]);
    for (name, initial, expected) in [
        ("c", Tensor::scalar(0_f32), "tensor \"c\": there is none"),
        ("b", Tensor::scalar(0_f64), "it is float32 [], but the variable is float64 []"),
        ("b", Tensor::vector([0_f32]), "but the variable is float32 [1]"),
    ] {
        assert_fails(manager.restore(&[first.clone(), (name, cx.variable(initial).unwrap())]), expected);
        assert_eq!(value(&cx, &first), 0.0);
    }
    manager.restore(slice::from_ref(&first)).unwrap();
    assert_eq!(value(&cx, &first), 1.0);
}

#[test]
fn a_crash_at_any_write_leaves_a_whole_checkpoint_and_the_next_save_tidies_up() {
    let save = |cx: &Context, step| {
        Manager::new(cx, "mem://runs/7").keep(1).save(&variables(cx, [("a", step), ("b", -step)]))
    };
    let mut restored = Vec::new();
    for writes in 0..=4 {
        let store = Arc::new(MemoryBackend::new());
        save(&context_on(store.clone()), 1.0).unwrap();
        let doomed = Arc::new(Doomed { store: store.clone(), writes: AtomicI64::new(writes) });
        let outcome = save(&context_on(doomed.clone()), 2.0);
        assert_eq!(doomed.writes.load(Ordering::Relaxed) < 0, writes < 4, "a save is four writes");

        let cx = context_on(store.clone());
        let target = variables(&cx, [("a", 0.0), ("b", 0.0)]);
        Manager::new(&cx, "mem://runs/7").restore(&target).unwrap();
        assert_eq!(value(&cx, &target[0]), -value(&cx, &target[1]));
        restored.push((outcome.is_ok(), value(&cx, &target[0])));

        save(&cx, 3.0).unwrap();
        let fs = FileSystem::builder().registry(Registry::new()).scheme("mem", move |_| Ok(store.clone()));
        let left = blocking::FileSystem::new(fs.build().unwrap()).unwrap().children("mem://runs/7").unwrap();
        assert_eq!(left.len(), 2, "{left:?}");
    }
    assert_eq!(restored, [(false, 1.0), (false, 1.0), (true, 2.0), (true, 2.0), (true, 2.0)]);
}

/// A store as a process sees it that dies after so many writes.
#[derive(Debug)]
struct Doomed {
    store: Arc<MemoryBackend>,
    writes: AtomicI64,
}

impl Doomed {
    fn alive(&self) -> Result<&MemoryBackend> {
        let is_alive = self.writes.fetch_sub(1, Ordering::Relaxed) > 0;
        is_alive.then_some(&*self.store).ok_or_else(|| Error::new(ErrorKind::Denied, "crashed"))
    }
}

type Attempt<T> = Result<T, Failure>;

#[async_trait]
impl Backend for Doomed {
    async fn head(&self, key: &str) -> Attempt<Metadata> {
        self.store.head(key).await
    }
    async fn get(&self, key: &str, request: &GetRequest) -> Attempt<GetReply> {
        self.store.get(key, request).await
    }
    async fn list(&self, request: &ListRequest) -> Attempt<ListPage> {
        self.store.list(request).await
    }
    async fn writable(&self) -> Attempt<&dyn WriteBackend> {
        Ok(self)
    }
}

#[async_trait]
impl WriteBackend for Doomed {
    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Attempt<Metadata> {
        self.alive()?.put(key, payload, options).await
    }
    async fn delete(&self, key: &str) -> Attempt<()> {
        self.alive()?.delete(key).await
    }
    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Attempt<String> {
        self.alive()?.begin_upload(key, attributes).await
    }
    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Attempt<String> {
        self.alive()?.put_part(key, id, part).await
    }
    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Attempt<Option<String>> {
        self.alive()?.complete_upload(key, id, parts, condition).await
    }
    async fn abort_upload(&self, key: &str, id: &str) -> Attempt<()> {
        self.alive()?.abort_upload(key, id).await
    }
}
