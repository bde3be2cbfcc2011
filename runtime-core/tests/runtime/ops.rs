use tensorweir_runtime_core::op::{Attrs, Backward, OpRegistry, Spec};
use tensorweir_runtime_core::{Axes, Bytes, DType, Element, ErrorKind, Handle, PartialShape, Tensor, bf16};

use crate::{assert_fails, context};

fn vector<T: Element>(values: impl IntoIterator<Item = T>) -> Handle {
    Tensor::vector(values).into()
}

#[test]
fn reductions_and_their_shape_function_agree_with_a_naive_reference() {
    let (context, mut random) = (context(), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let dims: Vec<usize> =
            (0..random.usize(..5)).map(|_| [0, 1, 2, 3, 3, 19][random.usize(..6)]).collect();
        let (rank, keep) = (dims.len() as i32, random.bool());
        let axes: Vec<i32> = (0..rank).filter(|_| random.bool()).collect();
        let values: Vec<i64> = (0..dims.iter().product()).map(|_| random.i64(-99..99)).collect();

        let kept = |axis: &usize| !axes.contains(&(*axis as i32));
        let mut groups = vec![Vec::new(); (0..dims.len()).filter(kept).map(|axis| dims[axis]).product()];
        for (index, &value) in values.iter().enumerate() {
            let position = |axis: usize| index / dims[axis + 1..].iter().product::<usize>() % dims[axis];
            groups[(0..dims.len()).filter(kept).fold(0, |at, axis| at * dims[axis] + position(axis))]
                .push(value);
        }

        let x = Tensor::new(dims.as_slice(), values).unwrap();
        let indices = Tensor::vector(axes.iter().map(|&axis| if random.bool() { axis } else { axis - rank }));
        for name in ["Sum", "Mean", "Min", "Max"] {
            let reference = |group: &Vec<i64>| match name {
                "Sum" => group.iter().sum(),
                "Mean" => group.iter().sum::<i64>() / group.len().max(1) as i64,
                "Min" => group.iter().copied().min().unwrap_or(i64::MAX),
                _ => group.iter().copied().max().unwrap_or(i64::MIN),
            };
            let attrs = Attrs::new().with("keep_dims", keep);
            let y = context
                .execute_one(name, &[&x.clone().into(), &indices.clone().into()], attrs.clone())
                .unwrap();
            assert_eq!(
                y.as_slice::<i64>().unwrap(),
                Vec::from_iter(groups.iter().map(reference)),
                "{name} {dims:?} {axes:?}"
            );
            let inferred =
                context.ops().get(name).unwrap().infer(&[x.clone().into(), indices.clone().into()], attrs);
            assert_eq!(inferred.unwrap(), [Spec::new(DType::I64, y.shape())]);
        }
    }
}

#[test]
fn reductions_at_the_edges() {
    let context = context();
    let float = |result: tensorweir_runtime_core::Result<Handle>| result.unwrap().to_scalar::<f32>().unwrap();
    let (nan, none) = (vector([1.0, f32::NAN, 2.0]), vector::<f32>([]));
    assert!(float(context.min(&nan, ..)).is_nan() && float(context.max(&nan, 0)).is_nan());
    assert!(float(context.mean(&none, ..)).is_nan());
    assert_eq!(float(context.max(&none, ..)), f32::NEG_INFINITY);
    assert_eq!(context.sum(vector([200_u8, 100]), ..).unwrap().to_scalar::<u8>().unwrap(), 44);
    assert_eq!(context.mean(vector([200_u8, 100]), ..).unwrap().to_scalar::<u8>().unwrap(), 150);
    assert_eq!(context.sum(&nan, Axes::keep(-1)).unwrap().shape(), PartialShape::new([Some(1)]));
    assert_fails(context.sum(&nan, 1), "Sum: axis 1 is out of range for rank 1");
    assert_fails(context.sum(&nan, [0, -1]), "given twice");
}

