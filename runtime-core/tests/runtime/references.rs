//! Layers and losses against plain loops in `f64`. The large shapes reach the vector and threaded paths, and
//! their odd lengths the remainders.

use tensorweir_runtime_core::{Handle, Padding, Tensor, Window};

use crate::context;

/// Rows and columns.
const MATRICES: [[usize; 2]; 4] = [[1, 1], [3, 5], [2, 4099], [521, 515]];
const IMAGES: [[usize; 4]; 3] = [[1, 5, 5, 1], [3, 6, 9, 3], [2, 45, 43, 69]];

/// Values from -4 to 4, which differ with the seed.
fn random(seed: u64, dims: &[usize]) -> (Tensor, Vec<f64>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    tensor(dims, (0..dims.iter().product()).map(|_: usize| rng.f64() * 8.0 - 4.0))
}

/// A `float32` tensor, and just the values that it holds.
fn tensor(dims: &[usize], values: impl Iterator<Item = f64>) -> (Tensor, Vec<f64>) {
    let values = Vec::from_iter(values.map(|value| value as f32));
    let wide = values.iter().copied().map(f64::from).collect();
    (Tensor::new(dims, values).unwrap(), wide)
}

#[track_caller]
fn assert_close(found: &Handle, dims: &[usize], expected: &[f64], case: impl std::fmt::Debug) {
    let found = found.tensor().unwrap();
    assert_eq!((found.shape().dims(), found.len()), (dims, expected.len()), "{case:?}");
    for (index, (&found, expected)) in found.as_slice::<f32>().unwrap().iter().zip(expected).enumerate() {
        let error = (f64::from(found) - expected).abs();
        assert!(error <= 5e-5 * (1.0 + expected.abs()), "{case:?}: {found} at {index} is not {expected}");
    }
}

#[derive(Clone, Copy, Debug)]
struct Patches {
    size: [usize; 2],
    strides: [usize; 2],
    dilations: [usize; 2],
    padding: Padding,
}

impl Patches {
    fn all() -> impl Iterator<Item = Self> {
        use Padding::{Same, Valid};
        [([3, 3], [1, 1], Same), ([3, 3], [2, 2], Same), ([2, 2], [2, 2], Valid), ([5, 2], [3, 3], Same)]
            .map(|(size, strides, padding)| Self { size, strides, dilations: [1, 1], padding })
            .into_iter()
    }

    fn window(self) -> Window {
        Window::new(self.padding).strides(signed(self.strides)).dilations(signed(self.dilations))
    }

    /// For each output along an axis: the taps that fall inside the image, and where.
    fn taps(self, axis: usize, length: usize) -> Vec<Vec<(usize, usize)>> {
        let (size, stride, dilation) = (self.size[axis], self.strides[axis], self.dilations[axis]);
        let span = (size - 1) * dilation + 1;
        let count = if self.padding == Padding::Same { length } else { length + 1 - span }.div_ceil(stride);
        let before = ((count - 1) * stride + span).saturating_sub(length) / 2;
        let place = |output: usize, tap: usize| (output * stride + tap * dilation).checked_sub(before);
        let inside = |output, tap| Some((tap, place(output, tap).filter(|&place| place < length)?));
        (0..count).map(|output| (0..size).filter_map(|tap| inside(output, tap)).collect()).collect()
    }

    /// Has `reduce` make each of `outputs` channels of a pixel from the patch's taps and their input pixels.
    fn apply(
        self,
        (x, [batch, height, width, channels]): (&[f64], [usize; 4]),
        outputs: usize,
        reduce: impl Fn(&[(usize, &[f64])], usize) -> f64,
    ) -> ([usize; 4], Vec<f64>) {
        let (rows, columns, mut result) = (self.taps(0, height), self.taps(1, width), Vec::new());
        for image in x.chunks(height * width * channels) {
            for (row, column) in rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))) {
                let mut patch = Vec::new();
                for &(i, y) in row {
                    for &(j, x) in column {
                        patch.push((i * self.size[1] + j, &image[(y * width + x) * channels..][..channels]));
                    }
                }
                result.extend((0..outputs).map(|channel| reduce(&patch, channel)));
            }
        }
        ([batch, rows.len(), columns.len(), outputs], result)
    }
}

fn signed(pair: [usize; 2]) -> [i64; 2] {
    pair.map(|value| value as i64)
}

