use super::*;

fn scalar(b: &mut Builder, op: &str, x: Output, value: f32) -> Output {
    b.by(op, x, Tensor::scalar(value))
}

fn mean(b: &mut Builder, x: Output, axis: i32) -> Output {
    let axis = b.constant(Tensor::vector([axis]));
    b.with("Mean", &[x, axis], Attrs::new().with("keep_dims", true))
}

fn einsum(b: &mut Builder, equation: &'static str, x: Output, y: Output) -> Output {
    b.with("Einsum", &[x, y], Attrs::new().with("equation", equation))
}

fn convolve(b: &mut Builder, op: &str, x: Output, filter: [usize; 4]) -> Output {
    let filter = b.constant(random(&filter, -1.0));
    b.with(op, &[x, filter], Attrs::new().with("strides", [1; 4]).with("padding", "SAME"))
}

fn checked(b: &Builder, fetches: &[Output]) -> String {
    b.checked(fetches, &Options::default().assume_valid_feeds(true))
}

#[test]
fn a_layer_norm_is_one_node_and_a_norm_over_another_axis_is_not() {
    for (axis, want) in [
        (2, "_FusedElementwise"),
        (-1, "_FusedElementwise"),
        (1, "Mean SquaredDifference Mean _FusedElementwise _FusedElementwise"),
    ] {
        let mut b = Builder::new(&[2, 3, 40]);
        let x = b.x;
        let centre = mean(&mut b, x, axis);
        let squares = b.op("SquaredDifference", &[x, centre]);
        let variance = mean(&mut b, squares, axis);
        let variance = scalar(&mut b, "AddV2", variance, 1e-3);
        let (inverse, centred) = (b.op("Rsqrt", &[variance]), b.op("Sub", &[x, centre]));
        let y = b.op("Mul", &[centred, inverse]);
        let y = b.by("Mul", y, random(&[40], 0.0));
        assert_eq!(checked(&b, &[y]), want);
    }
}

#[test]
fn any_function_of_a_layers_result_is_its_activation() {
    let mut b = Builder::new(&[2, 3, 8]);
    let x = b.by("BatchMatMulV2", b.x, random(&[8, 20], -1.0));
    let x = b.by("BiasAdd", x, random(&[20], -1.0));
    let cube = scalar(&mut b, "Pow", x, 3.0);
    let inner = b.op("AddV2", &[x, cube]);
    let leaky = b.with("LeakyRelu", &[inner], Attrs::new().with("alpha", 0.1_f32));
    let y = b.op("Tanh", &[leaky]);
    let y = b.op("Mul", &[x, y]);
    assert_eq!(checked(&b, &[y]), "_FusedMatMul");
    assert_eq!(checked(&b, &[y, x]), "_FusedMatMul _FusedElementwise");
    assert_eq!(checked(&b, &[y, inner]), "_FusedMatMul _FusedElementwise _FusedElementwise");
}

#[test]
fn each_step_of_a_program_gives_what_its_op_does() {
    let special = [0.0, -0.0, 1.5, -7.0, 90.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let unary = "Abs Erf Erfc Exp Neg Reciprocal Relu Relu6 Rsqrt Sigmoid Sqrt Square Tanh".split(' ');
    for (op, is_binary) in unary
        .map(|op| (op, false))
        .chain("AddV2 RealDiv Maximum Minimum Mul SquaredDifference Sub".split(' ').map(|op| (op, true)))
    {
        let mut b = Builder::new(&[8, 1]);
        b.fed = Tensor::new([8, 1], special.into()).unwrap();
        let x = b.x;
        let x = scalar(&mut b, "Mul", x, -1.0);
        let y = if is_binary { b.by(op, x, Tensor::vector(special)) } else { b.op(op, &[x]) };
        assert_eq!(checked(&b, &[y]), "_FusedElementwise", "{op}");
    }
}

#[test]
fn an_inverted_residual_block_is_two_nodes() {
    let mut b = Builder::new(&[2, 5, 6, 4]);
    let x = b.x;
    let y = convolve(&mut b, "Conv2D", x, [1, 1, 4, 24]);
    let gate = b.op("Sigmoid", &[y]);
    let y = b.op("Mul", &[y, gate]);
    let y = convolve(&mut b, "DepthwiseConv2dNative", y, [3, 3, 24, 1]);
    let y = b.op("Relu6", &[y]);
    let y = convolve(&mut b, "Conv2D", y, [1, 1, 24, 4]);
    let y = b.op("AddV2", &[x, y]);
    let y = b.op("Relu", &[y]);
    assert_eq!(checked(&b, &[y]), "_FusedBottleneck _FusedConv2D");
}

#[test]
fn a_residual_of_an_open_length_may_still_broadcast() {
    let mut b = Builder::new(&[3, 4]);
    let open = Attrs::new().with("dtype", DType::F32).with("shape", PartialShape::new([None, Some(4)]));
    b.item.graph.node_mut(b.x.node).attrs = open;
    let (x, start) = (b.x, b.constant(Tensor::vector([2, 0])));
    let sizes = b.constant(Tensor::vector([-1, -1]));
    let last_row = b.op("Slice", &[x, start, sizes]);
    let y = b.by("MatMul", last_row, random(&[4, 4], -1.0));
    let y = b.op("AddV2", &[y, x]);
    let y = b.op("Relu", &[y]);
    assert_eq!(checked(&b, &[y]), "Slice _FusedMatMul");
}

#[test]
fn attention_of_transposes_and_batched_products_is_one_node() {
    for mask in [None, Some([2, 1, 1, 5]), Some([1, 1, 5, 5])] {
        let mut b = Builder::new(&[2, 5, 3, 4]);
        let x = b.x;
        let heads = b.by("Transpose", x, Tensor::vector([0, 2, 1, 3]));
        let keys = b.by("Transpose", x, Tensor::vector([0, 2, 3, 1]));
        let scores = b.op("BatchMatMulV2", &[heads, keys]);
        let mut scores = scalar(&mut b, "RealDiv", scores, 2.0);
        if let Some(dims) = mask {
            scores = b.by("AddV2", scores, random(&dims, -1.0));
        }
        let weights = b.op("Softmax", &[scores]);
        let y = b.op("BatchMatMulV2", &[weights, heads]);
        let y = b.by("Transpose", y, Tensor::vector([0, 2, 1, 3]));
        assert_eq!(checked(&b, &[y]), "_FusedAttention");
        assert!(!checked(&b, &[y, weights]).contains("Attention"));
    }
}

#[test]
fn attention_of_equations_is_one_node_between_dense_layers() {
    let mut b = Builder::new(&[2, 5, 6]);
    let x = b.x;
    let [query, key, value] = [-1.0, -0.9, -1.1].map(|base| {
        let weights = b.constant(random(&[6, 3, 4], base));
        let sums = einsum(&mut b, "abc,cde->abde", x, weights);
        b.by("AddV2", sums, random(&[3, 4], base))
    });
    let scores = einsum(&mut b, "aecd,abcd->acbe", key, query);
    let weights = b.op("Softmax", &[scores]);
    let y = einsum(&mut b, "acbe,aecd->abcd", weights, value);
    let out = b.constant(random(&[3, 4, 6], -1.0));
    let y = einsum(&mut b, "abcd,cde->abe", y, out);
    assert_eq!(checked(&b, &[y]), "_FusedMatMul _FusedMatMul _FusedMatMul _FusedAttention _FusedMatMul");
    // The weights of this one are summed over their last axis.
    let other = einsum(&mut b, "abe,cde->abcd", y, out);
    assert!(checked(&b, &[other]).ends_with("Einsum"));
}
