//! The targets of the tensor runtime. Their checks are those of its seeded tests.
#![no_main]

#[path = "../../../runtime-core/tests/runtime/properties/bundles.rs"]
mod bundles;
#[path = "../../../runtime-core/tests/runtime/properties/formats.rs"]
mod formats;
#[path = "../../../runtime-core/tests/runtime/properties/images.rs"]
mod images;
#[path = "../../../runtime-core/tests/runtime/properties/slices.rs"]
mod slices;
#[path = "../../../runtime-core/tests/runtime/properties/strings.rs"]
mod strings;
#[path = "../../../runtime-core/tests/runtime/properties/vocabularies.rs"]
mod vocabularies;

use std::path::Path;
use std::sync::LazyLock;

use tensorweir_cluster::fuzz::{SAMPLES, replies};
use tensorweir_fuzz::{Check, choose, owned};
use tensorweir_predict::fuzz as predict;

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    // Far under the fuzzer's own limit, so that only memory which escapes this one is reported.
    tensorweir_runtime_core::set_tensor_size_limit(1 << 20);
    let fixtures = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../runtime-core/tests/fixtures"));
    choose(|name| match name {
        "bundles" => Some((bundles::check, bundles::seeds(fixtures))),
        "images" => Some((images::check, images::seeds(fixtures))),
        "predictions" => Some((predict::requests, owned(&predict::SAMPLES))),
        "replies" => Some((replies, owned(&SAMPLES))),
        "slices" => Some((slices::check, slices::seeds())),
        "strings" => Some((strings::check, strings::seeds())),
        "vocabularies" => Some((vocabularies::check, vocabularies::seeds())),
        _ => formats::target(name, fixtures),
    })
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHECK), |input: &[u8]| CHECK(input));
