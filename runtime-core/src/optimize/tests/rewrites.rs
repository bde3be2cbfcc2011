use super::*;
use crate::op::FuncName;

fn call(name: &str) -> Attrs {
    Attrs::new().with("f", FuncName(name.to_owned()))
}

fn define(b: &mut Builder, name: &str, body: Builder, result: Output) {
    let function = Function {
        name: name.to_owned(),
        body: body.item.graph,
        params: vec![body.x.node],
        results: vec![("y".to_owned(), result)],
        control_results: body.item.targets,
    };
    b.item.graph.library.insert(name.to_owned(), Arc::new(function));
}

#[test]
fn a_fed_node_is_not_folded_and_its_inputs_are_pruned() {
    let mut b = Builder::new(&[2]);
    let constant = b.constant(random(&[2], 5.0));
    let fed = b.with("Exp", &[constant], Attrs::new().with("T", DType::F32));
    let y = b.op("Neg", &[fed]);
    b.item.feeds = vec![fed];
    assert_eq!(b.checked(&[y], &Options::default()), "Neg");
}

#[test]
fn folding_leaves_what_is_large_or_fails() {
    let mut b = Builder::new(&[]);
    let [small, large] = [2, 1 << 20].map(|length| {
        let dims = b.constant(Tensor::vector([length]));
        b.by("Fill", dims, Tensor::scalar(1_f32))
    });
    let one = b.constant(Tensor::scalar(1));
    let fails = b.by("FloorDiv", one, Tensor::scalar(0));
    assert_eq!(b.checked(&[small], &Options::default()), "");
    assert_eq!(ops(&b.optimized(&[large, fails], &Options::default()).graph), "Fill FloorDiv");
}

#[test]
fn arithmetic_keeps_special_values_and_shapes() {
    for (op, value, want) in [
        ("Mul", Tensor::scalar(1_f32), ""),
        ("Sub", Tensor::scalar(0_f32), ""),
        ("AddV2", Tensor::scalar(-0_f32), ""),
        ("AddV2", Tensor::scalar(0_f32), "AddV2"),
        ("Mul", Tensor::scalar(0_f32), "Mul"),
        ("Mul", Tensor::new([2, 1, 1], vec![1_f32; 2]).unwrap(), "Mul"),
    ] {
        let mut b = Builder::new(&[3, 2]);
        let y = b.by(op, b.x, value);
        assert_eq!(b.checked(&[y], &Options::default()), want);
    }
    for (second, want) in [([2, 0, 1], ""), ([1, 2, 0], "Transpose Transpose")] {
        let mut b = Builder::new(&[2, 3, 4]);
        let y = b.by("Transpose", b.x, Tensor::vector([1, 2, 0]));
        let y = b.by("Transpose", y, Tensor::vector(second));
        assert_eq!(b.checked(&[y], &Options::default()), want);
    }
}

#[test]
fn common_subexpressions_tell_the_two_zeros_apart() {
    let mut b = Builder::new(&[2]);
    let quotients = [0_f32, 0.0, -0.0].map(|zero| b.by("RealDiv", b.x, Tensor::scalar(zero)));
    assert_eq!(b.checked(&quotients, &Options::default()), "RealDiv RealDiv");
}

#[test]
fn only_control_edges_from_effects_stay() {
    for (source, want) in [("Exp", "Neg"), ("Effect", "Effect Identity Neg")] {
        let mut b = Builder::new(&[2]);
        let (source, group, held) = (b.op(source, &[b.x]), b.op("NoOp", &[]), b.op("Identity", &[b.x]));
        b.item.graph.node_mut(group.node).control = vec![source.node];
        b.item.graph.node_mut(held.node).control = vec![group.node];
        let y = b.op("Neg", &[held]);
        assert_eq!(ops(&b.optimized(&[y], &Options::default()).graph), want);
    }
}

#[test]
fn a_branch_keeps_its_pivot() {
    let mut b = Builder::new(&[]);
    let switch = b.by("Switch", b.x, Tensor::scalar(true));
    let (pivot, constant) = (b.op("Identity", &[switch]), b.constant(Tensor::scalar(1_f32)));
    b.item.graph.node_mut(constant.node).control = vec![pivot.node];
    let branch = b.op("Neg", &[constant]);
    let y = b.op("Merge", &[branch, switch.node.output(1)]);
    assert_eq!(ops(&b.optimized(&[y], &Options::default()).graph), "Switch Identity Neg Merge");
}

#[test]
fn inlined_effects_keep_their_order() {
    let (mut b, mut body) = (Builder::new(&[2]), Builder::new(&[2]));
    let (effect, result) = (body.op("Effect", &[]), body.op("Neg", &[body.x]));
    body.item.targets = vec![effect.node];
    define(&mut b, "f", body, result);
    let before = b.op("Before", &[]);
    let y = b.with("StatefulPartitionedCall", &[b.x], call("f"));
    b.item.graph.node_mut(y.node).control = vec![before.node];
    let Item { graph, fetches, .. } = b.optimized(&[y], &Options::default());
    assert_eq!(ops(&graph), "Neg Before Effect IdentityN");
    let effect = graph.find("StatefulPartitionedCall/Effect").unwrap();
    assert_eq!(graph[effect].control, [graph.find("Before").unwrap()]);
    assert!(graph[fetches[0].node].control.contains(&effect));
}

#[test]
fn recursion_ends_and_remaining_functions_are_optimized() {
    let (mut b, mut recursive, mut body) = (Builder::new(&[]), Builder::new(&[]), Builder::new(&[]));
    let again = recursive.with("PartitionedCall", &[recursive.x], call("f"));
    define(&mut b, "f", recursive, again);
    let same = body.by("Mul", body.x, Tensor::scalar(1_f32));
    let result = body.op("Exp", &[same]);
    define(&mut b, "body", body, result);
    let y = b.with("PartitionedCall", &[b.x], call("f"));
    let y = b.with("While", &[y], Attrs::new().with("body", FuncName("body".to_owned())));
    let graph = b.optimized(&[y], &Options::default()).graph;
    assert_eq!(ops(&graph), "PartitionedCall While");
    assert_eq!(ops(&graph.library["body"].body), "Exp");
}

#[test]
fn a_long_chain_needs_no_stack() {
    let mut b = Builder::new(&[]);
    let y = (0..30_000).fold(b.x, |y, _| b.op("Identity", &[y]));
    assert_eq!(b.optimized(&[y], &Options::default()).graph.len(), 1);
}
