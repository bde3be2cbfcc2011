//! `serve`: its sources, its refusals and its end.

use std::net::{SocketAddr, TcpListener};

use tensorweir_tests::{Running, Weir, get, request};

use crate::{Folder, weir};

fn serve(args: &[&str]) -> Weir {
    weir(&[&["serve", "--listen", "127.0.0.1:0"], args].concat()).env("WEIR_S3_LISTEN", "127.0.0.1:0")
}

fn endpoint(running: &mut Running) -> SocketAddr {
    running.wait_for("S3 endpoint: http://").parse().unwrap()
}

/// An address for a node that others must know before it starts. The listener, on another loopback
/// address, keeps its port from being given to other tests.
#[cfg(target_os = "linux")]
fn reserve() -> (TcpListener, SocketAddr) {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = ([127, 0, 0, 2], holder.local_addr().unwrap().port()).into();
    (holder, address)
}

#[cfg(unix)]
#[test]
fn it_serves_each_source_under_its_name_until_sigterm() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("x=1/images")).unwrap();
    std::fs::write(folder.path("x=1/images/a"), "hello").unwrap();
    let mut running = serve(&[&folder.path("x=1/images"), &format!("all={}", folder.path(""))]).spawn();
    let endpoint = endpoint(&mut running);
    let dashboard = running.dashboard();

    assert_eq!(get(dashboard, "/healthz").status, 200);
    for path in ["/images/a", "/all/x=1/images/a"] {
        assert_eq!(get(endpoint, path).body, "hello");
    }
    assert_eq!(get(dashboard, "/metrics").metric("weir_read_bytes_total"), 10.0);
    running.signal("TERM");
    assert_eq!(running.wait().code, Some(0));
}

#[test]
fn mistakes_are_named_before_anything_listens() {
    serve(&["a=.", "--s3-listen", "0.0.0.0:0"]).run().fails(2, "WEIR_ACCESS_KEY");
    serve(&["a=."]).env("WEIR_ACCESS_KEY", "half").run().fails(2, "WEIR_SECRET_KEY");
    serve(&["a=.", "a=.."]).run().fails(2, "both named a");
    serve(&["a=no-such-folder"]).run().fails(1, "no-such-folder");
}

#[cfg(target_os = "linux")]
#[test]
fn it_refuses_to_be_its_own_origin_and_names_the_setting() {
    let (_holder, address) = reserve();
    let (folder, url) = (Folder::new(), format!("http://{address}"));
    let node = |source: &str| serve(&[source, "--anonymous", "--s3-listen", &address.to_string()]);
    for variable in ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"] {
        node("s3://data").env(variable, &url).run().fails(2, &format!("{variable} leads to"));
    }
    let profile = folder.write("config", format!("[default]\nendpoint_url = {url}/\n").as_bytes());
    node("s3://data").env("AWS_CONFIG_FILE", profile).run().fails(2, "endpoint_url");
    node("gs://data").env("STORAGE_EMULATOR_HOST", &url).run().fails(2, "STORAGE_EMULATOR_HOST");
    node(&format!("data=HTTP://[::ffff:127.0.0.2]:{}/data", address.port())).run().fails(2, "its URL");
}

/// A node whose bucket `data` is the bucket `data` of the node at `origin`, read as `scheme`.
#[cfg(target_os = "linux")]
fn relay(scheme: &str, origin: SocketAddr, listen: &str) -> (Running, SocketAddr) {
    let source = if scheme == "s3" { "s3://data".to_owned() } else { format!("data=http://{origin}/data") };
    let node = serve(&[&source, "--anonymous", "--allow-writes", "--s3-listen", listen]);
    let mut running = node.env("AWS_ENDPOINT_URL_S3", format!("http://{origin}")).spawn();
    let address = endpoint(&mut running);
    (running, address)
}

#[cfg(target_os = "linux")]
#[test]
fn a_loop_of_nodes_is_refused_at_once() {
    for schemes in [&["s3", "s3"][..], &["s3", "http", "s3"]] {
        let (_holder, first) = reserve();
        let (mut nodes, mut last) = (Vec::new(), first);
        for scheme in &schemes[1..] {
            let (node, address) = relay(scheme, last, "127.0.0.1:0");
            nodes.push(node);
            last = address;
        }
        nodes.push(relay(schemes[0], last, &first.to_string()).0);
        // A node in front of the loop is no part of it, but must not retry either.
        let (_front, front) = relay("s3", first, "127.0.0.1:0");
        for address in [first, front] {
            let reply = get(address, "/data/a");
            assert!(reply.status == 508 && reply.body.contains("AWS_ENDPOINT_URL"), "{reply:?}");
            assert_eq!(request(address, "HEAD /data/a", &[], "").status, 508);
        }
        if !schemes.contains(&"http") {
            for line in ["GET /data?list-type=2", "PUT /data/a", "DELETE /data/a"] {
                assert_eq!(request(front, line, &[], "").status, 508, "{line}");
            }
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn two_nodes_may_read_different_buckets_from_each_other() {
    let (folder, (_holder, first)) = (Folder::new(), reserve());
    folder.write("a", b"hello");
    let node = |origin: SocketAddr, args: &[&str]| {
        serve(&[args, &["--anonymous"]].concat())
            .env("AWS_ENDPOINT_URL_S3", format!("http://{origin}"))
            .spawn()
    };
    // `outer` leads to the second node's `middle`, and that back to the first node's `inner`.
    let mut second = node(first, &["middle=s3://inner"]);
    let inner = format!("inner={}", folder.path(""));
    let mut running =
        node(endpoint(&mut second), &["outer=s3://middle", &inner, "--s3-listen", &first.to_string()]);
    assert_eq!(get(endpoint(&mut running), "/outer/a").body, "hello");
}

#[test]
fn a_nodes_variables_do_not_get_in_the_way_of_other_commands() {
    let (folder, node) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (file, report) = (folder.write("empty", b""), folder.write("report.json", b"the node's"));
    let taken = node.local_addr().unwrap().to_string();
    for address in [&taken, "0.0.0.0:7420"] {
        for command in ["ls", "stat", "cat", "records"] {
            weir(&[command, &file]).env("WEIR_LISTEN", address).env("WEIR_REPORT", &report).run().text();
        }
        let scan = weir(&["scan", &file]).env("WEIR_LISTEN", address).run();
        assert!(scan.code == Some(0) && scan.stderr.contains("No dashboard at WEIR_LISTEN"), "{scan:?}");
    }
    assert_eq!(std::fs::read_to_string(report).unwrap(), "the node's");
    let second = weir(&["serve", "a=.", "--s3-listen=127.0.0.1:0"]).env("WEIR_LISTEN", &taken).run();
    assert!(second.code == Some(1) && second.stderr.contains(&taken), "{second:?}");
}

#[test]
fn a_token_from_a_file_works_as_the_clean_one() {
    for saved in ["sesame\n", "\u{feff}sesame\r\n"] {
        let mut running = serve(&["a=."]).env("WEIR_TOKEN", saved).spawn();
        let dashboard = running.dashboard();
        assert_eq!(request(dashboard, "GET /metrics", &["Authorization: Bearer sesame"], "").status, 200);
        assert_eq!(get(dashboard, "/metrics").status, 401);
        weir(&["status"]).env("WEIR_LISTEN", dashboard.to_string()).env("WEIR_TOKEN", saved).run().text();
    }
}
