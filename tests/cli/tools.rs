//! `stat`, `cp` and `rm`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::{Folder, weir};

/// Each file holds its own name.
fn folder_of(names: &[&str]) -> Folder {
    let folder = Folder::new();
    names.iter().for_each(|name| drop(folder.write(name, name.as_bytes())));
    folder
}

/// Runs `line`, in which `@` stands for the folder.
fn run(folder: &Folder, line: &str) -> tensorweir_tests::Finished {
    let words: Vec<_> = line.split(' ').map(|word| word.replace('@', &folder.path(""))).collect();
    weir(&words.iter().map(String::as_str).collect::<Vec<_>>()).run()
}

fn names(folder: &Folder, line: &str) -> String {
    run(folder, line).text().replace(&folder.path(""), "").trim_end().replace('\n', " ")
}

#[test]
fn stat_describes_files_and_folders() {
    let folder = folder_of(&["set/a", "set/old/b"]);
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400);
    fs::File::options().write(true).open(folder.path("set/a")).unwrap().set_modified(time).unwrap();
    let text = run(&folder, "stat --json @set/*").text();
    let lines: Vec<serde_json::Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!((&lines[0]["size"], &lines[0]["modified"]), (&5.into(), &"1970-01-02T00:00:00Z".into()));
    assert_eq!((&lines[1]["type"], &lines[1]["url"]), (&"folder".into(), &folder.path("set/old/").into()));
    assert!(run(&folder, "stat @set/a").text().contains("  size              5\n"));
    run(&folder, "stat @missing").fails(1, "missing");
}

#[test]
fn cp_places_copies_as_cp_does() {
    for (line, made) in [
        ("cp @set/a @out/new/name", "out/kept out/new/name"),
        ("cp @set/a @out/new/", "out/kept out/new/a"),
        ("cp @set/a file://@out", "out/a out/kept"),
        ("cp @set/a @set/old/b @set/a @out/new", "out/kept out/new/a out/new/b"),
        ("cp @set/? @out/new", "out/kept out/new/a"),
        ("cp -r @set @out", "out/kept out/set/a out/set/old/b"),
        ("cp -r @set @out/new", "out/kept out/new/a out/new/old/b"),
        ("cp -r @set/ @out", "out/a out/kept out/old/b"),
        ("cp -r @set/. @out", "out/a out/kept out/old/b"),
        ("cp -r @set/* @out -j1", "out/a out/kept out/old/b"),
    ] {
        let folder = folder_of(&["set/a", "set/old/b", "out/kept"]);
        assert_eq!(run(&folder, line).text(), "");
        assert_eq!(names(&folder, "ls -r @out"), made, "{line}");
    }
}

#[test]
fn cp_copies_every_byte_of_a_file_larger_than_the_cache() {
    let (folder, mut data) = (folder_of(&["copy"]), vec![0; (9 << 20) + 1]);
    fastrand::Rng::with_seed(1).fill(&mut data);
    for data in [&data[..], b""] {
        folder.write("large", data);
        run(&folder, "cp @large @copy --cache-memory 1MiB --block-size 64KiB").text();
        assert!(fs::read(folder.path("copy")).unwrap() == data);
    }
}

#[test]
fn cp_reports_each_failure_and_goes_on() {
    let folder = folder_of(&["x/a", "y/a", "y/b", "file"]);
    run(&folder, "cp @x/a @y/../x").fails(1, "the same file");
    run(&folder, "cp -r @x @file").fails(1, "not a folder");
    let done = run(&folder, "cp @missing @x @?/* @out");
    assert_eq!((done.code, done.stderr.lines().count()), (Some(1), 3), "{}", done.stderr);
    assert_eq!(names(&folder, "ls @out"), "out/a out/b");
    assert_eq!(fs::read(folder.path("out/a")).unwrap(), b"x/a");
}

