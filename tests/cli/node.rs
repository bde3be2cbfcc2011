//! Nodes: `start`, `stop`, and how `status` and `warm` find them.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;
use tensorweir_tests::{Running, Weir, get};

use crate::{Folder, weir};

/// A runtime folder that commands share. Its nodes are stopped when it is dropped.
struct Machine {
    folder: Folder,
    runtime_dir: String,
}

/// What `weir start` printed.
#[derive(Debug)]
struct Started {
    socket: PathBuf,
    notes: String,
}

impl Machine {
    fn new() -> Self {
        Self::with_runtime_dir("run")
    }

    fn with_runtime_dir(name: &str) -> Self {
        let folder = Folder::new();
        folder.write("data/a", b"hello");
        fs::create_dir(folder.path(name)).unwrap();
        Self { runtime_dir: folder.path(name), folder }
    }

    fn weir(&self, args: &[&str]) -> Weir {
        weir(args).env("XDG_RUNTIME_DIR", &self.runtime_dir).current_dir(&self.folder.path(""))
    }

    /// A command that runs a node, on free ports.
    fn node(&self, args: &[&str]) -> Weir {
        self.weir(&[args, &["--listen=127.0.0.1:0"]].concat()).env("WEIR_S3_LISTEN", "127.0.0.1:0")
    }

    fn start(&self, args: &[&str]) -> Started {
        Started::from(self.node(&[&["start"], args].concat()).spawn())
    }

    fn serve(&self) -> Running {
        let mut running = self.node(&["serve", "data"]).spawn();
        running.dashboard();
        running
    }

    /// Only for when a node is expected, since `status` would otherwise ask the default port.
    fn status(&self) -> Vec<Value> {
        let lines = self.weir(&["status", "--json"]).run().text();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn socket_folder(&self) -> PathBuf {
        fs::read_dir(&self.runtime_dir).unwrap().next().unwrap().unwrap().path()
    }

    fn sockets(&self) -> usize {
        let files = fs::read_dir(self.socket_folder()).unwrap();
        files
            .filter(|file| file.as_ref().unwrap().path().extension().is_some_and(|end| end == "sock"))
            .count()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.weir(&["stop"]).run();
    }
}

impl Started {
    fn from(running: Running) -> Self {
        let finished = running.wait();
        Self { notes: finished.stderr.clone(), socket: finished.text().trim_end().into() }
    }

