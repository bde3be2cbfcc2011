use super::*;
use crate::ErrorKind;

fn idle(device_type: &str) -> Plugin {
    Plugin::new(device_type).optimizer(|item| Ok(item.graph().clone()))
}

#[test]
fn a_plugin_must_be_whole_and_alone_on_its_device_type() {
    let refusal = |plugin| Options::default().plugin(idle("CPU")).unwrap().plugin(plugin).unwrap_err().kind();
    assert_eq!(refusal(idle("")), ErrorKind::FailedPrecondition);
    assert_eq!(refusal(Plugin::new("GPU")), ErrorKind::FailedPrecondition);
    assert_eq!(refusal(idle("CPU")), ErrorKind::AlreadyExists);
    assert_eq!(refusal(idle("GPU").switch("folding", TriState::Off)), ErrorKind::Invalid);
}

#[test]
fn any_plugins_veto_wins() {
    let mut b = Builder::new(&[2, 2]);
    let mut body = Builder::new(&[]);
    let results = vec![("y".to_owned(), body.op("Tanh", &[body.x]))];
    let function =
        Function { body: body.item.graph, params: vec![body.x.node], results, ..Function::default() };
    b.item.graph.library.insert("Call".to_owned(), Arc::new(function));
    b.op("Unused", &[]);
    let weights = b.constant(random(&[2, 2], 0.0));
    let product = b.with("MatMul", &[b.x, weights], Attrs::new().with("transpose_b", true));
    b.item.graph.node_mut(product.node).device = "/device:GPU:0".to_owned();
    let constant = b.constant(Tensor::scalar(2_f32));
    let exp = b.op("Exp", &[b.x]);
    let fetches = [
        b.op("Relu", &[product]),
        b.op("Call", &[b.x]),
        b.op("Sqrt", &[constant]),
        b.op("Identity", &[b.x]),
        b.by("Mul", exp, Tensor::scalar(1_f32)),
        b.op("Exp", &[b.x]),
    ];
    for (switch, op, count) in [
        ("disable_model_pruning", "Unused", 1),
        ("function_optimization", "Call", 1),
        ("constant_folding", "Sqrt", 1),
        ("dependency_optimization", "Identity", 1),
        ("arithmetic_optimization", " Mul", 1),
        ("common_subgraph_elimination", "Exp", 2),
        ("layout_optimizer", "Relu", 1),
        ("remapping", "Relu", 1),
    ] {
        let is_left = |device_type, state| {
            let options = Options::default().plugin(idle("CPU").switch(switch, TriState::Default)).unwrap();
            let options = options.plugin(idle(device_type).switch(switch, state)).unwrap();
            ops(&b.optimized(&fetches, &options).graph).matches(op).count() >= count
        };
        let is_reversed = switch == "disable_model_pruning";
        assert_eq!(
            [is_left("GPU", TriState::On), is_left("GPU", TriState::Off)],
            [is_reversed, !is_reversed],
            "{switch}"
        );
        assert!(!is_left("TPU", TriState::Off) && !is_left("GPU", TriState::Default), "{switch}");
    }
}

#[test]
fn a_plugin_sees_what_to_preserve_and_must_preserve_it() {
    let mut b = Builder::new(&[2]);
    let inner = b.op("Exp", &[b.x]);
    let y = b.op("Sin", &[inner]);
    let plugin = Plugin::new("CPU").optimizer(|item| {
        assert_eq!(item.nodes_to_preserve(), ["Sin", "x"].into());
        let mut graph = Graph::new();
        let x = graph.add(item.graph()[item.feeds()[0].node].clone())?;
        graph.add(Node::new("Sin", "Cos").with_inputs([x.output(0)]))?;
        Ok(graph)
    });
    let item = b.optimized(&[y], &Options::default().plugin(plugin).unwrap());
    assert_eq!(item.graph[item.fetches[0].node].op, "Cos");

    let (cx, careless) = (context(), Plugin::new("CPU").optimizer(|_| Ok(Graph::new())));
    let error = run(&cx, &mut b.item, &Options::default().plugin(careless).unwrap()).unwrap_err();
    assert!(error.to_string().contains("`x` must be preserved"), "{error}");
    for pass in Pass::ALL.iter().map(|pass| pass.name()).chain(["plugin"]) {
        assert!(cx.metrics().pass_nanos.cell([pass]).value() > 0, "{pass}");
    }
}