/// An S3 endpoint that lists `keys`, which real servers may refuse to hold, and has one byte for any GET.
fn endpoint_listing(keys: &[&str]) -> String {
    let item = |key| {
        format!(
            "<Contents><Key>{key}</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
        )
    };
    let listing =
        format!("<ListBucketResult>{}</ListBucketResult>", keys.iter().map(item).collect::<String>());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = match head.contains("list-type") {
                true => ("200 OK", &*listing),
                false if head.starts_with("HEAD") => ("404 Not Found", ""),
                false => ("206 Partial Content\r\nContent-Range: bytes 0-0/1\r\nETag: \"1\"", "x"),
            };
            let length = body.len();
            let _ = write!(
                client,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
            );
        }
    });
    url
}

#[test]
fn no_key_makes_cp_write_outside_its_target() {
    let (folder, keys) = (Folder::new(), ["set/../a", "set/x/../../b", "set//c", "set/good"]);
    let done = weir(&["cp", "-r", "--anonymous", "s3://bucket/set", &folder.path("in/out")])
        .env("AWS_ENDPOINT_URL", endpoint_listing(&keys))
        .run();
    assert_eq!(
        (done.code, done.stderr.matches("cannot be the name").count()),
        (Some(1), 3),
        "{}",
        done.stderr
    );
    assert_eq!(names(&folder, "ls -r @"), "in/out/good");
}

#[cfg(unix)]
#[test]
fn an_interrupted_cp_leaves_nothing_behind() {
    ["INT", "TERM"].into_iter().for_each(interrupt_a_copy);
}

#[cfg(unix)]
fn interrupt_a_copy(signal: &str) {
    let folder = folder_of(&["out/old"]);
    fs::File::create(folder.path("sparse")).unwrap().set_len(8 << 30).unwrap();
    let copy = weir(&["cp", &folder.path("sparse"), &folder.path("out/old"), "--cache-memory=8MiB"]).spawn();
    let files = || fs::read_dir(folder.path("out")).unwrap().count();
    let pause = |_: &u32| std::thread::sleep(std::time::Duration::from_millis(2));
    assert!((0..10_000).inspect(pause).any(|_| files() > 1), "the copy never began");
    copy.signal(signal);
    let done = copy.wait();
    assert_eq!((done.code, files()), (Some(1), 1), "{}", done.stderr);
    assert_eq!(fs::read(folder.path("out/old")).unwrap(), b"out/old");
}

#[test]
fn rm_deletes_what_it_is_told_to_and_no_more() {
    let folder = folder_of(&["a[1]", "a1", "b1", "set/c", "set/old/d", "setting"]);
    assert_eq!(names(&folder, "rm -r --dry-run @set @set/c"), "set/ set/c set/old/ set/old/d");
    run(&folder, "rm @set").fails(1, "pass -r");
    run(&folder, "rm -r @set/old/..").fails(1, "refusing");
    run(&folder, "rm @none-* @a[1]").fails(1, "no file matches");
    assert_eq!(names(&folder, "ls -r @"), "a1 b1 set/c set/old/d setting");
    run(&folder, "rm -r @*1 @set*/ @set/c").text();
    assert_eq!(names(&folder, "ls @"), "setting");
}

#[cfg(unix)]
#[test]
fn rm_never_follows_a_symlink() {
    let folder = folder_of(&["kept/a", "set/b"]);
    for (link, target) in [("link", "kept"), ("set/link", "kept"), ("dangling", "nothing")] {
        std::os::unix::fs::symlink(folder.path(target), folder.path(link)).unwrap();
    }
    assert_eq!(names(&folder, "rm -r --dry-run @set @l*"), "link set/ set/b set/link");
    run(&folder, "rm -r @set @l* @dangling").text();
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
    assert_eq!(names(&folder, "ls -r @"), "kept/a");
}

#[cfg(unix)]
fn link(folder: &Folder, name: &str, target: &str) {
    std::os::unix::fs::symlink(folder.path(target), folder.path(name)).unwrap();
}

