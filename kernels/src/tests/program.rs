use super::*;
use crate::program::Operand;

#[test]
fn a_layer_norm_with_stretched_operands_agrees_with_plain_loops() {
    let (x, y) = (0, 1);
    // `(x + y - mean) * rsqrt(variance + 1)`, and just `x + y`, whose long rows can be cut.
    let steps = vec![
        Step::Binary(Binary::Add, x, y),
        Step::Mean(2),
        Step::Binary(Binary::SquaredDifference, 2, 3),
        Step::Mean(4),
        Step::Constant(1.0),
        Step::Binary(Binary::Add, 5, 6),
        Step::Unary(Unary::Rsqrt, 7),
        Step::Binary(Binary::Sub, 2, 3),
        Step::Binary(Binary::Mul, 9, 8),
    ];
    let [sum, mean, norm] =
        [1, 2, steps.len()].map(|length| Program::new(2, steps[..length].to_vec()).unwrap());
    in_every_setting(|cpu, rng| {
        for dims in [[2, 3, 5], [7, 60, 96], [2, 2, 5000], [300, 30, 1], [2, 0, 3], [2, 3, 0]] {
            // Every way of stretching one operand.
            for own in
                (0..8).map(|mask| [0, 1, 2].map(|axis| if mask >> axis & 1 == 1 { dims[axis] } else { 1 }))
            {
                let [whole, part] = [dims, own].map(|dims| random(rng, dims.iter().product()));
                let [rows, width] = [dims[0] * dims[1], dims[2]];
                let (mut sums, mut means, mut norms) = (Vec::new(), Vec::new(), Vec::new());
                for row in 0..rows {
                    let start = (row / dims[1] % own[0] * own[1] + row % dims[1] % own[1]) * own[2];
                    let values: Vec<_> =
                        (0..width).map(|at| whole[row * width + at] + part[start + at % own[2]]).collect();
                    let mean = values.iter().sum::<f32>() / width as f32;
                    let variance =
                        values.iter().map(|x| f64::from(x - mean).powi(2)).sum::<f64>() as f32 / width as f32;
                    norms.extend(values.iter().map(|x| (x - mean) / (variance + 1.0).sqrt()));
                    means.push(mean);
                    sums.extend(values);
                }
                let mut inputs = [(&whole, dims), (&part, own)].map(|(values, dims)| Operand {
                    values,
                    width: dims[2],
                    outer: dims[..2].to_vec(),
                });
                inputs.rotate_left(rng.usize(..2));
                for (program, want) in [(&sum, sums), (&mean, means), (&norm, norms)] {
                    let mut got = poisoned(want.len());
                    program.run(cpu, &inputs, &dims[..2], &mut got);
                    assert_close(&got, &want, 1e-4, (cpu, dims, own));
                }
            }
        }
    });
}

#[test]
fn a_step_cannot_read_ahead_and_widths_must_fit() {
    assert_eq!(Program::new(1, vec![Step::Unary(Unary::Neg, 1)]), None);
    let sum = Program::new(2, vec![Step::Binary(Binary::Add, 0, 1)]).unwrap();
    assert_eq!([[3, 1], [3, 3], [3, 2]].map(|widths| sum.width(&widths)), [Some(3), Some(3), None]);
}
