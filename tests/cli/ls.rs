//! `ls` with many arguments, and how the URLs of any command are looked up.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use crate::{Folder, weir};

#[test]
fn overlapping_arguments_give_one_sorted_list() {
    let folder = Folder::new();
    let mut names = ["a.txt", "a/b", "a/b.c/d", "a/c/d", "a0", "a-/z"].map(String::from).to_vec();
    names.extend((0..40).map(|class| format!("classes/{class}/image")));
    let mut files: Vec<_> = names.iter().map(|name| folder.write(name, b"x")).collect();
    files.sort();
    let arguments = ["classes/*", "a0", "a/c", "a", "a*", "a/b"].map(|name| folder.path(name));
    for arguments in [arguments.iter().map(String::as_str).collect(), vec![&*folder.path("")]] {
        let listed = weir(&[&["ls", "-r"], &arguments[..]].concat()).run().text();
        assert_eq!(listed.lines().collect::<Vec<_>>(), files);
    }
    weir(&["ls", "-r", &folder.path("a"), &folder.path("missing")]).run().fails(1, "missing");
}

/// The URLs of four empty-bodied files, on a server that answers only once all four have been asked for, and
/// then in reverse. A command that asks for one at a time fails.
fn answered_together() -> Vec<String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let mut waiting = Vec::new();
        for (count, stream) in (1..).zip(listener.incoming().flatten()) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            waiting.push(stream);
            while count >= 4
                && let Some(mut stream) = waiting.pop()
            {
                let reply =
                    "HTTP/1.1 200 OK\r\nETag: \"v\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
                let _ = stream.write_all(reply.as_bytes());
            }
        }
    });
    ["d", "b", "c", "a"].map(|name| format!("http://{address}/{name}")).into()
}

#[test]
fn urls_are_looked_up_side_by_side_and_keep_their_order() {
    let folder = Folder::new();
    let run = |command: &[&str], end: &[&str]| {
        let urls = answered_together();
        let arguments = [command, &urls.iter().map(String::as_str).collect::<Vec<_>>(), end].concat();
        (weir(&arguments).env("WEIR_ORIGIN_TIMEOUT", "0s").run().text(), urls)
    };
    let (output, urls) = run(&["stat"], &[]);
    assert_eq!(output.lines().filter(|line| line.starts_with("http")).collect::<Vec<_>>(), urls);
    assert_eq!(run(&["ls"], &[]).0.lines().count(), 4);
    assert_eq!(run(&["records", "--count"], &[]).0, "0\n");
    assert!(run(&["warm", "--cache-dir", &folder.path("cache")], &[]).0.contains("cache: 4,"));
    run(&["cp"], &[&folder.path("copies")]);
    assert_eq!(std::fs::read_dir(folder.path("copies")).unwrap().count(), 4);
}
