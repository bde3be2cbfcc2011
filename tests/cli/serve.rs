//! `serve`: its sources, its refusals and its end.

use tensorweir_tests::{Weir, get};

use crate::{Folder, weir};

fn serve(args: &[&str]) -> Weir {
    weir(&[&["serve", "--listen", "127.0.0.1:0"], args].concat()).env("WEIR_S3_LISTEN", "127.0.0.1:0")
}

#[cfg(unix)]
#[test]
fn it_serves_each_source_under_its_name_until_sigterm() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("x=1/images")).unwrap();
    std::fs::write(folder.path("x=1/images/a"), "hello").unwrap();
    let mut running = serve(&[&folder.path("x=1/images"), &format!("all={}", folder.path(""))]).spawn();
    let endpoint = running.wait_for("S3 endpoint").rsplit("//").next().unwrap().trim().parse().unwrap();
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
