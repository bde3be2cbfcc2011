//! Where a sliding window is at each step.

use std::ops::Range;

/// A window's path along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The length of the input.
    pub input: usize,
    /// The number of steps, and so the length of the output.
    pub output: usize,
    /// The taps of the window.
    pub size: usize,
    /// The distance between them.
    pub dilation: usize,
    /// The length of a step.
    pub stride: usize,
    /// The padding before the input.
    pub before: usize,
}

impl Axis {
    /// The taps that fall inside the input at one step, and where the first of them does.
    #[inline(always)]
    pub(crate) fn taps(&self, step: usize) -> (Range<usize>, usize) {
        let start = step * self.stride;
        let before = |edge: usize| match edge.saturating_sub(start) {
            distance if self.dilation == 1 => distance.min(self.size),
            distance => distance.div_ceil(self.dilation).min(self.size),
        };
        let taps = before(self.before)..before(self.before + self.input);
        let first = (start + taps.start * self.dilation).saturating_sub(self.before);
        (taps, first)
    }

    fn is_identity(&self) -> bool {
        self.size == 1 && self.stride == 1 && self.input == self.output
    }
}

/// A window's path over a batch of images with their channels last. Pixels are numbered through the batch.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// The number of images.
    pub batch: usize,
    /// The channels of the input.
    pub channels: usize,
    /// The path over the rows.
    pub down: Axis,
    /// The path over the columns.
    pub across: Axis,
}

/// The part of the window that lies inside the image, for one pixel of the output.
#[derive(Clone, Debug)]
pub struct Patch {
    /// The input pixel under the first of these taps.
    pub origin: usize,
    /// The window's rows.
    pub rows: Range<usize>,
    /// The window's columns.
    pub columns: Range<usize>,
}

impl Patch {
    /// The number of taps.
    pub fn len(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    /// Whether it lies wholly in the padding.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Geometry {
    /// The shape of the input.
    pub fn input(&self) -> [usize; 4] {
        [self.batch, self.down.input, self.across.input, self.channels]
    }

    /// The shape of an output with that many channels.
    pub fn output(&self, channels: usize) -> [usize; 4] {
        [self.batch, self.down.output, self.across.output, channels]
    }

    /// The pixels of the output.
    pub fn pixels(&self) -> usize {
        self.batch * self.down.output * self.across.output
    }

    /// The size of the window.
    pub fn area(&self) -> usize {
        self.down.size * self.across.size
    }

    /// Whether each output pixel sees just the input pixel of the same number.
    pub fn is_pointwise(&self) -> bool {
        self.down.is_identity() && self.across.is_identity()
    }

    /// The patches of the output's pixels, from `first` on. The caller stops at the last pixel.
    #[inline(always)]
    pub fn patches(&self, first: usize) -> impl Iterator<Item = Patch> {
        let (height, width) = (self.down.output.max(1), self.across.output.max(1));
        let (mut image, mut y, mut x) = (first / width / height, first / width % height, first % width);
        std::iter::repeat_with(
            #[inline(always)]
            move || {
                let ((rows, top), (columns, left)) = (self.down.taps(y), self.across.taps(x));
                // Only a patch with no taps, whose origin nothing reads, can wrap.
                let origin =
                    (image * self.down.input + top).wrapping_mul(self.across.input).wrapping_add(left);
                x += 1;
                if x == width {
                    (image, y, x) = if y + 1 == height { (image + 1, 0, 0) } else { (image, y + 1, 0) };
                }
                Patch { origin, rows, columns }
            },
        )
    }

    /// Calls `visit` with each tap's number in the window, and the input pixel under it.
    #[inline(always)]
    pub fn taps(&self, patch: &Patch, mut visit: impl FnMut(usize, usize)) {
        for (down, row) in patch.rows.clone().enumerate() {
            for (across, column) in patch.columns.clone().enumerate() {
                let offset = down * self.down.dilation * self.across.input + across * self.across.dilation;
                visit(row * self.across.size + column, patch.origin + offset);
            }
        }
    }
}
