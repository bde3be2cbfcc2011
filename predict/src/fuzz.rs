//! Reads any bytes as a request of each kind. The fuzzer calls this, and so does a seeded test.

use std::sync::LazyLock;

use prost::Message;
use tensorweir_runtime_core::model::Port;
use tensorweir_runtime_core::{DType, PartialShape};

use crate::call::size_of_tensors;
use crate::grpc::lists::Lists;
use crate::grpc::messages::PredictRequest;
use crate::grpc::methods::{measure_inputs, read_inputs};
use crate::rest::examples;
use crate::rest::predict::{read, split, write};

const LIMIT: usize = 1 << 16;

/// Requests that are valid, to start from.
pub const SAMPLES: [&[u8]; 5] = [
    br#"{"instances": [{"f": [1.5, NaN], "i": [[1], [-2]], "s": "a"}, {"f": [0, 1e9], "i": [[3], [4]], "s": ""}]}"#,
    br#"{"signature_name": "x", "inputs": {"b": [true], "f": [[], []], "s": [{"b64": "AP8="}], "u": 255}}"#,
    br#"{"instances": [[1, 2], [3, -Infinity]]}"#,
    br#"{"context": {"c": ["a", {"b64": "_w"}]}, "examples": [{"x": 1}, {"x": [1, 2.5]}]}"#,
    b"\x0a\x03\x0a\x01m\x12\x13\x0a\x01f\x12\x0e\x08\x01\x12\x04\x12\x02\x08\x03\x2a\x04\0\0\x80\x3f",
];

static PORTS: LazyLock<[Port; 5]> = LazyLock::new(|| {
    [("b", DType::Bool), ("f", DType::F32), ("i", DType::I64), ("s", DType::String), ("u", DType::U8)]
        .map(|(name, dtype)| Port::new(name, dtype, PartialShape::unknown()))
});

/// Nothing may panic or outgrow the limit, and tensors that are written must read back the same.
pub fn requests(bytes: &[u8]) {
    let _ = examples::read(bytes, LIMIT);
    let lists = PredictRequest::size_of_lists(bytes);
    if let Ok(request) = PredictRequest::decode(bytes) {
        assert!(lists.is_ok_and(|size| size >= size_of_val(request.output_filter.as_slice())));
        if let Ok(size) = measure_inputs(&request.inputs, LIMIT) {
            assert!(size_of_tensors(&read_inputs(request.inputs, &*PORTS).unwrap_or_default()) <= size);
        }
    }
    let Ok((_, form)) = split(bytes) else { return };
    for ports in [&PORTS[..], &PORTS[1..2]] {
        for (port, value) in read(form, ports, LIMIT).unwrap_or_default() {
            let dtype = value.dtype();
            let reply = write(form, &[(&ports[port].name, value.clone())]).unwrap_or_default();
            let text = reply.splitn(2, |&byte| byte == b':').nth(1).and_then(|rest| rest.strip_suffix(b"}"));
            let again = crate::json::parse(text.unwrap_or_default(), dtype);
            // Through `Debug`, since NaN does not equal itself.
            assert_eq!(format!("{again:?}"), format!("Ok({value:?})"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_requests_are_read_or_refused() {
        let mut rng = fastrand::Rng::with_seed(1);
        for sample in SAMPLES {
            requests(sample);
            for _ in 0..3000 {
                let mut bytes = sample.to_vec();
                for _ in 0..rng.usize(1..4) {
                    let (at, from) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
                    match rng.u8(..3) {
                        0 => bytes[at] = bytes[from],
                        1 => bytes.insert(at, bytes[from]),
                        _ => _ = bytes.remove(at),
                    }
                }
                requests(&bytes);
            }
        }
    }

    #[test]
    fn the_samples_are_valid() {
        for (sample, ports) in
            [(SAMPLES[0], &PORTS[..]), (SAMPLES[1], &PORTS[..]), (SAMPLES[2], &PORTS[1..2])]
        {
            read(split(sample).unwrap().1, ports, LIMIT).unwrap();
        }
        examples::read(SAMPLES[3], LIMIT).unwrap();
        let inputs = read_inputs(PredictRequest::decode(SAMPLES[4]).unwrap().inputs, &*PORTS).unwrap();
        assert_eq!(inputs[0].1.as_slice::<f32>().unwrap(), [1.0; 3]);
    }
}
