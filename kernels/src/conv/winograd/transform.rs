//! The transforms of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", along one axis.

use pulp::Simd;

/// F(`SIDE` - 2, 3): from `SIDE` inputs it makes two fewer results, with `SIDE` multiplications.
pub(super) trait Transform<const SIDE: usize> {
    /// Their matrix G.
    const FILTER: [[f32; 3]; SIDE];

    fn input<S: Simd>(simd: S, values: [S::f32s; SIDE]) -> [S::f32s; SIDE];

    /// The last two of the results mean nothing.
    fn output<S: Simd>(simd: S, products: [S::f32s; SIDE]) -> [S::f32s; SIDE];
}

pub(super) struct Two;
pub(super) struct Four;

impl Transform<4> for Two {
    const FILTER: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];

    #[inline(always)]
    fn input<S: Simd>(simd: S, [a, b, c, d]: [S::f32s; 4]) -> [S::f32s; 4] {
        [simd.sub_f32s(a, c), simd.add_f32s(b, c), simd.sub_f32s(c, b), simd.sub_f32s(b, d)]
    }

    #[inline(always)]
    fn output<S: Simd>(simd: S, [a, b, c, d]: [S::f32s; 4]) -> [S::f32s; 4] {
        [simd.add_f32s(simd.add_f32s(a, b), c), simd.sub_f32s(simd.sub_f32s(b, c), d), a, a]
    }
}

impl Transform<6> for Four {
    const FILTER: [[f32; 3]; 6] = [
        [1.0 / 4.0, 0.0, 0.0],
        [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
        [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
        [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
        [0.0, 0.0, 1.0],
    ];

    #[inline(always)]
    fn input<S: Simd>(simd: S, [a, b, c, d, e, f]: [S::f32s; 6]) -> [S::f32s; 6] {
        let (even, odd) = (plus(simd, e, -4.0, c), plus(simd, d, -4.0, b));
        let (near_even, near_odd) = (simd.sub_f32s(e, c), simd.sub_f32s(d, b));
        [
            plus(simd, plus(simd, e, -5.0, c), 4.0, a),
            simd.add_f32s(even, odd),
            simd.sub_f32s(even, odd),
            plus(simd, near_even, 2.0, near_odd),
            plus(simd, near_even, -2.0, near_odd),
            plus(simd, plus(simd, f, -5.0, d), 4.0, b),
        ]
    }

    #[inline(always)]
    fn output<S: Simd>(simd: S, [a, b, c, d, e, f]: [S::f32s; 6]) -> [S::f32s; 6] {
        let (inner_sum, inner_difference) = (simd.add_f32s(b, c), simd.sub_f32s(b, c));
        let (outer_sum, outer_difference) = (simd.add_f32s(d, e), simd.sub_f32s(d, e));
        [
            simd.add_f32s(simd.add_f32s(a, inner_sum), outer_sum),
            plus(simd, inner_difference, 2.0, outer_difference),
            plus(simd, inner_sum, 4.0, outer_sum),
            simd.add_f32s(plus(simd, inner_difference, 8.0, outer_difference), f),
            a,
            a,
        ]
    }
}

/// `x + factor * y`.
#[inline(always)]
fn plus<S: Simd>(simd: S, x: S::f32s, factor: f32, y: S::f32s) -> S::f32s {
    simd.mul_add_e_f32s(simd.splat_f32s(factor), y, x)
}
