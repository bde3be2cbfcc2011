//! `cat` and `ls`.

use crate::{Folder, weir};

#[test]
fn cat_writes_any_range() {
    let (folder, mut data) = (Folder::new(), vec![0; 300_003]);
    fastrand::Rng::with_seed(1).fill(&mut data);
    let path = folder.write("a [1]*", &data);
    for (flags, range) in [
        (&[][..], 0..data.len()),
        (&["--offset", "65535", "--length", "2"], 65_535..65_537),
        (&["--offset", "1KiB"], 1024..data.len()),
        (&["--offset", "300000", "--length", "1g"], 300_000..data.len()),
        (&["--offset", "1g"], 0..0),
        (&["--length", "0"], 0..0),
    ] {
        let written = weir(&[&["cat", &path, "--block-size", "64KiB"], flags].concat()).run().bytes();
        assert!(written == data[range], "{flags:?}");
    }
    assert_eq!(weir(&["cat", &folder.write("empty", b"")]).run().text(), "");
}

#[test]
fn ls_lists_files_folders_and_globs() {
    let folder = Folder::new();
    for name in ["set/b", "set/a", "set/old/c", "run[1]/d", "run1/e"] {
        folder.write(name, b"123");
    }
    let ls = |flags: &[&str], name| {
        let text = weir(&[&["ls", &folder.path(name)], flags].concat()).run().text();
        text.replace("file://", "")
            .replace(&folder.path(""), "")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(ls(&[], "set"), "set/a set/b set/old/");
    assert_eq!(ls(&["-r"], "set"), "set/a set/b set/old/c");
    assert_eq!(ls(&[], "set/?"), "set/a set/b");
    assert_eq!(ls(&["-r"], "set/o*"), "set/old/c");
    assert_eq!(ls(&["--long"], "set/a"), "3 set/a");
    assert_eq!(ls(&[], "run[1]"), "run[1]/d");
}

#[test]
fn a_failure_is_one_line_that_names_the_url() {
    let folder = Folder::new();
    for (command, name) in
        [("cat", "missing"), ("cat", ""), ("ls", "missing"), ("ls", "none-*"), ("scan", "none-*")]
    {
        weir(&[command, &folder.path(name)]).run().fails(1, folder.path(name).trim_end_matches('/'));
    }
    weir(&["cat", &folder.path("two\nlines")]).run().fails(1, "lines");
    weir(&["cat", "ftp://bucket/a"]).run().fails(1, "ftp://");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let folder = Folder::new();
    let mut cat = weir(&["cat", &folder.write("large", &vec![0; 8 << 20])]).spawn();
    cat.close_stdout();
    let done = cat.wait();
    assert_eq!((done.code, done.stderr.as_str()), (Some(0), ""));
}
