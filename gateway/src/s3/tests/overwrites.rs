//! Readers that fetch an object in parts, with no `If-Match`, while it is replaced.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::Served;

const SIZE: usize = 64 << 10;
const REFUSED: Result<u8, u16> = Err(412);

/// An object of zeros, of which the cache holds the first `cached` bytes, and which then becomes one of ones.
async fn overwritten(cached: usize) -> Served {
    let served = Served::with(|fs| fs.block_size(4096), |endpoint| endpoint.allow_writes(true));
    served.put("a", vec![0; SIZE]);
    served.fs.open("mem://origin/root/a").await.unwrap().read(0..cached as u64).await.unwrap();
    served.put("a", vec![1; SIZE]);
    served
}

/// What the end of the stat TTL does.
async fn expire(served: &Served) {
    served.fs.revalidate("mem://origin/root/a").await.unwrap();
}

/// The version of a range that comes over a new connection, or the status of its refusal.
async fn part(served: &Served, range: &str) -> Result<u8, u16> {
    Connection::to(served).await.part(range).await
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    async fn to(served: &Served) -> Self {
        Self(BufReader::new(TcpStream::connect(served.address).await.unwrap()))
    }

    async fn part(&mut self, range: &str) -> Result<u8, u16> {
        let request = format!("GET /data/a HTTP/1.1\r\nHost: 127.0.0.1\r\nRange: bytes={range}\r\n\r\n");
        self.0.write_all(request.as_bytes()).await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0);
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut body).await.unwrap();
        match head[9..12].parse().unwrap() {
            206 => Ok(body[0]),
            status => Err(status),
        }
    }
}

#[tokio::test]
async fn a_reader_that_begins_with_a_head_or_a_footer_gets_the_new_version() {
    for cached in [4096, SIZE] {
        let served = overwritten(cached).await;
        assert_eq!(served.send("HEAD /data/a", &[], b"").await.status, 200);
        assert_eq!([part(&served, "0-9").await, part(&served, "60000-60009").await], [Ok(1); 2]);

        let served = overwritten(cached).await;
        assert_eq!([part(&served, "-8").await, part(&served, "0-9").await], [Ok(1); 2]);
    }
}

#[tokio::test]
async fn a_client_that_holds_old_parts_is_refused_new_ones_until_it_opens_again() {
    for cached in [4096, SIZE] {
        for reopening in ["0-9", "-8"] {
            let served = overwritten(cached).await;
            assert_eq!(part(&served, "100-109").await, Ok(0));
            if cached == SIZE {
                expire(&served).await;
            }
            for _ in 0..2 {
                assert_eq!(part(&served, "60000-60009").await, REFUSED);
            }
            assert_eq!([part(&served, reopening).await, part(&served, "60000-60009").await], [Ok(1); 2]);
        }
    }
}

#[tokio::test]
async fn a_listing_opens_the_object_again_for_every_connection() {
    let served = overwritten(SIZE).await;
    let mut pooled = Connection::to(&served).await;
    assert_eq!(pooled.part("100-109").await, Ok(0));
    assert_eq!(served.get("/data?list-type=2", &[]).await.status, 200);
    assert_eq!([part(&served, "65000-65535").await, pooled.part("100-109").await], [Ok(1); 2]);
}

#[tokio::test]
async fn coming_to_the_first_byte_is_no_new_open() {
    let served = overwritten(SIZE).await;
    assert_eq!(part(&served, "65000-65535").await, Ok(0));
    expire(&served).await;
    assert_eq!(part(&served, "0-9").await, REFUSED);
}

#[tokio::test]
async fn another_readers_open_does_not_release_the_first() {
    let served = overwritten(SIZE).await;
    let mut first = Connection::to(&served).await;
    assert_eq!(first.part("0-9").await, Ok(0));
    assert_eq!([part(&served, "-8").await, part(&served, "100-109").await], [Ok(1); 2]);
    assert_eq!(first.part("100-109").await, REFUSED);
}

#[tokio::test]
async fn another_program_and_a_client_that_names_its_version_are_not_refused() {
    let served = overwritten(SIZE).await;
    assert_eq!(part(&served, "0-9").await, Ok(0));
    expire(&served).await;
    let other = served.get("/data/a", &["Range: bytes=100-100", "User-Agent: other/1"]).await;
    assert_eq!((other.status, &other.body[..]), (206, &[1][..]));
    let condition = format!("If-Match: {}", other.header("etag").unwrap());
    assert_eq!(served.get("/data/a", &["Range: bytes=100-100", &condition]).await.body, [1]);
}

#[tokio::test]
async fn a_stale_size_is_not_combined_with_new_bytes() {
    let served = overwritten(SIZE).await;
    served.put("a", vec![1; 2 * SIZE]);
    assert_eq!(served.send("HEAD /data/a", &[], b"").await.header("content-length"), Some("65536"));
    assert_eq!(part(&served, "0-9").await, REFUSED);
    assert_eq!(served.send("HEAD /data/a", &[], b"").await.header("content-length"), Some("131072"));
    assert_eq!(part(&served, "0-9").await, Ok(1));
}

#[tokio::test]
async fn nobody_is_refused_where_nothing_was_stale() {
    let served = overwritten(SIZE).await;
    assert_eq!(part(&served, "100-109").await, Ok(0));
    assert_eq!(served.send("PUT /data/a", &[], &[2; 200]).await.status, 200);
    assert_eq!(part(&served, "100-109").await, Ok(2));

    let served = Served::with(|fs| fs.stat_ttl(Duration::ZERO), |endpoint| endpoint);
    for version in 0..3 {
        served.put("a", vec![version; SIZE]);
        assert_eq!([part(&served, "0-9").await, part(&served, "100-109").await], [Ok(version); 2]);
    }
}

#[tokio::test]
async fn warm_ranges_and_whole_objects_cost_no_requests() {
    let served = Served::new();
    served.put("a", vec![0; SIZE]);
    served.get("/data/a", &[]).await;
    let requests = served.fs.snapshot().origin_requests;
    for _ in 0..3 {
        served.send("HEAD /data/a", &[], b"").await;
        assert_eq!([part(&served, "0-").await, part(&served, "-70000").await], [Ok(0); 2]);
    }
    assert_eq!([part(&served, "0-9").await, part(&served, "100-109").await], [Ok(0); 2]);
    assert_eq!(served.fs.snapshot().origin_requests, requests);
}