    fn address(&self, label: &str) -> SocketAddr {
        let url = self.notes.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        url.trim_start_matches(": http://").trim_end_matches('/').parse().unwrap()
    }
}

#[test]
fn a_started_node_serves_until_stop_which_waits_for_its_files() {
    let machine = Machine::new();
    let node = machine.start(&["data", "--report=report.json"]);
    assert_eq!(get(node.address("S3 endpoint"), "/data/a").body, "hello");
    assert_eq!(fs::metadata(machine.socket_folder()).unwrap().permissions().mode() & 0o777, 0o700);

    let dashboard = node.address("Dashboard").to_string();
    let by_address: Value =
        serde_json::from_str(&weir(&["status", &dashboard, "--json"]).run().text()).unwrap();
    let [found] = &machine.status()[..] else { panic!("not one node") };
    assert!(found.as_object().unwrap().keys().eq(by_address.as_object().unwrap().keys()));
    assert_eq!(found["address"], by_address["address"]);
    assert!(machine.weir(&["status"]).run().text().contains(node.socket.to_str().unwrap()));

    machine.weir(&["stop"]).run().text();
    assert!(Path::new(&machine.folder.path("report.json")).exists() && !node.socket.exists());
    let again = machine.weir(&["stop"]).run();
    assert_eq!((again.code, &*again.stderr), (Some(0), "No node is running\n"));
}

#[test]
fn starts_at_the_same_moment_give_one_node() {
    let machine = Machine::new();
    // Two spellings of the same source and the same folder.
    let spellings = [["data", "--cache-dir=cache"], ["data=./data/", "--cache-dir=./cache/"]];
    let racers: Vec<_> = spellings
        .iter()
        .cycle()
        .take(6)
        .map(|args| machine.node(&["start", args[0], args[1]]).spawn())
        .collect();
    let started: Vec<_> = racers.into_iter().map(Started::from).collect();
    assert!(started.iter().all(|node| node.socket == started[0].socket), "{started:?}");
    assert_eq!(started.iter().filter(|node| !node.notes.contains("Already running")).count(), 1);
    assert_eq!(machine.start(&["--cache-dir=cache"]).socket, started[0].socket);
    assert_eq!(machine.status().len(), 1);
}

#[test]
fn other_settings_credentials_or_sources_give_another_node() {
    let machine = Machine::new();
    machine.start(&["data"]);
    machine.start(&["data", "--stat-ttl=1h"]);
    machine
        .node(&["start", "data"])
        .env("AWS_ACCESS_KEY_ID", "a")
        .env("AWS_SECRET_ACCESS_KEY", "b")
        .run()
        .text();
    assert_eq!(get(machine.start(&["other=data"]).address("S3 endpoint"), "/other/a").body, "hello");
    assert_eq!(machine.status().len(), 4);
    machine.weir(&["stop"]).run().text();
    assert_eq!(machine.sockets(), 0);
}

#[test]
fn start_fails_with_the_nodes_own_error() {
    let (machine, taken) = (Machine::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap().to_string();
    machine.node(&["start", "no-such-folder"]).run().fails(1, "no-such-folder");
    machine.node(&["start", "a=.", "a=.."]).run().fails(2, "both named a");
    machine.node(&["start", "--mount", "s3://data=/mnt"]).run().fails(2, "a folder and then a URL");
    machine.weir(&["start", "--listen", &taken]).run().fails(1, &taken);
    assert_eq!(machine.sockets(), 0);
    // An address that was exported for another process is no such error.
    let moved = Started::from(machine.weir(&["start"]).env("WEIR_LISTEN", &taken).spawn());
    assert_eq!(get(moved.address("Dashboard"), "/healthz").status, 200);
}

#[test]
fn equal_serves_are_all_found_and_stopped_and_a_killed_one_is_forgotten() {
    let machine = Machine::new();
    let [first, second, third] = [(); 3].map(|()| machine.serve());
    assert_eq!(machine.status().len(), 3);
    drop(first);
    assert_eq!((machine.sockets(), machine.status().len(), machine.sockets()), (3, 2, 2));
    // A new node takes a stale socket's place.
    drop(machine.serve());
    let fourth = machine.serve();
    assert_eq!(machine.sockets(), 3);

    machine.weir(&["stop"]).run().text();
    assert_eq!([second, third, fourth].map(|node| node.wait().code), [Some(0); 3]);
}

#[test]
fn a_folder_that_others_can_enter_is_refused_but_serve_still_serves() {
    let machine = Machine::new();
    drop(machine.serve());
    let folder = machine.socket_folder();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    machine.node(&["start"]).run().fails(1, "must be 700");
    machine.weir(&["stop"]).run().fails(1, "must be 700");
    let mut running = machine.node(&["serve", "data"]).spawn();
    running.wait_for("will not find this node");
    assert_eq!(get(running.wait_for("S3 endpoint: http://").parse().unwrap(), "/data/a").body, "hello");

    fs::remove_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(machine.folder.path("data"), &folder).unwrap();
    machine.node(&["start"]).run().fails(1, "a link");
}

#[cfg(target_os = "linux")]
#[test]
fn a_runtime_folder_may_be_deeper_than_a_sockets_address_allows() {
    let machine = Machine::with_runtime_dir(&"x".repeat(200));
    assert!(machine.start(&[]).socket.starts_with(&machine.runtime_dir));
    assert_eq!(machine.status().len(), 1);
}

#[test]
fn a_named_socket_chooses_one_node() {
    let machine = Machine::new();
    let socket = machine.start(&["--cache-memory=32MiB"]).socket;
    let other = machine.start(&[]).socket;
    let named = |command: Weir| command.env("WEIR_SOCKET", &socket).run();
    named(machine.node(&["start"])).fails(1, "has other settings");
    named(machine.weir(&["warm", "data"])).text();
    assert!(named(machine.weir(&["status"])).text().contains("of 32.0 MiB"));
    named(machine.weir(&["stop"])).text();
    named(machine.weir(&["status"])).fails(1, "no node listens");
    assert!(other.exists());
    named(machine.node(&["start"])).text();
    assert_eq!(machine.sockets(), 2);

    let file = machine.folder.write("precious", b"kept");
    for command in [machine.node(&["start"]), machine.weir(&["stop"])] {
        command.env("WEIR_SOCKET", &file).run().fails(1, "not a socket");
    }
    assert_eq!(fs::read(file).unwrap(), b"kept");
}

#[test]
fn an_unused_node_leaves() {
    let machine = Machine::new();
    let (node, start) = (machine.start(&["data", "--idle-timeout=100ms"]), Instant::now());
    while node.socket.exists() {
        assert!(start.elapsed() < Duration::from_secs(60), "it is still there");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn the_log_is_bounded() {
    let machine = Machine::new();
    let socket = machine.start(&["--log=debug"]).socket;
    let (log, old) = (socket.with_added_extension("log"), socket.with_added_extension("old"));
    fs::write(&log, vec![b'\n'; 1 << 20]).unwrap();
    // A client that speaks nonsense is told so, and logged.
    let mut client = UnixStream::connect(&socket).unwrap();
    client.write_all(b"nonsense\n").unwrap();
    let replies: Vec<_> = BufReader::new(client).lines().map(Result::unwrap).collect();
    assert!(replies[1].starts_with(r#"{"error":"#), "{replies:?}");
    machine.weir(&["stop"]).run().text();
    assert!(fs::metadata(old).unwrap().len() == 1 << 20 && fs::metadata(&log).unwrap().len() < 1 << 16);
    assert!(fs::read_to_string(log).unwrap().contains("a client of the socket failed"));
}

/// A web server for files of five bytes, which stalls in the body of `/slow`. Each such download is sent
/// through the channel.
fn origin() -> (String, std::sync::mpsc::Receiver<std::net::TcpStream>) {
    let (listener, (stalled, downloads)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let size = if head.contains(" /huge") { 1 << 30 } else { 5 };
            let status = if head.contains(" /missing") { "404 Not Found" } else { "200 OK" };
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nETag: \"v\"\r\nContent-Length: {size}\r\nConnection: close\r\n\r\n"
            );
            if head.starts_with("GET /slow") {
                let _ = stalled.send(stream);
            } else if head.starts_with("GET") {
                let _ = stream.write_all(b"hello");
            }
        }
    });
    (url, downloads)
}

#[test]
fn warm_fills_the_memory_of_the_node_with_the_same_settings() {
    let (machine, (url, _)) = (Machine::new(), origin());
    let file = |name: &str| format!("{url}/{name}");
    let node = machine.start(&[&format!("web={url}"), "--cache-memory=32MiB"]);
    let warm = |args: &[&str]| machine.weir(&[&["warm", "--cache-memory=32MiB"], args].concat());
    machine.weir(&["warm", &file("a")]).run().fails(2, "a running node");
    warm(&[&file("a")]).env("AWS_REGION", "elsewhere").run().fails(2, "a running node");

    assert_eq!(warm(&[&file("a"), &file("b")]).run().text(), "Files in the cache: 2, 10 B\n");
    assert_eq!(get(node.address("S3 endpoint"), "/web/a").body, "hello");
    let cache = &machine.status()[0]["snapshots"]["sources"][0];
    assert_eq!((&cache["origin_bytes"], &cache["read_bytes"]["memory"]), (&10.into(), &5.into()));

    warm(&[&file("missing"), &file("c")]).run().fails(1, "missing");
    warm(&[&file("huge")]).run().fails(1, "does not fit in 32.0 MiB of memory");
    // Paths are relative to the command, whose folder's name is no pattern.
    machine.folder.write("run[1]/empty", b"");
    for name in ["empty", "e*"] {
        assert!(warm(&[name]).current_dir(&machine.folder.path("run[1]")).run().text().contains("cache: 1,"));
    }
}

#[test]
fn a_signal_stops_the_nodes_work_and_stop_fails_the_command() {
    let (machine, (url, downloads)) = (Machine::new(), origin());
    machine.start(&[]);
    let warm =
        |url: &str| machine.weir(&["warm", "-j1", &format!("{url}/slow"), &format!("{url}/z")]).spawn();
    let (running, mut download) = (warm(&url), downloads.recv().unwrap());
    running.signal("TERM");
    assert_eq!(running.wait().code, None);
    // A round trip after the hangup, by which the node has seen that.
    machine.status();
    let _ = download.write_all(b"hello").and_then(|()| download.read(&mut [0]));
    assert!(machine.status()[0]["snapshots"]["sources"][0]["origin_bytes"].as_u64() <= Some(5));

    let (url, downloads) = origin();
    let (running, _download) = (warm(&url), downloads.recv().unwrap());
    machine.weir(&["stop"]).run().text();
    running.wait().fails(1, "the node");
}