#[test]
fn argmin_finds_the_first_of_the_least() {
    let cx = context();
    for dims in [[1, 1, 1], [2, 3, 5], [67, 61, 69]] {
        // Whole numbers, so that there are ties.
        let (x, values) = tensor(&dims, random(1, &dims).1.into_iter().map(|value| (value * 4.0).floor()));
        for axis in 0..3 {
            let (length, inner) = (dims[axis], dims[axis + 1..].iter().product::<usize>());
            let least = |output: usize| {
                let value = |at: usize| values[(output / inner * length + at) * inner + output % inner];
                (0..length).fold(0, |best, at| if value(at) < value(best) { at } else { best }) as i64
            };
            let mut kept = dims.to_vec();
            kept.remove(axis);
            let expected = Tensor::new(&kept[..], (0..values.len() / length).map(least).collect()).unwrap();
            for axis in [axis as i64, axis as i64 - 3] {
                assert_eq!(cx.argmin(&x, axis).unwrap().tensor().unwrap(), &expected, "axis {axis}");
            }
        }
    }
}

#[test]
fn depthwise_conv2d_filters_each_channel_apart() {
    let cx = context();
    let dilated = Patches { size: [3, 2], strides: [1, 1], dilations: [2, 3], padding: Padding::Same };
    for dims in IMAGES {
        let (x, values) = random(2, &dims);
        let multiplied = Patches::all().skip(1).take(1).map(|patches| (patches, 2));
        for (patches, multiplier) in Patches::all().chain([dilated]).map(|one| (one, 1)).chain(multiplied) {
            let (filter, weights) = random(3, &[patches.size[0], patches.size[1], dims[3], multiplier]);
            let outputs = dims[3] * multiplier;
            let (shape, expected) = patches.apply((&values, dims), outputs, |patch, out| {
                patch.iter().map(|(tap, pixel)| pixel[out / multiplier] * weights[tap * outputs + out]).sum()
            });
            let found = cx.depthwise_conv2d(&x, &filter, patches.window()).unwrap();
            assert_close(&found, &shape, &expected, (dims, patches, multiplier));
        }
    }
}

#[test]
fn pools_leave_out_what_overhangs() {
    let cx = context();
    for dims in IMAGES {
        let (x, values) = random(4, &dims);
        for patches in Patches::all() {
            let (size, window) = (signed(patches.size), patches.window());
            let (shape, greatest) = patches.apply((&values, dims), dims[3], |patch, channel| {
                patch.iter().map(|(_, pixel)| pixel[channel]).fold(f64::MIN, f64::max)
            });
            assert_close(&cx.max_pool(&x, size, window).unwrap(), &shape, &greatest, (dims, patches));
            let (shape, means) = patches.apply((&values, dims), dims[3], |patch, channel| {
                patch.iter().map(|(_, pixel)| pixel[channel]).sum::<f64>() / patch.len() as f64
            });
            assert_close(&cx.avg_pool(&x, size, window).unwrap(), &shape, &means, (dims, patches));
        }
    }
}

#[test]
fn softmax_cross_entropy_takes_logits_whose_exponentials_overflow() {
    let cx = context();
    for dims @ [rows, classes] in MATRICES {
        let (logits, values) = tensor(&dims, random(5, &dims).1.into_iter().map(|value| value + 100.0));
        let weights = random(6, &dims).1;
        let normalized = weights.chunks(classes).flat_map(|row| {
            let total: f64 = row.iter().map(|weight| weight.abs()).sum();
            row.iter().map(move |weight| weight.abs() / total)
        });
        let (labels, chances) = tensor(&dims, normalized);
        let loss = |(logits, chances): (&[f64], &[f64])| {
            let total: f64 = logits.iter().map(|logit| logit.exp()).sum();
            logits.iter().zip(chances).map(|(logit, chance)| -chance * (logit.exp() / total).ln()).sum()
        };
        let expected: Vec<f64> = values.chunks(classes).zip(chances.chunks(classes)).map(loss).collect();
        assert_close(&cx.softmax_cross_entropy(&logits, &labels).unwrap(), &[rows], &expected, dims);
    }
}

#[test]
fn layer_norm_normalizes_the_last_axis() {
    const EPSILON: f64 = 0.01;
    let cx = context();
    for [rows, width] in MATRICES {
        let dims = [2, rows, width];
        let (x, values) = tensor(&dims, random(7, &dims).1.into_iter().map(|value| value + 3.0));
        let ((scale, scales), (offset, offsets)) = (random(8, &[width]), random(9, &[width]));
        let mut expected = Vec::new();
        for row in values.chunks(width) {
            let mean = row.iter().sum::<f64>() / width as f64;
            let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / width as f64;
            let deviation = (variance + EPSILON).sqrt();
            expected.extend((0..width).map(|at| (row[at] - mean) / deviation * scales[at] + offsets[at]));
        }
        assert_close(&cx.layer_norm(&x, (&scale, &offset), EPSILON).unwrap(), &dims, &expected, dims);
    }
}
