//! The targets that need no tensor runtime.
#![no_main]

use std::sync::LazyLock;

use tensorweir_cache::fuzz::{entries, packs};
use tensorweir_filesystem::fuzz::{globs, locks, units};
use tensorweir_fuzz::{Check, choose, owned};
use tensorweir_gateway::fuzz::{SAMPLES, requests};

const GLOBS: [&str; 4] = [
    "a/**/[!b-d]?{x,y{08..10}}*\\*\na/b/acx*",
    "s3://bucket/a//./b",
    "https://user:word@host:80/a?b=c&d#e",
    "file://localhost/a",
];

const LOCKS: [&str; 2] = [
    "weir-lock 1\nfolder s3://b/a/\nunder s3://b/a/\nx/1%25\t10\te1\tv1\ny\t0\te2\n",
    "weir-lock 1\nfile gs://b/f\nglob s3://b/a/*.png\nunder gs://b/\nf\t1\te\t7\nunder s3://b/a/\n1.png\t5\te\n",
];

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    choose(|name| match name {
        "entries" => Some((entries, owned(&[[0; 100]]))),
        "packs" => Some((packs, owned(&[[0; 300]]))),
        "globs" => Some((globs, owned(&GLOBS))),
        "locks" => Some((locks, owned(&LOCKS))),
        "units" => Some((units, owned(&["4096", "1.5 GB", "64MiB", "forever", "1h 30.5m 2ns"]))),
        "requests" => Some((requests, owned(&SAMPLES))),
        _ => None,
    })
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHECK), |input: &[u8]| CHECK(input));
