//! The shared tier: each cache is a node, and all have one simulated server.

pub(crate) mod format;
mod server;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use self::server::{Mood, Server};
use super::*;
use crate::shared::Servers;

const BLOCK: u64 = 16 * KIB;
const SECOND: Duration = Duration::from_secs(1);

fn node(server: &Server) -> BlockCache {
    let servers = Servers { address: "test".into(), connector: Arc::new(server.clone()), has_thread: false };
    BlockCacheBuilder { shared: Some(Ok(servers)), ..builder(BLOCK, 1024) }.build().unwrap()
}

/// Reads all of a file, checks it, and returns how long that took.
async fn read(cache: &BlockCache, origin: &Arc<Origin>, name: &str) -> Duration {
    let began = Instant::now();
    assert!(origin.open(cache, name).read(0..u64::MAX).await.unwrap() == origin.data);
    let took = began.elapsed();
    cache.flush().await;
    took
}

#[tokio::test(start_paused = true)]
async fn nodes_that_start_together_download_once_in_any_order() {
    for (files, size, shuffles) in
        [(3, 200 * BLOCK + 5, false), (3, 200 * BLOCK, true), (50, 99, false), (50, 99, true)]
    {
        let (server, origin) = (Server::default(), Origin::new(size, 1));
        join_all((0..4).map(async |seed| {
            let (cache, mut names) = (node(&server), Vec::from_iter(0..files));
            if shuffles {
                fastrand::Rng::with_seed(seed).shuffle(&mut names);
            }
            for name in names {
                read(&cache, &origin, &name.to_string()).await;
            }
        }))
        .await;
        assert_eq!(origin.take_bytes(), files * size);
    }
}

#[tokio::test(start_paused = true)]
async fn runs_stay_merged_around_the_blocks_of_other_nodes() {
    let (server, origin) = (Server::default(), Origin::new(12 * BLOCK, 1));
    let (first, second) = (origin.open(&node(&server), "a"), node(&server));
    let middle = async {
        first.read(4 * BLOCK..8 * BLOCK).await.unwrap();
        assert!(first.read(0..u64::MAX).await.unwrap() == origin.data);
    };
    tokio::join!(middle, async {
        sleep(LATENCY / 2).await;
        read(&second, &origin, "a").await
    });
    let mut requests = origin.take_requests();
    requests.sort();
    assert_eq!(requests, [0, 4, 8].map(|start| (start * BLOCK, (start + 4) * BLOCK)));
    assert!(second.snapshot().read_bytes.shared >= 4 * BLOCK);
}

#[tokio::test(start_paused = true)]
async fn warming_stores_what_the_tier_lacks_and_can_tell() {
    let (server, origin) = (Server::default(), Origin::new(3 * BLOCK + 5, 1));
    let file = origin.open(&node(&server), "a");
    for _ in ["from the origin", "from memory"] {
        assert_eq!(file.bytes_in_shared_tier().await, 0);
        file.warm(0..u64::MAX, drop).await.unwrap();
        assert_eq!(file.bytes_in_shared_tier().await, file.size());
        server.0.lock().entries.clear();
    }
    assert_eq!(origin.take_bytes(), file.size());
}

