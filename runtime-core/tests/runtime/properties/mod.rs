//! Changed fixtures against the checks that `scripts/fuzz` also runs.

mod bundles;
mod formats;
#[cfg(feature = "image")]
mod images;
mod slices;
mod strings;
mod vocabularies;

use tensorweir_runtime_core::op::{Attrs, Spec};
use tensorweir_runtime_core::{DType, PartialShape, Tensor};

fn try_changes(check: fn(&[u8]), seeds: &[Vec<u8>], count: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    for seed in seeds.iter().filter(|seed| !seed.is_empty()).cycle().take(count) {
        let mut input = seed.clone();
        for _ in 0..rng.usize(..3) {
            input[rng.usize(..seed.len())] = seed[rng.usize(..seed.len())];
        }
        input.truncate(if rng.u8(..8) == 0 { rng.usize(..seed.len()) } else { seed.len() });
        check(&input);
    }
}

fn try_format(name: &str, count: usize) {
    let (check, seeds) = formats::target(name, &crate::fixture("")).unwrap();
    try_changes(check, &seeds, count);
}

#[test]
fn records_agree_with_a_plain_reader() {
    try_format("records", 300);
}

#[test]
fn examples_that_parse_can_be_built_again() {
    try_format("examples", 1000);
}

#[test]
fn graphs_that_parse_can_be_exported_imported_and_inferred() {
    try_format("graphs", 200);
}

#[test]
fn arrays_that_parse_can_be_written_again() {
    try_format("npy", 2000);
}

#[test]
fn text_that_parses_can_be_written_again() {
    try_changes(strings::check, &strings::seeds(), 600);
}

#[test]
#[cfg(feature = "image")]
fn images_that_decode_start_with_their_first_frame() {
    try_changes(images::check, &images::seeds(&crate::fixture("")), 2000);
}

#[test]
fn bundles_give_the_tensors_that_they_describe() {
    let seeds = bundles::seeds(&crate::fixture(""));
    assert!(seeds.iter().all(|seed| bundles::readable(seed) > 0));
    try_changes(bundles::check, &seeds, 300);
}

#[test]
fn slices_are_put_together_from_their_parts() {
    let seeds = slices::seeds();
    assert!(seeds.iter().all(|seed| slices::is_readable(seed)));
    try_changes(slices::check, &seeds, 500);
}

#[test]
fn vocabularies_agree_with_a_plain_reader() {
    let seeds = vocabularies::seeds();
    assert!(seeds.iter().all(|seed| vocabularies::entries(seed) > 1));
    try_changes(vocabularies::check, &seeds, 300);
}

#[test]
fn reshaping_more_elements_than_can_be_counted_is_an_error() {
    let huge = Spec::new(DType::F32, PartialShape::new([Some(i64::MAX as usize), Some(4)]));
    let inputs = [huge, Spec::from(Tensor::vector([0_i64, -1]))];
    crate::assert_fails(
        crate::context().ops().get("Reshape").unwrap().infer(&inputs, Attrs::new()),
        "too many elements",
    );
}
