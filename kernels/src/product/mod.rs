//! Matrix products, and how their results are divided among threads.

mod block;
mod packed;
mod rows;
mod tile;

use std::ops::Range;

pub(crate) use self::block::Block;
pub use self::packed::{Packed, Weights};
pub(crate) use self::rows::{Rows, with_rows};
pub(crate) use self::tile::ROWS;
use crate::target::Target;
use crate::{Cpu, Epilogue, Matrix, threads};

/// The fewest multiplications that are worth a part of their own.
pub(crate) const PART_PRODUCTS: usize = 1 << 17;

/// The values of the left factor that stay in the second-level cache while every panel passes them.
const LEFT_VALUES: usize = 96 << 10;

/// Makes `out` the product of `left` and `right`, after `epilogue`.
pub fn multiply(cpu: Cpu, left: Matrix<'_>, right: Weights<'_>, epilogue: Epilogue<'_>, out: &mut Vec<f32>) {
    let ([rows, depth], [right_depth, columns]) = (left.dims(), right.dims());
    assert_eq!(depth, right_depth);
    if let Weights::Plain(matrix) = right
        && matrix.strides()[0] == 1
        && rows < depth.min(columns)
    {
        multiply_transposed(cpu, left, matrix, out);
        return epilogue.apply(cpu, out, columns);
    }
    let is_copied = left.strides()[1] != 1;
    multiply_rows(
        cpu,
        Left { rows, is_copied, with_rows: &|rows, work| with_rows(left.rows(rows), work) },
        right,
        epilogue,
        out,
    );
}

/// Packing would transpose all the weights. Transposing a few rows and their results is less work.
fn multiply_transposed(cpu: Cpu, left: Matrix<'_>, right: Matrix<'_>, out: &mut Vec<f32>) {
    let ([rows, columns], mut transposed) = ([left.dims()[0], right.dims()[1]], Vec::new());
    multiply(
        cpu,
        right.transposed(),
        (&Packed::new(cpu, left.transposed())).into(),
        Epilogue::default(),
        &mut transposed,
    );
    out.resize(rows * columns, 0.0);
    packed::pack(Matrix::new(&transposed, [columns, rows]).transposed(), out, columns.max(1));
}

/// A left factor whose rows each part asks for.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub(crate) rows: usize,
    /// Whether asking costs a copy, which should then be made only once.
    pub(crate) is_copied: bool,
    pub(crate) with_rows: &'a WithRows<'a>,
}

/// Calls its second argument once, with those rows.
type WithRows<'a> = dyn Fn(Range<usize>, &mut dyn FnMut(&Rows<'_>)) + Sync + 'a;

/// As [`multiply`].
pub(crate) fn multiply_rows(
    cpu: Cpu,
    left: Left<'_>,
    right: Weights<'_>,
    epilogue: Epilogue<'_>,
    out: &mut Vec<f32>,
) {
    let (rows, columns) = (left.rows, right.dims()[1]);
    epilogue.check([rows, columns]);
    let write = |out: &Target<'_>| {
        let grid = Grid::new(left, right, right.width(cpu));
        threads::for_each(grid.parts(), &|part| {
            let (rows, own) = grid.part(part);
            let (corner, epilogue) = ([0, own.start], epilogue.part(rows.start, &own, columns));
            // SAFETY: the parts of a grid do not overlap.
            let mut out = unsafe { out.share(rows.clone(), own) };
            (left.with_rows)(rows, &mut |left| {
                Block { left, right, corner, epilogue }.compute(cpu, &mut out)
            });
        });
    };
    // SAFETY: the parts of a grid cover it, and a block writes all of its part.
    unsafe { Target::fill(out, [rows, columns], write) };
}

/// The results, cut into rectangles.
struct Grid {
    dims: [usize; 2],
    /// Of one part.
    size: [usize; 2],
}

impl Grid {
    fn new(Left { rows, is_copied, .. }: Left<'_>, right: Weights<'_>, width: usize) -> Self {
        let ([depth, columns], threads) = (right.dims(), threads::count());
        let (depth, panels, is_packed) =
            (depth.max(1), columns.div_ceil(width), matches!(right, Weights::Packed(_)));
        // Dividing the rows keeps each thread's results in its own cache from layer to layer. But every part then
        // reads all the weights, and packs them if they are plain, which only many rows pay for.
        let by_columns = match is_packed {
            true => columns > rows && rows < 8 * ROWS * threads,
            false => columns > rows || !is_copied && panels >= 2 * threads,
        };
        let size = if rows.saturating_mul(columns).saturating_mul(depth) < 2 * PART_PRODUCTS {
            [rows, columns]
        } else if rows <= ROWS {
            // This is bound by memory, which is read best in long runs.
            [rows, panels.div_ceil(threads) * width]
        } else if by_columns {
            let mut height = rows.div_ceil(rows.div_ceil(512));
            // Halves of panels, where whole ones would leave a thread idle at the end.
            if panels < 8 * threads
                && !(panels * rows.div_ceil(height)).is_multiple_of(threads)
                && height >= 4 * ROWS
            {
                height = height.div_ceil(2);
            }
            [height, PART_PRODUCTS.div_ceil(height * width * depth) * width]
        } else {
            let most = if is_packed {
                (LEFT_VALUES / depth).clamp(11 * ROWS, 32 * ROWS)
            } else {
                (LEFT_VALUES / depth).clamp(32 * ROWS, 80 * ROWS)
            };
            // Small weights cost little to read again, and small parts let one thread make up for a slow other.
            let least = if is_packed && depth * columns < LEFT_VALUES {
                (rows / (4 * ROWS)).min(4 * threads)
            } else {
                1
            };
            let parts = rows.div_ceil(most).max(least).next_multiple_of(threads);
            [rows.div_ceil(parts).max(PART_PRODUCTS / (columns * depth)), columns]
        };
        Self { dims: [rows, columns], size }
    }

    fn parts(&self) -> usize {
        self.dims[0].div_ceil(self.size[0]) * self.dims[1].div_ceil(self.size[1])
    }

    /// Parts with the same columns follow each other, so one thread reads those weights.
    fn part(&self, index: usize) -> (Range<usize>, Range<usize>) {
        let down = self.dims[0].div_ceil(self.size[0]);
        let range =
            |axis: usize, at: usize| at * self.size[axis]..self.dims[axis].min((at + 1) * self.size[axis]);
        (range(0, index % down), range(1, index / down))
    }
}
