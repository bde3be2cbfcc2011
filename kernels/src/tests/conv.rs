use super::*;
use crate::{Axis, Bottleneck, Geometry, Matrix, Packed, Winograd, convolve, convolve_depthwise, multiply};

fn axis(input: usize, size: usize, stride: usize, dilation: usize, [before, after]: [usize; 2]) -> Axis {
    let output = (input + before + after + stride).saturating_sub((size - 1) * dilation + 1) / stride;
    Axis { input, output, size, stride, dilation, before }
}

fn random_geometry(rng: &mut fastrand::Rng, channels: usize) -> Geometry {
    let [down, across] = [(); 2].map(|()| {
        let padding = [rng.usize(..4), rng.usize(..4)];
        axis(rng.usize(1..20), rng.usize(1..5), rng.usize(1..4), rng.usize(1..3), padding)
    });
    Geometry { batch: rng.usize(1..3), channels, down, across }
}

fn square(batch: usize, side: usize, channels: usize, size: usize, stride: usize) -> Geometry {
    let [down, across] = [side, side + 1].map(|input| axis(input, size, stride, 1, [size / 2; 2]));
    Geometry { batch, channels, down, across }
}

/// For each output, the sum of `term(tap, the pixel's channels, output)` over the taps inside the image.
fn plainly(
    geometry: &Geometry,
    images: &[f32],
    outputs: usize,
    term: impl Fn(usize, &[f32], usize) -> f32,
) -> Vec<f32> {
    let Geometry { channels, down, across, .. } = *geometry;
    let place = |axis: Axis, step: usize, tap: usize| {
        (step * axis.stride + tap * axis.dilation).checked_sub(axis.before).filter(|&at| at < axis.input)
    };
    let sum = |at: usize| {
        let (pixel, mut sum) = (at / outputs, 0.0);
        for tap in 0..geometry.area() {
            let y = place(down, pixel / across.output % down.output, tap / across.size);
            if let (Some(y), Some(x)) = (y, place(across, pixel % across.output, tap % across.size)) {
                let start =
                    ((pixel / across.output / down.output * down.input + y) * across.input + x) * channels;
                sum += term(tap, &images[start..][..channels], at % outputs);
            }
        }
        sum
    };
    (0..geometry.pixels() * outputs).map(sum).collect()
}

fn dense(geometry: &Geometry, images: &[f32], filter: Matrix<'_>) -> Vec<f32> {
    plainly(geometry, images, filter.dims()[1], |tap, pixel, output| {
        pixel.iter().enumerate().map(|(channel, x)| x * filter.at(tap * pixel.len() + channel, output)).sum()
    })
}

#[test]
fn direct_convolutions_agree_with_plain_loops() {
    in_every_setting(|cpu, rng| {
        let mut cases = vec![
            (square(2, 40, 3, 7, 2), 20),
            (square(1, 9, 70, 3, 1), 130),
            (square(1, 12, 600, 1, 2), 9),
            (square(2, 9, 8, 1, 1), 5),
        ];
        cases.extend(
            [1, 3, 33]
                .repeat(15)
                .into_iter()
                .map(|channels| (random_geometry(rng, channels), rng.usize(1..20))),
        );
        for case @ (geometry, outputs) in cases {
            let (dims, depth) = ([geometry.pixels(), outputs], geometry.area() * geometry.channels);
            let (images, filter) =
                (random(rng, geometry.input().iter().product()), random(rng, depth * outputs));
            let (filter, ending) = (Matrix::new(&filter, [depth, outputs]), Ending::random(rng, dims));
            let (want, packed) = (ending.apply(dense(&geometry, &images, filter)), Packed::new(cpu, filter));
            for weights in [filter.into(), (&packed).into()] {
                let mut got = poisoned(want.len());
                convolve(cpu, &geometry, &images, weights, ending.epilogue(), &mut got);
                assert_close(&got, &want, 0.0, (cpu, case));
            }
        }
    });
}

#[test]
fn winograd_agrees_with_plain_loops_or_declines() {
    in_every_setting(|cpu, rng| {
        let unpadded = Geometry { down: axis(15, 3, 1, 1, [0, 0]), ..square(1, 10, 32, 3, 1) };
        // Several blocks of large tiles, one block in strips, and small tiles.
        for case @ (geometry, outputs) in
            [(square(2, 21, 33, 3, 1), 35), (unpadded, 150), (square(1, 5, 260, 3, 1), 257)]
        {
            let depth = 9 * geometry.channels;
            let (mut images, filter) =
                (random(rng, geometry.input().iter().product()), random(rng, depth * outputs));
            let (filter, ending) =
                (Matrix::new(&filter, [depth, outputs]), Ending::random(rng, [geometry.pixels(), outputs]));
            let (want, winograd) =
                (ending.apply(dense(&geometry, &images, filter)), Winograd::new(cpu, filter).unwrap());
            let mut got = poisoned(want.len());
            assert!(winograd.convolve(cpu, &geometry, &images, ending.epilogue(), &mut got));
            assert_close(&got, &want, 0.01, (cpu, case));
            let at = rng.usize(..geometry.channels * 20);
            for outlier in [f32::INFINITY, f32::NAN, -1e9, -9999.0] {
                images[at] = outlier;
                assert!(
                    !winograd.convolve(cpu, &geometry, &images, ending.epilogue(), &mut got),
                    "{outlier}"
                );
            }
        }
    });
}

#[test]
fn depthwise_convolutions_agree_with_plain_loops_alone_and_after_an_expansion() {
    in_every_setting(|cpu, rng| {
        let mut cases = vec![square(1, 70, 72, 3, 1), square(2, 61, 40, 5, 2), square(1, 7, 200, 3, 1)];
        cases.extend(
            [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)]
                .repeat(4)
                .into_iter()
                .map(|(size, stride)| square(1, rng.usize(1..45), 35, size, stride)),
        );
        cases.extend([1, 19, 64].repeat(15).into_iter().map(|channels| random_geometry(rng, channels)));
        for geometry in cases {
            let (channels, pixels) = (geometry.channels, geometry.input()[..3].iter().product());
            let (narrow, expansion) = (random(rng, pixels * 5), random(rng, 5 * channels));
            let (expansion, mut images) = (Matrix::new(&expansion, [5, channels]), Vec::new());
            let between = Ending { residual: None, ..Ending::random(rng, [0, channels]) };
            multiply(
                cpu,
                Matrix::new(&narrow, [pixels, 5]),
                expansion.into(),
                between.epilogue(),
                &mut images,
            );

            let (filter, ending) =
                (random(rng, geometry.area() * channels), Ending::random(rng, [geometry.pixels(), channels]));
            let want = ending.apply(plainly(&geometry, &images, channels, |tap, pixel, at| {
                pixel[at] * filter[tap * channels + at]
            }));
            let mut got = poisoned(want.len());
            convolve_depthwise(cpu, &geometry, &images, &filter, ending.epilogue(), &mut got);
            assert_close(&got, &want, 0.0, (cpu, geometry));

            let packed = Packed::new(cpu, expansion);
            for expansion in [expansion.into(), (&packed).into()] {
                let (between, epilogue, mut got) =
                    (between.epilogue(), ending.epilogue(), poisoned(want.len()));
                Bottleneck { expansion, between, geometry: &geometry, filter: &filter, epilogue }
                    .compute(cpu, &narrow, &mut got);
                assert_close(&got, &want, 0.0, (cpu, geometry));
            }
        }
    });
}
