//! Each pass on the graph that it produces, whose results must match those of the graph that it was given.

mod fusion;
mod layers;
mod plugins;
mod rewrites;
mod shapes;

use tensorweir_monitoring::Registry;

use super::*;
use crate::graph::{Node, Output};
use crate::op::Attrs;
use crate::{DType, Handle, PartialShape, Tensor};

fn context() -> Context {
    Context::builder().registry(Registry::new()).build().unwrap()
}

/// Values from 0.5 to 1.5 above `base`.
fn random(dims: &[usize], base: f32) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(dims.iter().sum::<usize>() as u64 + u64::from(base.to_bits()));
    Tensor::new(dims, (0..dims.iter().product()).map(|_| base + 0.5 + rng.f32()).collect()).unwrap()
}

/// Builds an item whose first node is its feed.
struct Builder {
    item: Item,
    x: Output,
    fed: Tensor,
}

impl Builder {
    fn new(dims: &[usize]) -> Self {
        let (fed, mut item) = (random(dims, -1.0), Item::default());
        let attrs = Attrs::new().with("dtype", DType::F32).with("shape", PartialShape::from(fed.shape()));
        let x = item.graph.add(Node::new("x", "Placeholder").with_attrs(attrs)).unwrap().output(0);
        item.feeds.push(x);
        Self { item, x, fed }
    }

    fn with(&mut self, op: &str, inputs: &[Output], attrs: Attrs) -> Output {
        let node = Node::new(self.item.graph.unique_name(op), op).with_inputs(inputs.iter().copied());
        self.item.graph.add(node.with_attrs(attrs)).unwrap().output(0)
    }

    fn op(&mut self, op: &str, inputs: &[Output]) -> Output {
        self.with(op, inputs, Attrs::new())
    }

    fn constant(&mut self, value: Tensor) -> Output {
        self.with("Const", &[], Attrs::new().with("dtype", value.dtype()).with("value", value))
    }

    fn by(&mut self, op: &str, x: Output, value: Tensor) -> Output {
        let value = self.constant(value);
        self.op(op, &[x, value])
    }

    fn optimized(&self, fetches: &[Output], options: &Options) -> Item {
        let mut item = Item { fetches: fetches.to_vec(), ..self.item.clone() };
        run(&context(), &mut item, options).unwrap();
        item
    }

    /// The ops that are left, once the results are seen to be the same.
    #[track_caller]
    fn checked(&self, fetches: &[Output], options: &Options) -> String {
        let item = self.optimized(fetches, options);
        let given = Item { fetches: fetches.to_vec(), ..self.item.clone() };
        for (got, want) in interpret(&item, &self.fed).iter().zip(interpret(&given, &self.fed)) {
            assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()));
            let Ok(floats) = want.as_slice::<f32>() else {
                assert_eq!(*got, want);
                continue;
            };
            for (&got, &want) in got.as_slice::<f32>().unwrap().iter().zip(floats) {
                assert!(
                    got == want || got.is_nan() && want.is_nan() || (got - want).abs() < 1e-4,
                    "{got} {want}"
                );
            }
        }
        ops(&item.graph)
    }
}

fn ops(graph: &Graph) -> String {
    let ops = graph.nodes.iter().map(Node::op).filter(|op| !matches!(*op, "Const" | "Placeholder"));
    ops.collect::<Vec<_>>().join(" ")
}

fn interpret(item: &Item, fed: &Tensor) -> Vec<Tensor> {
    let (cx, mut values) = (context(), std::collections::HashMap::new());
    values.insert(item.feeds[0], Handle::from(fed.clone()));
    let roots = item.fetches.iter().filter(|fetch| !item.feeds.contains(fetch)).map(|fetch| fetch.node);
    for id in item.graph.needed(roots, &item.feeds) {
        let node = &item.graph[id];
        let inputs: Vec<_> = node.inputs.iter().map(|input| &values[input]).collect();
        let outputs = cx.execute(&node.op, &inputs, node.attrs.clone()).unwrap();
        values.extend(outputs.into_iter().enumerate().map(|(index, value)| (id.output(index), value)));
    }
    item.fetches.iter().map(|fetch| values[fetch].tensor().unwrap().clone()).collect()
}
