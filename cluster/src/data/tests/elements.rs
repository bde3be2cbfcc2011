use bytes::Bytes;
use prost::Message;
use tensorweir_runtime_core::{DType, Result, Tensor};

use super::super::element::{COMPRESSED_ELEMENT, Decoder};
use super::super::proto::{
    ComponentMetadata, CompressedElement, Dim, GetElementResponse, TensorOutline, TensorShape,
    UncompressedElement, VARIANT, VariantData,
};

const LIMIT: usize = 4096;

fn sample() -> Vec<Tensor> {
    vec![
        Tensor::new([2, 2], vec![1.5_f32, -2.0, 0.0, 8.0]).unwrap(),
        Tensor::vector(["one", "", "three"].map(Bytes::from)),
        Tensor::zeros(DType::I64, [0, 3]).unwrap(),
        Tensor::zeros(DType::String, [0]).unwrap(),
        Tensor::vector([true, false]),
    ]
}

fn compress(tensors: &[Tensor]) -> CompressedElement {
    let (mut plain, mut components) = (Vec::new(), Vec::new());
    for tensor in tensors {
        let parts = match tensor.as_slice::<Bytes>() {
            Ok(strings) => strings.to_vec(),
            Err(_) if tensor.is_empty() => Vec::new(),
            Err(_) => vec![tensor.to_le_bytes().unwrap().into()],
        };
        plain.extend(parts.concat());
        let TensorOutline { dtype, shape, .. } = Message::decode(tensor.to_proto().unwrap()).unwrap();
        let sizes = parts.iter().map(|part| part.len() as u64).collect();
        components.push(ComponentMetadata { dtype, shape, sizes });
    }
    let data = snap::raw::Encoder::new().compress_vec(&plain).unwrap().into();
    CompressedElement { data, components, version: 0 }
}

fn compressed(element: CompressedElement) -> GetElementResponse {
    GetElementResponse { compressed: Some(element), ..Default::default() }
}

pub(super) fn uncompressed(components: Vec<Bytes>) -> GetElementResponse {
    GetElementResponse { uncompressed: Some(UncompressedElement { components }), ..Default::default() }
}

fn lone(outline: TensorOutline) -> GetElementResponse {
    uncompressed(vec![outline.encode_to_vec().into()])
}

fn every_form(tensors: &[Tensor]) -> [GetElementResponse; 4] {
    let metadata = compress(tensors).encode_to_vec().into();
    let variant = VariantData { type_name: COMPRESSED_ELEMENT.into(), metadata };
    let content = variant.encode_length_delimited_to_vec().into();
    [
        compressed(compress(tensors)),
        uncompressed(tensors.iter().map(|tensor| tensor.to_proto().unwrap()).collect()),
        lone(TensorOutline { dtype: VARIANT, content, ..Default::default() }),
        lone(TensorOutline { dtype: VARIANT, variants: vec![variant], ..Default::default() }),
    ]
}

fn decode(reply: GetElementResponse) -> Result<Vec<Tensor>> {
    Decoder::new(LIMIT).decode(reply)
}

#[test]
fn every_form_gives_the_same_tensors() {
    let mut decoder = Decoder::new(LIMIT);
    let largest = vec![Tensor::zeros(DType::U8, [LIMIT]).unwrap()];
    for tensors in [largest, sample(), vec![Tensor::scalar(Bytes::new())], Vec::new()] {
        for reply in every_form(&tensors) {
            assert_eq!(decoder.decode(reply).unwrap(), tensors);
        }
    }
}

#[test]
fn an_element_that_inflates_hugely_is_refused_before_it_is_inflated() {
    let zeros = |copies: usize| {
        let (mut element, length) = (compress(&[Tensor::vector([0_u8])]), 1 + 64 * copies);
        let mut header = Vec::new();
        prost::encode_length_delimiter(length, &mut header).unwrap();
        // A literal zero, and then copies of 64 bytes from one byte back.
        element.data = [header, vec![0, 0], [0xfe, 1, 0].repeat(copies)].concat().into();
        element.components[0].sizes[0] = length as u64;
        element.components[0].shape.dims[0].size = length as i64;
        compressed(element)
    };
    let strings = |count| compressed(compress(&[Tensor::zeros(DType::String, [count]).unwrap()]));
    assert_eq!(Decoder::new(4097).decode(zeros(64)).unwrap(), [Tensor::vector([0_u8; 4097])]);
    assert!(decode(strings(LIMIT / size_of::<Bytes>())).is_ok());
    for reply in [zeros(64), zeros(1 << 24), strings(LIMIT / size_of::<Bytes>() + 1)] {
        let mut decoder = Decoder::new(LIMIT);
        let error = decoder.decode(reply).unwrap_err();
        assert!(error.to_string().contains("over max_element_bytes (4096)"), "{error}");
        assert_eq!(decoder.scratch.capacity(), 0);
    }
}

#[test]
fn false_claims_are_named() {
    let changed = |change: fn(&mut CompressedElement)| {
        let mut element = compress(&sample());
        change(&mut element);
        compressed(element)
    };
    let vast = TensorShape { dims: vec![Dim { size: 1 << 28 }] };
    for (reply, expected) in [
        (changed(|e| e.version = 1), "version 1"),
        (changed(|e| e.components[1].sizes = vec![u64::MAX; 3]), "over max_element_bytes"),
        (changed(|e| e.components[0].sizes[0] += 1), "components of 27 bytes"),
        (changed(|e| e.data = Bytes::from_static(b"\xff\xff\xff\xff\x07")), "claim 2147483647"),
        (changed(|e| e.data.truncate(9)), "snappy"),
        (changed(|e| e.components[0].shape.dims[0].size = 1 << 40), "do not fill"),
        (changed(|e| e.components[1].shape.dims[0].size = 1 << 40), "do not fill"),
        (changed(|e| e.components[0].shape.dims[0].size = -1), "an axis of -1"),
        (changed(|e| e.components[0].dtype = 11), "qint8"),
        (lone(TensorOutline { dtype: 1, shape: vast, ..Default::default() }), "over max_element_bytes"),
        (lone(TensorOutline { dtype: VARIANT, ..Default::default() }), "variant"),
        (GetElementResponse::default(), "does not hold one element"),
    ] {
        let error = decode(reply).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn mutated_replies_never_panic_or_pass_the_limit() {
    let forms = every_form(&sample()).map(|reply| reply.encode_to_vec());
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = forms[random.usize(..forms.len())].clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => bytes.insert(at, 0xff),
                1 => drop(bytes.remove(at)),
                2..5 => bytes[at] ^= 1 << random.u8(..8),
                _ => bytes[at] = random.u8(..),
            }
        }
        match GetElementResponse::decode(&bytes[..]).map(decode) {
            Ok(Ok(tensors)) => {
                assert!(tensors.iter().map(Tensor::nbytes).sum::<usize>() <= LIMIT, "seed {seed}");
                accepted += 1;
            }
            Ok(Err(_)) => refused += 1,
            Err(_) => {}
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}
