//! What must hold for any reply or `TF_CONFIG`. `scripts/fuzz` and a seeded test supply the inputs.

use bytes::Bytes;
use prost::Message;
use tensorweir_runtime_core::Tensor;

use crate::ServerDef;
use crate::data::element::Decoder;
use crate::eager::reply;

const LIMIT: usize = 1 << 16;

/// Inputs to start from: a `TF_CONFIG`, a worker's reply, and a plain and a compressed element.
pub const SAMPLES: [&[u8]; 4] = [
    br#"{"cluster": {"worker": ["a:1", "b:2"], "ps": {"3": "c:3"}}, "task": {"type": "worker", "index": 0}}"#,
    b"\x0a\x14\x0a\x04\x12\x02\x08\x02\x12\x0c\x08\x03\x12\x04\x12\x02\x08\x02\x3a\x02\x01\x02",
    b"\x2a\x0e\x0a\x0c\x08\x03\x12\x04\x12\x02\x08\x02\x3a\x02\x01\x02",
    b"\x1a\x14\x0a\x04\x02\x04ab\x12\x0c\x08\x07\x12\x04\x12\x02\x08\x02\x22\x02\x01\x01",
];

/// Reads `input` as each thing that a cluster may send.
pub fn replies(input: &[u8]) {
    if let Ok(Ok(servers)) = str::from_utf8(input).map(ServerDef::from_tf_config) {
        drop(servers.workers());
    }
    let input = Bytes::copy_from_slice(input);
    for item in reply::items(input.clone(), 1).into_iter().flatten() {
        assert!(reply::shapes(item.clone(), 1).ok().is_none_or(|shapes| shapes.len() == 1));
        reply::tensor(item).and_then(Tensor::from_proto).iter().for_each(comes_back);
    }
    if let Some(tensors) = element(input) {
        let numbers = tensors.iter().filter(|tensor| tensor.dtype().size().is_some());
        assert!(numbers.map(Tensor::nbytes).sum::<usize>() <= LIMIT);
        tensors.iter().for_each(comes_back);
    }
}

fn element(input: Bytes) -> Option<Vec<Tensor>> {
    Decoder::new(LIMIT).decode(Message::decode(input).ok()?).ok()
}

/// Compares encodings, since NaN is not equal to itself.
fn comes_back(tensor: &Tensor) {
    if tensor.len() <= 1024
        && let Ok(encoded) = tensor.to_proto()
    {
        assert_eq!(
            Tensor::from_proto(encoded.clone()).and_then(|again| again.to_proto()).ok(),
            Some(encoded)
        );
    }
}

#[test]
fn a_changed_reply_is_refused_or_holds_whole_tensors() {
    assert!(SAMPLES[2..].iter().all(|sample| element(Bytes::from_static(sample)).is_some()));
    let mut rng = fastrand::Rng::with_seed(1);
    for sample in SAMPLES.iter().cycle().take(4000) {
        let mut input = sample.to_vec();
        for _ in 0..rng.usize(..3) {
            input[rng.usize(..sample.len())] = rng.u8(..64);
        }
        replies(&input);
    }
}
