use super::*;

fn convolve(b: &mut Builder, op: &str, x: Output, filter: [usize; 4]) -> Output {
    let filter = b.constant(random(&filter, -1.0));
    b.with(op, &[x, filter], Attrs::new().with("strides", [1, 2, 1, 1]).with("padding", "VALID"))
}

/// As Keras 3 spells it.
fn normalize(b: &mut Builder, x: Output, channels: usize) -> Output {
    let [mean, variance, offset] = [-1.0, 0.0, 4.0].map(|base| {
        let vector = b.constant(random(&[channels], base));
        b.by("Reshape", vector, Tensor::vector([1, 1, 1, -1]))
    });
    let inverse = b.op("Rsqrt", &[variance]);
    let shift = b.op("Mul", &[mean, inverse]);
    let (shift, scaled) = (b.op("Sub", &[offset, shift]), b.op("Mul", &[x, inverse]));
    b.op("AddV2", &[scaled, shift])
}

#[test]
fn a_mobile_block_becomes_two_nodes() {
    let mut b = Builder::new(&[2, 9, 6, 3]);
    let x = b.x;
    let y = convolve(&mut b, "Conv2D", x, [1, 1, 3, 4]);
    let y = normalize(&mut b, y, 4);
    let y = b.op("Relu6", &[y]);
    let y = b.by("Pad", y, Tensor::new([4, 2], vec![0, 0, 0, 1, 2, 1, 0, 0]).unwrap());
    let y = convolve(&mut b, "DepthwiseConv2dNative", y, [3, 3, 4, 2]);
    let y = normalize(&mut b, y, 8);
    let y = b.op("Relu", &[y]);
    let without = |pass| b.checked(&[y], &Options::default().without(pass));
    assert_eq!(b.checked(&[y], &Options::default()), "_FusedConv2D _FusedDepthwiseConv2dNative");
    assert_eq!(without(Pass::FoldPad), "_FusedConv2D Pad _FusedDepthwiseConv2dNative");
    assert_eq!(without(Pass::Fuse), "_FusedConv2D Relu6 _FusedDepthwiseConv2dNative Relu");
    let apart = "_FusedConv2D _FusedElementwise _FusedDepthwiseConv2dNative _FusedElementwise";
    assert_eq!(without(Pass::FoldBatchNorm), apart);
}

#[test]
fn batch_norm_folds_unless_it_trains_or_its_moments_are_used() {
    for is_training in [false, true] {
        let mut b = Builder::new(&[1, 5, 5, 2]);
        let x = b.x;
        let mut inputs = vec![convolve(&mut b, "Conv2D", x, [2, 2, 2, 3])];
        inputs.extend([1.0, -2.0, -1.0, 0.0].map(|base| b.constant(random(&[3], base))));
        let attrs = Attrs::new().with("is_training", is_training).with("epsilon", 0.25_f32);
        let y = b.with("FusedBatchNormV3", &inputs, attrs);
        let kept = "_FusedConv2D FusedBatchNormV3";
        assert_eq!(b.checked(&[y], &Options::default()), if is_training { kept } else { "_FusedConv2D" });
        assert_eq!(b.checked(&[y, y.node.output(1)], &Options::default()), kept);
    }
}

#[test]
fn a_dense_layer_is_packed_and_fused_up_to_what_is_fetched() {
    let mut b = Builder::new(&[3, 4]);
    let weights = b.constant(random(&[5, 4], -1.0));
    let product = b.with("MatMul", &[b.x, weights], Attrs::new().with("transpose_b", true));
    let biased = b.by("BiasAdd", product, random(&[5], -1.0));
    let y = b.op("Relu", &[biased]);
    let all = Options::default();
    assert_eq!(b.checked(&[y], &all), "_FusedMatMul");
    assert_eq!(b.checked(&[y], &all.clone().without(Pass::FoldBatchNorm)), "_FusedMatMul");
    assert_eq!(b.checked(&[y, biased], &all), "_FusedMatMul Relu");
    assert_eq!(b.checked(&[y, product], &all), "_FusedMatMul _FusedElementwise");
    assert_eq!(b.checked(&[y], &all.without(Pass::PackWeights)), "MatMul _FusedElementwise");
}

#[test]
fn shared_weights_are_not_copied_to_be_scaled() {
    let mut b = Builder::new(&[3, 4]);
    let (mut y, weights) = (b.x, b.constant(random(&[4, 4], -1.0)));
    for _ in 0..2 {
        y = b.op("MatMul", &[y, weights]);
        y = b.by("Mul", y, Tensor::scalar(0.5_f32));
        y = b.op("Tanh", &[y]);
    }
    b.checked(&[y], &Options::default());
    let item = b.optimized(&[y], &Options::default());
    let values = item.graph.nodes().filter_map(|(_, node)| node.attrs.tensor("value").ok());
    assert_eq!(values.filter(|value| value.shape().dims() == [4, 4]).count(), 1);
}

#[test]
fn only_finite_constants_by_channel_fold() {
    for (op, value, want) in [
        ("RealDiv", random(&[1, 3], 0.0), "_FusedMatMul"),
        ("Sub", random(&[], 0.0), "_FusedMatMul"),
        ("Mul", random(&[3, 1], 0.0), "_FusedMatMul Mul"),
        ("AddV2", random(&[1, 1, 3], 0.0), "_FusedMatMul AddV2"),
        ("Mul", Tensor::vector([f32::INFINITY]), "_FusedMatMul Mul"),
    ] {
        let mut b = Builder::new(&[3, 4]);
        let product = b.by("MatMul", b.x, random(&[4, 3], -1.0));
        let y = b.by(op, product, value);
        assert_eq!(b.checked(&[y], &Options::default()), want);
    }
}

#[test]
fn a_pool_takes_over_padding_only_where_no_value_is_below_zero() {
    for (op, amount, want) in
        [("Relu", 1, "Relu MaxPool"), ("Relu", 2, "Relu Pad MaxPool"), ("Neg", 1, "Neg Pad MaxPool")]
    {
        let mut b = Builder::new(&[2, 6, 7, 3]);
        let x = b.x;
        let y = b.op(op, &[x]);
        let y = b.by("Pad", y, Tensor::new([4, 2], vec![0, 0, amount, 1, 0, 2, 0, 0]).unwrap());
        let attrs =
            Attrs::new().with("ksize", [1, 3, 3, 1]).with("strides", [1, 2, 2, 1]).with("padding", "VALID");
        let y = b.with("MaxPool", &[y], attrs);
        assert_eq!(b.checked(&[y], &Options::default()), want);
    }
}

#[test]
fn large_weights_are_never_transposed() {
    let (mut b, weights) = (Builder::new(&[1, 2048]), Tensor::zeros(DType::F32, [2049, 2048]).unwrap());
    let (x, constant) = (b.x, b.constant(weights.clone()));
    let transposed = b.by("Transpose", constant, Tensor::vector([1, 0]));
    let y = b.op("MatMul", &[x, transposed]);
    let item = b.optimized(&[y], &Options::default());
    let product = &item.graph[item.fetches[0].node];
    let kept = item.graph[product.inputs[1].node].attrs.tensor("value").unwrap();
    assert!(
        product.attrs.bool("transpose_b").unwrap()
            && std::ptr::eq(kept.as_slice::<f32>().unwrap(), weights.as_slice().unwrap())
    );
}
