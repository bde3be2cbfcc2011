//! What small fixtures cannot show of the array and random ops: views, threads, limits and messages.

use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::{DType, Generator, Handle, Tensor};

use crate::{assert_fails, context};

/// TensorFlow has no CPU kernel for this layout to compare with.
#[test]
fn depth_blocks_are_the_same_with_channels_first() {
    let cx = context();
    let x = Handle::from(Tensor::new([2, 4, 2, 8], (0..128).collect::<Vec<i32>>()).unwrap());
    let channels_first = |x: &Handle| cx.transpose(x, [0, 3, 1, 2]).unwrap();
    for op in ["SpaceToDepth", "DepthToSpace"] {
        let run = |x: &Handle, format: &'static str| {
            cx.execute_one(op, &[x], Attrs::new().with("block_size", 2_i64).with("data_format", format))
                .unwrap()
        };
        let (got, want) = (run(&channels_first(&x), "NCHW"), channels_first(&run(&x, "NHWC")));
        assert_eq!(got.tensor().unwrap(), want.tensor().unwrap());
    }
}

#[test]
fn adjacent_elements_are_not_copied() {
    let (cx, x) = (context(), Handle::from(Tensor::vector(0..12).reshape([4, 1, 3]).unwrap()));
    let start = |view: &Handle| {
        x.as_slice::<i32>()
            .unwrap()
            .iter()
            .position(|at| std::ptr::eq(at, &view.as_slice::<i32>().unwrap()[0]))
    };
    assert_eq!(start(&cx.slice(&x, [2, 0, 1], [1, 1, 2]).unwrap()), Some(7));
    assert_eq!(start(&cx.transpose(&x, [1, 0, 2]).unwrap()), Some(0));
    assert_eq!(start(&cx.unstack(&x, 0).unwrap()[3]), Some(9));
}

#[test]
fn a_large_transpose_agrees_with_plain_loops() {
    let (a, b, c) = (67, 131, 71);
    let x = Tensor::vector(0..a * b * c).reshape([a as usize, b as usize, c as usize]).unwrap();
    let expected = (0..c).flat_map(|k| (0..a).flat_map(move |i| (0..b).map(move |j| (i * b + j) * c + k)));
    assert!(
        context().transpose(&x, [2, 0, 1]).unwrap().as_slice::<i32>().unwrap().iter().copied().eq(expected)
    );
}

#[test]
fn bad_indices_and_sizes_are_named() {
    let (cx, x, huge) = (context(), Tensor::zeros(DType::F32, [2, 3]).unwrap(), 1_i64 << 25);
    assert_fails(cx.gather(&x, Tensor::vector([0, 3]), 1), "index 3 is not in [0, 3)");
    assert_fails(cx.slice(&x, [1, 0], [2, 1]), "size [2, 1] at [1, 0] from [2, 3]");
    assert_fails(cx.tile(&x, [huge, huge]), "over the tensor size limit");
    assert_fails(cx.tile(&x, [i64::MAX, 1]), "too many elements");
    assert_fails(cx.pad(&x, &[[i64::MAX; 2]; 2]), "too many elements");
    assert_fails(cx.broadcast_to(&x, [huge, huge, 2, 3]), "over the tensor size limit");
    assert_fails(Generator::new(0).normal(&cx, DType::F32, [huge, huge]), "over the tensor size limit");
}

#[test]
fn dropout_keeps_the_mean_and_draws_afresh() {
    let (cx, random) = (context(), Generator::new(1));
    let ones = cx.ones(DType::F32, [100_000]).unwrap();
    let [first, second] = [(); 2].map(|()| random.dropout(&cx, &ones, 0.75).unwrap());
    let values = first.as_slice::<f32>().unwrap();
    assert!(values.iter().all(|value| [0.0, 4.0].contains(value)));
    assert!((values.iter().sum::<f32>() / 1e5 - 1.0).abs() < 0.02);
    assert_ne!(values, second.as_slice::<f32>().unwrap());
    assert_fails(random.dropout(&cx, &ones, 1.0), "in [0, 1), not 1");
}

#[test]
fn every_type_survives_both_forms_of_a_tensor_proto() {
    use DType::*;
    let (cx, numbers) = (context(), Tensor::vector([-3, 0, 100]));
    for dtype in [C64, C128, F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool] {
        let tensor = cx.cast(&numbers, dtype).unwrap().tensor().unwrap().clone();
        let (packed, listed) = (tensor.to_proto().unwrap(), tensor.to_listed_proto().unwrap());
        assert_ne!(packed, listed);
        for proto in [packed, listed] {
            let size = tensor.nbytes() as u64;
            assert_eq!(Tensor::from_proto_within(proto.clone(), size).unwrap(), tensor);
            assert_fails(Tensor::from_proto_within(proto, size - 1), "over the limit");
        }
    }
}