#[tokio::test(start_paused = true)]
async fn a_part_of_a_cell_is_shared_as_it_is_or_taken_from_the_whole() {
    let (server, origin) = (Server::default(), Origin::new(4 * MIB, 1));
    let read = async |range: Range<u64>| {
        let servers =
            Servers { address: "test".into(), connector: Arc::new(server.clone()), has_thread: false };
        let cache = BlockCacheBuilder { shared: Some(Ok(servers)), ..builder(MIB, 64) }.build().unwrap();
        assert!(origin.open(&cache, "a").read(range.clone()).await.unwrap() == origin.slice(range));
        cache.flush().await;
        origin.take_bytes()
    };
    assert_eq!([read(5000..6000).await, read(5000..6000).await], [4 * KIB, 0]);
    assert_eq!([read(MIB..2 * MIB).await, read(MIB + 5000..MIB + 6000).await], [MIB, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_entry_is_counted_and_replaced() {
    let (server, origin) = (Server::default(), Origin::new(100, 1));
    read(&node(&server), &Origin::new(100, 2), "other").await;
    let (_, foreign) = server.0.lock().entries.drain().next().unwrap();
    read(&node(&server), &origin, "a").await;
    let (name, good) = server.0.lock().entries.drain().next().unwrap();
    let flipped = (0..good.len()).map(|at| [&good[..at], &[!good[at]], &good[at + 1..]].concat());
    let cut = (0..good.len()).map(|length| good[..length].to_vec());
    for bad in flipped.chain(cut).chain([foreign, good.repeat(2)]) {
        server.0.lock().entries.insert(name, bad);
        let cache = node(&server);
        read(&cache, &origin, "a").await;
        assert_eq!(
            (cache.engine.metrics.corrupt_blocks.value(), cache.snapshot().missed_bytes.damaged),
            (1, 100)
        );
        assert_eq!(server.0.lock().entries[&name], good);
    }
}

/// Sends a file in twenty pieces with a pause before each, unless it is not to be shared.
struct Trickle {
    data: Bytes,
    pause: Duration,
    may_share: bool,
}

impl Fetcher for Trickle {
    fn fetch(&self, _: Range<u64>) -> ByteStream {
        let pieces: Vec<_> = self.data.chunks(self.data.len() / 20).map(Bytes::copy_from_slice).collect();
        let pause = self.pause;
        stream::iter(pieces).then(move |piece| futures::FutureExt::map(sleep(pause), |()| Ok(piece))).boxed()
    }

    fn may_share(&self) -> bool {
        self.may_share
    }
}

fn trickle(cache: &BlockCache, origin: &Origin, pause: Duration, may_share: bool) -> CachedFile {
    let key = FileKey::new("", "a", Signature::new("1", origin.data.len() as u64));
    cache.open(key, Arc::new(Trickle { data: origin.data.clone(), pause, may_share }))
}

#[tokio::test(start_paused = true)]
async fn a_lease_lasts_as_long_as_its_download_gets_on() {
    // The holder's pause, then what the waiter downloads and how many seconds it takes.
    for (pause, downloaded, seconds) in [(1, 0, 19..21), (3600, 1000, 6..9), (4, 1000, 30..31)] {
        let (server, origin) = (Server::default(), Origin::new(1000, 1));
        let holder = trickle(&node(&server), &origin, pause * SECOND, true);
        tokio::spawn(async move { holder.read(0..1000).await });
        sleep(LATENCY).await;
        let took = read(&node(&server), &origin, "a").await.as_secs();
        assert!(seconds.contains(&took), "{took} s with pauses of {pause} s");
        assert_eq!(origin.take_bytes(), downloaded);
    }

    let (server, origin) = (Server::default(), Origin::new(4 * BLOCK, 1));
    origin.faults.lock().push_back(Fault::Refuse(ErrorKind::Denied));
    origin.open(&node(&server), "a").read(0..u64::MAX).await.unwrap_err();
    assert!(read(&node(&server), &origin, "a").await < 2 * LATENCY);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_may_not_be_shared_neither_gives_nor_takes() {
    let (server, origin) = (Server::default(), Origin::new(1000, 1));
    for stored in [0, 1] {
        let cache = node(&server);
        trickle(&cache, &origin, LATENCY, false).read(0..1000).await.unwrap();
        cache.flush().await;
        assert_eq!((cache.snapshot().read_bytes.origin, server.0.lock().entries.len()), (1000, stored));
        read(&node(&server), &origin, "a").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_or_fails_costs_little_and_comes_back() {
    for mood in [Mood::Hung, Mood::Dead, Mood::Slow, Mood::ReadOnly] {
        for is_from_start in [true, false] {
            let (server, origin) = (Server::default(), Origin::new(4 * BLOCK, 1));
            let cache = node(&server);
            if !is_from_start {
                read(&cache, &origin, "before").await;
            }
            server.0.lock().mood = mood;
            let mut took = Duration::ZERO;
            for name in 0..100 {
                took += read(&cache, &origin, &name.to_string()).await;
            }
            let allowed = if mood == Mood::Slow { 5 * SECOND } else { 2 * SECOND };
            assert!(took < 100 * LATENCY + allowed, "{mood:?} cost {took:?}");
            assert_eq!(cache.snapshot().shared.unwrap().up, mood == Mood::ReadOnly);

            server.0.lock().mood = Mood::Well;
            sleep(15 * SECOND).await;
            origin.take_bytes();
            read(&cache, &origin, "after").await;
            read(&node(&server), &origin, "after").await;
            assert_eq!(origin.take_bytes(), 4 * BLOCK);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_server_gets_only_a_trickle_and_what_other_nodes_wait_for() {
    let (server, origin) = (Server::default(), Origin::new(BLOCK, 1));
    server.0.lock().capacity = 100 * BLOCK;
    let cache = node(&server);
    for name in 0..500 {
        read(&cache, &origin, &name.to_string()).await;
    }
    let stored = server.0.lock().entries.len();
    assert!((94..160).contains(&stored), "{stored}");

    origin.take_bytes();
    for name in ["a", "b", "c"] {
        join_all((0..4).map(async |_| read(&node(&server), &origin, name).await)).await;
    }
    assert_eq!(origin.take_bytes(), 3 * BLOCK);
}
