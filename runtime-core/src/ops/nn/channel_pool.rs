//! `MaxPool` across the channels of each pixel, as maxout layers use it.

use super::layout::Layout;
use super::window::four;
use crate::error::invalid;
use crate::op::Attrs;
use crate::tensor::{Number, allocate, dispatch};
use crate::{Error, ErrorKind, PartialShape, Result, Tensor};

/// Takes the greatest of each run of `size` channels.
pub(super) struct ChannelPool {
    layout: Layout,
    size: usize,
}

impl ChannelPool {
    /// `None` if the window spans only one channel.
    pub(super) fn of(attrs: &Attrs) -> Result<Option<Self>> {
        let layout = Layout::of(attrs)?;
        let per_axis =
            |values: &[i64]| <[i64; 4]>::try_from(values).ok().map(|values| layout.to_last(values));
        let (ksize, strides) = (attrs.ints("ksize")?, attrs.ints("strides")?);
        let Some(window @ [.., size @ 2..=i64::MAX]) = per_axis(ksize) else { return Ok(None) };
        if window != [1, 1, 1, size] || strides != ksize || attrs.string("padding")? == "EXPLICIT" {
            let message = format!(
                "a pool across channels needs `strides` equal to `ksize`, 1 for the other axes and no explicit padding, but `ksize` is {ksize:?} and `strides` is {strides:?}"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Some(Self { layout, size: size as usize }))
    }

    pub(super) fn shape(&self, images: &PartialShape) -> Result<PartialShape> {
        let [batch, height, width, channels] = self.layout.to_last(four(images)?);
        if let Some(channels) = channels.filter(|channels| channels % self.size != 0) {
            return Err(invalid!("{channels} channels cannot be pooled in runs of {}", self.size));
        }
        let channels = channels.map(|channels| channels / self.size);
        Ok(PartialShape::new(self.layout.restore([batch, height, width, channels])))
    }

    pub(super) fn run(&self, images: &Tensor) -> Result<Tensor> {
        let dims = four(&self.shape(&images.shape().into())?)?.map(Option::unwrap_or_default);
        dispatch!(number images.dtype(), T => self.maxima::<T>(images, self.layout.to_last(dims)))
    }

    fn maxima<T: Number>(&self, images: &Tensor, dims: [usize; 4]) -> Result<Tensor> {
        let (images, mut out) = (self.layout.import::<T>(images)?, allocate::<T>(&dims.into())?);
        let greatest = |run: &[T]| run.iter().fold(run[0], |max, &x| if x > max { x } else { max });
        out.extend(images.as_slice::<T>()?.chunks_exact(self.size).map(greatest));
        self.layout.export(dims, out)
    }
}
