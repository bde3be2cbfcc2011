use super::*;
use crate::{Matrix, Packed, multiply};

#[test]
fn products_agree_with_three_loops() {
    in_every_setting(|cpu, rng| {
        // Empty; weights read in place; strips of columns, whole and halved; blocks of rows; several spans.
        let large = [
            [3, 0, 2],
            [0, 2, 3],
            [2, 3, 0],
            [1, 700, 450],
            [6, 90, 641],
            [50, 70, 300],
            [27, 600, 192],
            [530, 9, 600],
            [1500, 30, 24],
            [130, 1100, 65],
            [7, 2100, 16],
            [9, 701, 200],
        ];
        let small = (1..=13).flat_map(|rows| [1, 15, 16, 17, 40, 64, 65].map(|columns| [rows, 5, columns]));
        for case @ [m, k, n] in large.repeat(3).into_iter().chain(small) {
            let (a, b, ending) = (random(rng, m * k), random(rng, k * n), Ending::random(rng, [m, n]));
            let mut view = |values, [rows, columns]: [usize; 2]| match rng.u8(..3) {
                0 => Matrix::new(values, [columns, rows]).transposed(),
                _ => Matrix::new(values, [rows, columns]),
            };
            let (a, b) = (view(&a, [m, k]), view(&b, [k, n]));
            let sums: Vec<_> =
                (0..m * n).map(|at| (0..k).map(|i| a.at(at / n, i) * b.at(i, at % n)).sum()).collect();
            let (want, packed) = (ending.apply(sums.clone()), Packed::new(cpu, b));
            for weights in [b.into(), (&packed).into()] {
                let mut got = poisoned(m * n);
                multiply(cpu, a, weights, ending.epilogue(), &mut got);
                assert_close(&got, &want, 0.0, (cpu, case));
            }
            let mut apart = sums;
            ending.epilogue().apply(cpu, &mut apart, n);
            assert_close(&apart, &want, 0.0, case);
        }
    });
}

#[test]
fn a_clamp_keeps_nan() {
    in_every_setting(|cpu, _| {
        let (mut out, relu) = (Vec::new(), Epilogue { clamp: Some([0.0, 6.0]), ..Epilogue::default() });
        multiply(
            cpu,
            Matrix::new(&[f32::NAN, 9.0], [2, 1]),
            Matrix::new(&[1.0], [1, 1]).into(),
            relu,
            &mut out,
        );
        assert_close(&out, &[f32::NAN, 6.0], 0.0, cpu);
    });
}
