//! What all commands share: help, variables, usage errors and the dashboard's access rules.

use std::net::TcpListener;

use tensorweir_tests::{get, request};

use crate::{Folder, weir};

#[test]
fn every_command_has_an_example_and_every_flag_a_variable() {
    let overview = weir(&["--help"]).run().text();
    let listed =
        overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = commands.filter(|name| !["", "help"].contains(name)).collect();
    assert!(commands.contains(&"cat"), "{overview}");

    for command in commands {
        let help = weir(&[command, "--help"]).run().text();
        assert!(help.contains(&format!("\n  weir {command}")), "no example in {help}");
        // Wrapped descriptions are indented further than the flags.
        let headings = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        for flag in headings.filter_map(|line| line.split("--").nth(1)?.split(' ').next()) {
            let variable = format!("WEIR_{}]", flag.to_uppercase().replace('-', "_"));
            assert!(flag == "help" || help.contains(&variable), "no variable for {command} --{flag}");
        }
    }
}

#[test]
fn a_flag_beats_its_variable_and_an_empty_variable_is_unset() {
    let folder = Folder::new();
    let path = folder.write("digits", b"0123456789");
    let cat = |flags: &[&str]| weir(&[&["cat", &path], flags].concat());
    assert_eq!(cat(&[]).env("WEIR_OFFSET", "7").env("WEIR_ANONYMOUS", "1").run().text(), "789");
    assert_eq!(cat(&["--offset", "9"]).env("WEIR_OFFSET", "7").run().text(), "9");
    assert_eq!(cat(&[]).env("WEIR_LISTEN", "").env("WEIR_CACHE_MEMORY", "").run().text(), "0123456789");
    cat(&[]).env("WEIR_STAT_TTL", "soon").run().fails(2, "--stat-ttl");
}

#[test]
fn a_usage_error_names_the_setting() {
    for (flag, value, named) in [
        ("--cache-memory", "lots", "--cache-memory"),
        ("--cache-memory", "1024", "0 to turn this cache off"),
        ("--cache-memory", "1MiB", "no room for a block"),
        ("--block-size", "0", "block"),
        ("--block-size", "16", "needs a unit"),
        ("--eviction", "random", "lru"),
        ("--listen", "7420", "--listen"),
        ("--listen", "0.0.0.0:0", "WEIR_TOKEN"),
    ] {
        weir(&["cat", "Cargo.toml", flag, value]).run().fails(2, named);
    }
}

#[test]
fn a_budget_is_zero_or_holds_a_block() {
    let folder = Folder::new();
    let (path, cache) = (folder.write("digits", b"0123"), folder.path("cache"));
    let cat = |flags: &[&str]| weir(&[&["cat", &path], flags].concat());
    for flags in [["--cache-memory", "0"], ["--cache-memory", "1073741824"], ["--block-size", "16B"]] {
        assert_eq!(cat(&flags).run().text(), "0123");
    }
    cat(&[]).env("WEIR_CACHE_MEMORY", "16384").run().fails(2, "--cache-memory");
    cat(&["--cache-dir", &cache, "--cache-disk", "500"]).run().fails(2, "--cache-disk");
}

#[test]
fn completions_name_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = weir(&["completions", shell]).run().text();
        assert!(script.contains("records") && script.contains("stat-ttl"), "{shell}: {script}");
    }
    weir(&["completions", "cmd"]).run().fails(2, "bash");
}

#[test]
fn a_taken_port_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    weir(&["cat", "Cargo.toml", "--listen", &address]).run().fails(1, &address);
}

#[test]
fn the_token_and_allowed_hosts_reach_the_dashboard() {
    let folder = Folder::new();
    // It stays up because nobody drains its stdout.
    let cat = weir(&["cat", &folder.write("large", &vec![0; 8 << 20]), "--listen", "127.0.0.1:0"]);
    let mut cat = cat.env("WEIR_TOKEN", "sesame").env("WEIR_ALLOW_HOST", "a.test,b.test").spawn();
    let address = cat.dashboard();
    assert_eq!([get(address, "/healthz").status, get(address, "/metrics").status], [200, 401]);
    let status = |host| request(address, "GET /metrics", &[host, "Authorization: Bearer sesame"], "").status;
    assert_eq!(["Host: b.test", "Host: c.test"].map(status), [200, 403]);
}