#[test]
fn casts() {
    let context = context();
    let cast = |x: Handle, dtype| context.cast(&x, dtype).unwrap().tensor().unwrap().clone();
    assert_eq!(cast(vector([-1.9_f32, 1.9]), DType::I32), Tensor::vector([-1, 1]));
    assert_eq!(cast(vector([-1_i64, 257]), DType::U8), Tensor::vector([255_u8, 1]));
    assert_eq!(cast(vector([0.0, 0.1, f64::NAN]), DType::Bool), Tensor::vector([false, true, true]));
    assert_eq!(cast(vector([1.999_f32]), DType::BF16), Tensor::vector([bf16::from_f32(2.0)]));
    let attrs = Attrs::new().with("DstT", DType::BF16).with("Truncate", true);
    let cut = context.execute_one("Cast", &[&vector([1.999_f32])], attrs).unwrap();
    assert_eq!(cut.to_scalar::<bf16>().unwrap().to_f32(), 2.0 - 1.0 / 128.0);
    assert_fails(context.cast(vector([Bytes::new()]), DType::F32), "Cast: string is not supported");
}

#[test]
fn the_gradient_of_a_cast_casts_back() {
    let (context, x, dy) = (context(), [vector([1_f32])], [Some(vector([0.5_f64]))]);
    let cast = context.ops().get("Cast").unwrap();
    let attrs = cast.bind(&[DType::F32], Attrs::new().with("DstT", DType::F64)).unwrap();
    let y = [context.cast(&x[0], DType::F64).unwrap()];
    let dx = cast.gradient().unwrap()(&context, &Backward::new(&attrs, &x, &y, &dy)).unwrap();
    assert_eq!(dx[0].as_ref().unwrap().as_slice::<f32>().unwrap(), [0.5]);
}

#[test]
fn raw_bytes_decode_in_either_order() {
    let (context, bytes) =
        (context(), vector([Bytes::from_static(&[1, 0, 0, 1]), Bytes::from_static(&[2, 0, 3, 0])]));
    let little = context.decode_raw(&bytes, DType::U16).unwrap();
    assert_eq!(little.tensor().unwrap(), &Tensor::new([2, 2], vec![1_u16, 256, 2, 3]).unwrap());
    let attrs = Attrs::new().with("out_type", DType::U16).with("little_endian", false);
    assert_eq!(
        context.execute_one("DecodeRaw", &[&bytes], attrs).unwrap().as_slice::<u16>().unwrap(),
        [256, 1, 512, 768]
    );
    assert_fails(context.decode_raw(&bytes, DType::F64), "4 bytes are not a multiple of 8");
    assert_fails(
        context.decode_raw(&vector(["a", "bc"].map(Bytes::from)), DType::U8),
        "string 1 has 2 bytes",
    );
}

#[test]
fn calls_that_do_not_fit_the_signature_are_named_and_counted() {
    let (context, x, to_f32) = (context(), vector([1]), || Attrs::new().with("DstT", DType::F32));
    assert_fails(context.execute("Cast", &[], to_f32()), "Cast: 0 inputs do not fit (x)");
    assert_fails(context.execute("Cast", &[&x, &x], to_f32()), "2 inputs do not fit");
    assert_fails(context.execute("Cast", &[&x], Attrs::new()), "`DstT` is missing");
    assert_fails(context.execute("Cast", &[&x], to_f32().with("Truncate", 1_i64)), "must be a bool");
    assert_fails(
        context.execute("Cast", &[&x], to_f32().with("SrcT", DType::U8)),
        "input `x` is int32, but `SrcT` is uint8",
    );
    assert_fails(context.execute("Cast", &[&x], to_f32().with("fast", true)), "no attribute `fast`");
    assert_eq!(context.execute("Caste", &[], Attrs::new()).unwrap_err().kind(), ErrorKind::NotFound);
    context.cast(&x, DType::F32).unwrap();
    let ops = context.snapshot().ops;
    assert_eq!((ops.len(), ops[0].name.as_str(), ops[0].count, ops[0].errors), (1, "Cast", 7, 6));

    let mut ops = OpRegistry::builtin();
    assert_eq!(ops.register(ops.get("Sum").unwrap()).unwrap_err().kind(), ErrorKind::AlreadyExists);
}
