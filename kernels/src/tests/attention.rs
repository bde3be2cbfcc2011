use super::*;
use crate::{Attention, Strided};

#[test]
fn attention_agrees_with_plain_loops() {
    in_every_setting(|cpu, rng| {
        for sizes @ [batch, heads, queries, keys, depth, width] in
            [[2, 3, 7, 9, 4, 5], [1, 1, 60, 1400, 8, 3], [1, 2, 1, 70, 33, 70], [1, 2, 3, 0, 4, 2]]
        {
            let [query, key, value, mask] = [queries * depth, keys * depth, keys * width, keys]
                .map(|size| random(rng, batch * heads * size));
            // The heads of the queries are side by side, the keys are transposed, and all queries share a mask.
            let query =
                Strided { values: &query, strides: [queries * heads * depth, depth, heads * depth, 1] };
            let key = Strided { values: &key, strides: [heads * keys * depth, keys * depth, 1, keys] };
            let value = Strided { values: &value, strides: [heads * keys * width, keys * width, width, 1] };
            let mask = Some(Strided { values: &mask, strides: [keys, 0, 0, rng.usize(..2)] })
                .filter(|_| rng.u8(..4) > 0);
            let at = |x: Strided<'_>, index: [usize; 4]| {
                f64::from(x.values[(0..4).map(|axis| index[axis] * x.strides[axis]).sum::<usize>()])
            };
            for joins_heads in [false, true] {
                let mut want = vec![0.0; batch * heads * queries * width];
                for (b, h, t) in (0..batch * heads * queries)
                    .map(|row| (row / queries / heads, row / queries % heads, row % queries))
                {
                    let score = |s| {
                        (0..depth).map(|d| at(query, [b, h, t, d]) * at(key, [b, h, s, d])).sum::<f64>() / 8.0
                    };
                    let weights: Vec<_> = (0..keys)
                        .map(|s| (score(s) + mask.map_or(0.0, |mask| at(mask, [b, h, t, s]))).exp())
                        .collect();
                    let row = if joins_heads {
                        (b * queries + t) * heads + h
                    } else {
                        (b * heads + h) * queries + t
                    };
                    let total: f64 = weights.iter().sum();
                    for e in 0..width {
                        want[row * width + e] = (0..keys)
                            .map(|s| weights[s] / total * at(value, [b, h, s, e]))
                            .sum::<f64>() as f32;
                    }
                }
                let mut got = poisoned(want.len());
                Attention { query, key, value, mask, scale: 0.125, sizes, joins_heads }
                    .compute(cpu, &mut got);
                assert_close(&got, &want, 1e-5, (cpu, sizes));
            }
        }
    });
}
