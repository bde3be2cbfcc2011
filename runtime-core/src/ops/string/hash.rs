//! Hashes. Trained embeddings are indexed by them, so each is TensorFlow's to the bit.

use siphasher::sip::SipHasher24;

use super::{INPUT, excerpt, fingerprint, map, scalar_string};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec, same_shape};
use crate::tensor::allocate;
use crate::{Bytes, DType, PartialShape, Result, Shape, Tensor};

const BUCKET: &[Arg] = &[Arg::fixed("output", DType::I64)];
const NUM_BUCKETS: AttrDef = AttrDef::int("num_buckets");

/// The seed of TensorFlow's `Hash64`, which is MurmurHash64A.
const MURMUR_SEED: u64 = 0xDE_CAFC_AFFE;

pub(super) static TO_BUCKET: OpDef = OpDef::new("StringToHashBucket", same_shape, |attrs, inputs| {
    to_buckets(attrs, inputs[0], |text| murmur2::murmur64a(text, MURMUR_SEED))
})
.with_inputs(&[Arg::fixed("string_tensor", DType::String)])
.with_outputs(BUCKET)
.with_attrs(&[NUM_BUCKETS]);

pub(super) static TO_BUCKET_FAST: OpDef =
    OpDef::new("StringToHashBucketFast", same_shape, |attrs, inputs| {
        to_buckets(attrs, inputs[0], fingerprint)
    })
    .with_inputs(INPUT)
    .with_outputs(BUCKET)
    .with_attrs(&[NUM_BUCKETS]);

pub(super) static TO_BUCKET_STRONG: OpDef =
    OpDef::new("StringToHashBucketStrong", same_shape, |attrs, inputs| {
        let key = SipKey::new(attrs.ints("key")?, "key")?;
        to_buckets(attrs, inputs[0], |text| key.hash(text))
    })
    .with_inputs(INPUT)
    .with_outputs(BUCKET)
    .with_attrs(&[NUM_BUCKETS, AttrDef::ints("key")]);

pub(super) static FINGERPRINT: OpDef = OpDef::new("Fingerprint", fingerprint_shape, fingerprint_rows)
    .with_inputs(&[Arg::typed("data", "T"), Arg::fixed("method", DType::String)])
    .with_outputs(&[Arg::fixed("fingerprint", DType::U8)])
    .with_attrs(&[AttrDef::dtype("T", DType::ALL)]);

/// TensorFlow's `FingerprintCat64`, which combines two fingerprints by one round of MurmurHash64A.
pub(in crate::ops) fn fingerprint_cat(first: u64, second: u64) -> u64 {
    const MULTIPLIER: u64 = 0xC6A4_A793_5BD1_E995;
    let (mix, scale) = (|x: u64| x ^ (x >> 47), |x: u64| x.wrapping_mul(MULTIPLIER));
    let combined = scale(first ^ MULTIPLIER ^ scale(mix(scale(second))));
    mix(scale(mix(combined)))
}

/// The key of TensorFlow's "strong" hash, which is SipHash-2-4.
pub(in crate::ops) struct SipKey(SipHasher24);

impl SipKey {
    pub(in crate::ops) fn new(key: &[i64], name: &str) -> Result<Self> {
        match *key {
            [first, second] => Ok(Self(SipHasher24::new_with_keys(first as u64, second as u64))),
            _ => Err(invalid!("`{name}` must be two integers, not {}", key.len())),
        }
    }

    pub(in crate::ops) fn hash(&self, bytes: &[u8]) -> u64 {
        self.0.hash(bytes)
    }
}

fn to_buckets(attrs: &Attrs, input: &Tensor, hash: impl Fn(&[u8]) -> u64) -> Result<Outputs<Tensor>> {
    match attrs.int("num_buckets")? {
        buckets @ 1.. => map(input, |text| Ok((hash(text) % buckets as u64) as i64)),
        buckets => Err(invalid!("`num_buckets` must be positive, not {buckets}")),
    }
}

fn fingerprint_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::new([inputs[0].shape.dim(0), Some(size_of::<u64>())])])
}

fn fingerprint_rows(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (data, method) = (inputs[0], scalar_string(inputs[1], "method")?);
    if method != "farmhash64" {
        return Err(invalid!("the method must be \"farmhash64\", not {}", excerpt(&method)));
    }
    let &rows = data.shape().dims().first().ok_or_else(|| invalid!("`data` cannot be a scalar"))?;
    let shape = Shape::from([rows, size_of::<u64>()]);
    // A row of strings is hashed as the row of their fingerprints.
    let bytes = match data.as_slice::<Bytes>() {
        Ok(texts) => texts.iter().flat_map(|text| fingerprint(text).to_le_bytes()).collect(),
        Err(_) => data.to_le_bytes()?,
    };
    if data.dtype() == DType::String && data.len() == rows {
        return Ok([Tensor::new(shape, bytes)?].into());
    }
    let (mut out, width) = (allocate::<u8>(&shape)?, bytes.len() / rows.max(1));
    out.extend((0..rows).flat_map(|row| fingerprint(&bytes[row * width..][..width]).to_le_bytes()));
    Ok([Tensor::new(shape, out)?].into())
}
