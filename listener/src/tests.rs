use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::routing::get;
use tokio::sync::Notify;

use super::*;

const PATIENCE: Duration = Duration::from_secs(20);

fn start(router: Router, limits: Limits) -> Server {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap().limits(limits);
    listener.spawn(TowerToHyperService::new(router)).unwrap()
}

fn hello() -> Router {
    Router::new().route("/", get(async || "hello"))
}

fn send(server: &Server, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn request(server: &Server, padding: usize) -> TcpStream {
    let padding = "x".repeat(padding);
    send(server, &format!("GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\nx: {padding}\r\n\r\n"))
}

/// All that arrives before the server closes or resets the connection.
fn reply(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8(bytes).unwrap()
}

#[test]
fn a_head_over_the_limit_is_refused_until_the_limit_is_raised() {
    let server = start(hello(), Limits::default());
    assert!(reply(request(&server, 63 << 10)).ends_with("hello"));
    assert!(reply(request(&server, 65 << 10)).starts_with("HTTP/1.1 431"));
    let server =
        start(hello(), Limits { head_bytes: 1 << 20, head_timeout: Duration::MAX, ..Limits::default() });
    assert!(reply(request(&server, 65 << 10)).ends_with("hello"));
}

#[test]
fn a_request_names_its_peer() {
    let describe = async |request: axum::extract::Request| {
        let peer = request.extensions().get::<Peer>().unwrap();
        format!("{} {}", peer.address, peer.is_owner())
    };
    let server = start(Router::new().route("/", get(describe)), Limits::default());
    let client = request(&server, 0);
    let expected = format!("{} {}", client.local_addr().unwrap(), cfg!(target_os = "linux"));
    assert!(reply(client).ends_with(&expected));
}

#[test]
fn an_unfinished_head_is_cut_off() {
    let server = start(hello(), Limits { head_timeout: Duration::from_millis(20), ..Limits::default() });
    assert!(!reply(send(&server, "GET / HTTP/1.1\r\n")).contains("hello"));
}

#[test]
fn a_connection_over_the_limit_gets_503() {
    let server = start(hello(), Limits { connections: 1, ..Limits::default() });
    let mut first = send(&server, "GET / HTTP/1.1\r\n");
    let refusal = reply(request(&server, 0));
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.ends_with("too many connections\n"), "{refusal}");
    first.write_all(b"connection: close\r\n\r\n").unwrap();
    assert!(reply(first).ends_with("hello"));
}

#[test]
fn a_client_that_stops_reading_lets_go_of_its_reply() {
    struct Block(Vec<u8>, mpsc::Sender<()>);
    impl AsRef<[u8]> for Block {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Block {
        fn drop(&mut self) {
            let _ = self.1.send(());
        }
    }
    let (sender, released) = mpsc::channel();
    let router =
        Router::new().route("/", get(async move || Bytes::from_owner(Block(vec![0; 64 << 20], sender))));
    let server = start(router, Limits { stall_timeout: Duration::from_millis(20), ..Limits::default() });
    let stalled = request(&server, 0);
    released.recv_timeout(PATIENCE).unwrap();
    assert!(reply(stalled).len() < 64 << 20);
}

/// A server with one request in progress, which is answered once the `Notify` fires.
fn busy(limits: Limits) -> (Server, TcpStream, Arc<Notify>) {
    let (enter, entered) = mpsc::channel();
    let finish = Arc::new(Notify::new());
    let finished = finish.clone();
    let handler = async move || {
        enter.send(()).unwrap();
        finished.notified().await;
        "hello"
    };
    let server = start(Router::new().route("/", get(handler)), limits);
    let client = request(&server, 0);
    entered.recv_timeout(PATIENCE).unwrap();
    (server, client, finish)
}

#[test]
fn shutdown_closes_idle_connections_and_finishes_requests() {
    let (server, client, finish) = busy(Limits::default());
    let idle = send(&server, "");
    let stopping = std::thread::spawn(move || drop(server));
    assert_eq!(reply(idle), "");
    finish.notify_one();
    assert!(reply(client).ends_with("hello"));
    stopping.join().unwrap();
}

#[test]
fn shutdown_gives_up_at_its_deadline() {
    let (server, client, _finish) =
        busy(Limits { drain_timeout: Duration::from_millis(20), ..Limits::default() });
    drop(server);
    assert_eq!(reply(client), "");
}

#[tokio::test]
async fn a_server_starts_and_stops_inside_a_runtime() {
    assert!(reply(request(&start(hello(), Limits::default()), 0)).ends_with("hello"));
}
