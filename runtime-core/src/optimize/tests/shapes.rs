use super::*;
use crate::graph::infer::{InferOptions, infer};

#[test]
fn a_feeds_shape_folds_only_on_trust() {
    let mut b = Builder::new(&[2, 3]);
    let shape = b.op("Shape", &[b.x]);
    let y = b.op("Reshape", &[b.x, shape]);
    let trusting = Options::default().assume_valid_feeds(true);
    assert_eq!(b.checked(&[y], &Options::default()), "Shape Reshape");
    assert_eq!(b.checked(&[y, shape], &trusting), "");
    assert_eq!(b.checked(&[y], &trusting.without(Pass::FoldShapes)), "Shape Reshape");
}

#[test]
fn each_option_of_inference_adds_its_own_knowledge() {
    let mut b = Builder::new(&[2, 3]);
    let (shape, one) = (b.op("Shape", &[b.x]), b.constant(Tensor::scalar(1_f32)));
    let fill = b.op("Fill", &[shape, one]).node;
    let inferred = |options| infer(&b.item.graph, context().ops(), &[b.x], options).unwrap();
    let (none, trusting) = (InferOptions::default(), InferOptions::default().assume_valid_feeds(true));
    assert_eq!(inferred(none).outputs(fill)[0].shape, PartialShape::unknown());
    assert_eq!(inferred(trusting).outputs(fill)[0].shape, PartialShape::of_rank(2));
    let shape = inferred(trusting.aggressive_shape_inference(true)).outputs(fill)[0].shape.to_shape();
    assert_eq!(shape, Some([2, 3].into()));
    for (inputs, outputs) in [(false, false), (true, false), (false, true)] {
        let known = inferred(none.include_input_tensor_values(inputs).include_output_tensor_values(outputs));
        assert_eq!(known.inputs(fill)[1].value.is_some(), inputs);
        assert_eq!(known.outputs(one.node)[0].value.is_some(), outputs);
    }
    b.by("MatMul", b.x, random(&[4, 4], 0.0));
    let error = infer(&b.item.graph, context().ops(), &[], none).unwrap_err();
    assert!(error.to_string().contains("node `MatMul`"), "{error}");
}
