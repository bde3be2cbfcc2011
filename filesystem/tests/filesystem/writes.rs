//! Writes that fail, stall or race with reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tensorweir_filesystem::backend::{
    Failure, GetReply, GetRequest, ListPage, ListRequest, Part, Payload, WriteBackend,
};
use tensorweir_filesystem::{
    Attributes, Backend, Condition, Error, ErrorKind, FileSystem, MemoryBackend, Metadata, WriteOptions,
};
use tensorweir_inspect::Command;
use tokio::time::sleep;

use crate::{builder, cat};

const URL: &str = "t://b/a";
const SECOND: Duration = Duration::from_secs(1);

/// Answers to reads are a second old when they arrive, and a part takes longer than the idle timeout.
#[derive(Debug, Default)]
struct Distant {
    store: MemoryBackend,
    loses_a_reply: AtomicBool,
    delays_a_head: AtomicBool,
}

async fn late<T>(answer: T) -> T {
    sleep(SECOND).await;
    answer
}

#[async_trait]
impl Backend for Distant {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        let answer = self.store.head(key).await;
        if self.delays_a_head.swap(false, Ordering::Relaxed) {
            sleep(2 * SECOND).await;
        }
        late(answer).await
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        late(self.store.get(key, request).await).await
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        late(self.store.list(request).await).await
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
    }
}

#[async_trait]
impl WriteBackend for Distant {
    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Result<Metadata, Failure> {
        let written = self.store.put(key, payload, options).await;
        let lost = Error::new(ErrorKind::Unavailable, "connection reset");
        if self.loses_a_reply.swap(false, Ordering::Relaxed) { Err(lost.into()) } else { written }
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.store.delete(key).await
    }

    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Result<String, Failure> {
        late(self.store.begin_upload(key, attributes).await).await
    }

    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Result<String, Failure> {
        sleep(SECOND * (part.payload.content_length() >> 15) as u32).await;
        self.store.put_part(key, id, part).await
    }

    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Result<Option<String>, Failure> {
        self.store.complete_upload(key, id, parts, condition).await
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Result<(), Failure> {
        self.store.abort_upload(key, id).await
    }
}

fn start() -> (FileSystem, Arc<Distant>) {
    let origin = Arc::new(Distant::default());
    origin.store.insert("a", "old");
    let backend = Arc::clone(&origin);
    (builder().stat_ttl(Duration::MAX).scheme("t", move |_| Ok(backend.clone())).build().unwrap(), origin)
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_lands_after_a_write_does_not_hide_it() {
    let (fs, _) = start();
    let mut writer = fs.create(URL).await.unwrap();
    writer.write("newer").await.unwrap();
    let write = async {
        sleep(SECOND / 2).await;
        writer.finish().await.unwrap()
    };
    let (listed, stat, checked, _) = tokio::join!(fs.list("t://b"), fs.stat(URL), fs.revalidate(URL), write);
    assert_eq!([listed.unwrap()[0].metadata.size, stat.unwrap().size, checked.unwrap().size], [3; 3]);
    assert_eq!(fs.stat(URL).await.unwrap().size, 5);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_lands_after_a_failed_read_does_not_bring_its_version_back() {
    let (fs, origin) = start();
    let old = fs.open_with_attributes(URL, None).await.unwrap();
    fs.registry().sources()[0].1.command(&Command::Evict { url: URL.to_owned() }).unwrap();
    origin.delays_a_head.store(true, Ordering::Relaxed);
    let read = async {
        sleep(SECOND / 2).await;
        origin.store.insert("a", "newer");
        old.read(0..3).await
    };
    let (stat, read) = tokio::join!(fs.stat(URL), read);
    assert_eq!((stat.unwrap().size, read.unwrap_err().kind()), (3, ErrorKind::Changed));
    assert_eq!(cat(&fs, URL).await.unwrap(), b"newer");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_is_lost_is_no_conflict_and_is_seen() {
    let (fs, origin) = start();
    assert_eq!(cat(&fs, URL).await.unwrap(), b"old");
    let mut writer = fs.append(URL).await.unwrap();
    writer.write("er").await.unwrap();
    origin.loses_a_reply.store(true, Ordering::Relaxed);
    assert_eq!(writer.finish().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(cat(&fs, URL).await.unwrap(), b"older");
    origin.loses_a_reply.store(true, Ordering::Relaxed);
    assert_eq!(fs.write(URL, "retried").await.unwrap().size, 7);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_or_refused_write_leaves_the_old_object_and_no_upload() {
    let (fs, origin) = start();
    // While the upload is being begun, and while a part is being sent.
    for patience in [SECOND * 3 / 2, SECOND * 5] {
        tokio::time::timeout(patience, fs.write(URL, vec![0; 9 << 20])).await.unwrap_err();
        assert_eq!(origin.store.unfinished_uploads(), 1);
        sleep(SECOND * 20).await;
        assert_eq!(origin.store.unfinished_uploads(), 0);
    }
    let mut writer =
        fs.create_with(URL, WriteOptions::default().condition(Condition::IfAbsent)).await.unwrap();
    writer.write(vec![0; 9 << 20]).await.unwrap();
    assert_eq!(writer.finish().await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!((origin.store.unfinished_uploads(), cat(&fs, URL).await.unwrap()), (0, b"old".to_vec()));
}

#[tokio::test(start_paused = true)]
async fn flushing_forgets_what_others_have_changed() {
    let (fs, origin) = start();
    cat(&fs, URL).await.unwrap();
    origin.store.insert("a", "new");
    assert_eq!(cat(&fs, URL).await.unwrap(), b"old");
    fs.clear_caches();
    assert_eq!(cat(&fs, URL).await.unwrap(), b"new");
}

#[test]
fn a_dropped_blocking_writer_leaves_nothing_on_disk() {
    use std::io::Write;
    let folder = tempfile::tempdir().unwrap();
    let fs =
        tensorweir_filesystem::blocking::FileSystem::new(builder().write_memory(0).build().unwrap()).unwrap();
    let mut writer = fs.create(folder.path().join("a").to_str().unwrap()).unwrap();
    writer.write_all(&vec![1; 9 << 20]).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    drop((fs, writer));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