#[cfg(unix)]
#[test]
fn no_wildcard_takes_rm_through_a_symlink() {
    for pattern in
        ["work/**", "work/**/*.jpg", "work/*/*/*", "w*/run/data/a.jpg", "*k/run/*/old/", "work/**/old/*"]
    {
        let folder = folder_of(&["images/a.jpg", "images/old/b.jpg", "work/run/own.jpg"]);
        link(&folder, "work/run/data", "images");
        let done = run(&folder, &format!("rm -r @{pattern}"));
        assert!(done.stderr.contains("work/run/data: not following"), "{pattern}: {}", done.stderr);
        assert_eq!(names(&folder, "ls -r @images"), "images/a.jpg images/old/b.jpg", "{pattern}");
        // A link that is spelt out is meant.
        run(&folder, "rm @work/run/data/*.jpg").text();
        assert_eq!(names(&folder, "ls -r @images"), "images/old/b.jpg");
    }
}

#[test]
fn rm_takes_a_name_without_a_star_literally() {
    for name in ["img[1].jpg", "img?.jpg", "img{1,2}.jpg", r"img\1.jpg"] {
        let folder = folder_of(&[name, "img1.jpg"]);
        run(&folder, &format!("rm @{name}")).text();
        run(&folder, &format!("rm @{name}")).fails(1, "literally");
        assert_eq!(names(&folder, "ls @"), "img1.jpg");
    }
}

#[cfg(unix)]
#[test]
fn cp_overwrites_none_of_its_sources() {
    for (line, cause) in [
        ("cp -r @n/ @n/n/", "into itself"),
        ("cp -r @n @n", "into itself"),
        ("cp -r @n/ file://@alias/n", "into itself"),
        ("cp -r @alias/ @new/../n/./n", "into itself"),
        ("cp -r @n/n/ @n", "itself being copied"),
        ("cp @n/a @new/../alias/a", "the same file"),
    ] {
        let folder = folder_of(&["n/a", "n/n/a", "n/n/n/a"]);
        link(&folder, "alias", "n");
        run(&folder, line).fails(1, cause);
        for name in ["n/n/a", "n/n/n/a"] {
            assert_eq!(fs::read(folder.path(name)).unwrap(), name.as_bytes(), "{line}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn names_that_are_not_utf8_are_copied_listed_and_deleted() {
    use std::os::unix::ffi::OsStrExt;
    let folder = folder_of(&["set/plain"]);
    let odd = |top: &str| folder.0.path().join(top).join(std::ffi::OsStr::from_bytes(b"d\xe9j\xe0/caf\xe9"));
    fs::create_dir(odd("set").parent().unwrap()).unwrap();
    fs::write(odd("set"), "latin").unwrap();
    run(&folder, "cp -r @set @copy").text();
    assert_eq!(fs::read(odd("copy")).unwrap(), b"latin");
    assert_eq!(run(&folder, "ls @copy/d*/*").bytes(), [odd("copy").as_os_str().as_bytes(), b"\n"].concat());
    run(&folder, "rm @copy/**").text();
    assert!(!odd("copy").exists());
    run(&folder, "rm -r @set/d*").text();
    assert_eq!(names(&folder, "ls @set"), "set/plain");
}

#[cfg(unix)]
#[test]
fn a_broken_link_is_not_passed_over() {
    let folder = folder_of(&["set/a"]);
    fs::write(folder.path("set/a"), "").unwrap();
    link(&folder, "set/b", "unmounted/b");
    run(&folder, "cp -r @set @copy").fails(1, "set/b");
    run(&folder, "records --count @set").fails(1, "set/b");
    assert_eq!(names(&folder, "ls @copy"), "copy/a");
}

#[cfg(unix)]
#[test]
fn the_copy_of_a_private_file_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let folder = folder_of(&["set/small"]);
    folder.write("set/large", &vec![0; 9 << 20]);
    for name in ["set/small", "set/large"] {
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
    run(&folder, "cp -r @set @copy").text();
    for name in ["copy/small", "copy/large"] {
        assert_eq!(fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777, 0o700);
    }
}
