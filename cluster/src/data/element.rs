//! Turns a worker's reply into tensors, and believes no size in it before it is checked.

use bytes::{Buf, Bytes};
use prost::Message;
use tensorweir_runtime_core::{DType, Error, ErrorKind, Result, Shape, Tensor};

use super::proto::{
    ComponentMetadata, CompressedElement, Dim, GetElementResponse, STRING, TensorOutline, TensorShape,
    VARIANT, VariantData,
};

pub(super) const COMPRESSED_ELEMENT: &str = "tensorflow.data.CompressedElement";
/// Snappy's best case is a copy of 64 bytes that is written in 3.
const MAX_EXPANSION: usize = 22;

pub(crate) struct Decoder {
    /// The most bytes that one element may take.
    limit: usize,
    /// Kept between elements, since fresh memory costs more to touch than Snappy takes to fill it.
    pub(super) scratch: Vec<u8>,
}

impl Decoder {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, scratch: Vec::new() }
    }

    /// The reply's form decides, since the service may drop compression after a dataset is registered.
    pub(crate) fn decode(&mut self, reply: GetElementResponse) -> Result<Vec<Tensor>> {
        match (reply.compressed, reply.uncompressed) {
            (Some(element), None) => self.uncompress(&element),
            (None, Some(element)) => self.parse(element.components),
            _ => Err(corrupt("the reply does not hold one element")),
        }
    }

    fn parse(&mut self, components: Vec<Bytes>) -> Result<Vec<Tensor>> {
        let mut claimed = 0;
        for component in &components {
            let outline: TensorOutline = message(component.clone())?;
            if outline.dtype == VARIANT && components.len() == 1 {
                return self.uncompress(&unwrap_variant(outline)?);
            }
            // A few bytes can describe any number of equal values.
            let width = dtype(outline.dtype)?.size().unwrap_or(size_of::<Bytes>());
            claimed = shape(&outline.shape)?.elements()?.saturating_mul(width).saturating_add(claimed);
            self.admit(claimed)?;
        }
        components.into_iter().map(Tensor::from_proto).collect()
    }

    fn uncompress(&mut self, element: &CompressedElement) -> Result<Vec<Tensor>> {
        if element.version != 0 {
            let message = format!("version {} of compressed elements is not supported", element.version);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let claimed = element.components.iter().map(size).fold(0, usize::saturating_add);
        // Even an empty string, which the reply states in one byte, takes a handle.
        let strings = element.components.iter().filter(|metadata| metadata.dtype == STRING);
        let handles = strings.map(|metadata| metadata.sizes.len().saturating_mul(size_of::<Bytes>()));
        self.admit(handles.fold(claimed, usize::saturating_add))?;
        let stated = snap::raw::decompress_len(&element.data).map_err(corrupt)?;
        if stated != claimed || stated / MAX_EXPANSION > element.data.len() {
            let held = element.data.len();
            return Err(corrupt(format!("components of {claimed} bytes are in {held} that claim {stated}")));
        }
        if self.scratch.len() < claimed {
            self.scratch.try_reserve_exact(claimed - self.scratch.len()).map_err(|_| {
                Error::new(ErrorKind::Unavailable, format!("no memory for an element of {claimed} bytes"))
            })?;
            self.scratch.resize(claimed, 0);
        }
        let plain = &mut self.scratch[..claimed];
        if claimed > 0 {
            snap::raw::Decoder::new().decompress(&element.data, plain).map_err(corrupt)?;
        }
        // The sizes add up to the length of `plain`, so no split is out of range.
        let mut rest = &*plain;
        let components = element.components.iter().map(|metadata| {
            let own;
            (own, rest) = rest.split_at(size(metadata));
            component(metadata, own)
        });
        components.collect()
    }

    fn admit(&self, bytes: usize) -> Result<()> {
        if bytes > self.limit {
            let message = format!("an element of {bytes} bytes is over max_element_bytes ({})", self.limit);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(())
    }
}

fn size(metadata: &ComponentMetadata) -> usize {
    metadata.sizes.iter().fold(0, |sum, &size| sum.saturating_add(size.try_into().unwrap_or(usize::MAX)))
}

/// `bytes` is as long as the sizes in `metadata` together.
fn component(metadata: &ComponentMetadata, bytes: &[u8]) -> Result<Tensor> {
    let shape = shape(&metadata.shape)?;
    match dtype(metadata.dtype)? {
        DType::String => {
            let mut all = Bytes::copy_from_slice(bytes);
            Tensor::new(shape, metadata.sizes.iter().map(|&size| all.split_to(size as usize)).collect())
        }
        dtype => Tensor::from_le_bytes(dtype, shape, bytes),
    }
}

fn unwrap_variant(mut outline: TensorOutline) -> Result<CompressedElement> {
    if !outline.content.is_empty() {
        let length = prost::decode_length_delimiter(&mut outline.content).map_err(corrupt)?;
        if length == outline.content.remaining() {
            outline.variants.push(message::<VariantData>(outline.content)?);
        }
    }
    match &outline.variants[..] {
        [only] if only.type_name == COMPRESSED_ELEMENT => message(only.metadata.clone()),
        _ => Err(Error::new(ErrorKind::Unsupported, "a component of type variant is not supported")),
    }
}

/// Asks the runtime, which knows the types that can be sent and names those that cannot.
fn dtype(code: i32) -> Result<DType> {
    let shape = TensorShape { dims: vec![Dim { size: 0 }] };
    let empty = TensorOutline { dtype: code, shape, ..TensorOutline::default() };
    Ok(Tensor::from_proto(empty.encode_to_vec().into())?.dtype())
}

fn shape(shape: &TensorShape) -> Result<Shape> {
    let length = |&Dim { size }| usize::try_from(size).map_err(|_| corrupt(format!("an axis of {size}")));
    shape.dims.iter().map(length).collect()
}

fn message<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(corrupt)
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("malformed element: {cause}"))
}
