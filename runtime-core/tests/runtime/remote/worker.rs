//! A worker in this process. It knows of an operation only what a server would be sent.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use prost::encoding::bytes;
use tensorweir_runtime_core::device::remote::{Function, Input, Operation, RemoteTensor, Worker};
use tensorweir_runtime_core::graph::{Graph, Node};
use tensorweir_runtime_core::op::{Attrs, FuncName, Outputs};
use tensorweir_runtime_core::session::{Config, Session};
use tensorweir_runtime_core::{Context, Error, Handle, PartialShape, Result, Tensor};

pub(super) struct Server {
    cx: Context,
    /// The name and attributes of each operation.
    log: Mutex<Vec<(String, Attrs)>>,
    unseen: Mutex<Option<Error>>,
    fetches: Arc<AtomicUsize>,
}

struct Held {
    value: Result<Tensor>,
    fetches: Arc<AtomicUsize>,
}

fn field(tag: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    bytes::encode(tag, &value.as_ref().to_vec(), &mut out);
    out
}

impl Server {
    pub(super) fn new() -> Arc<Self> {
        let (log, unseen, fetches) = Default::default();
        Arc::new(Self { cx: crate::context(), log, unseen, fetches })
    }

    pub(super) fn take_log(&self) -> Vec<(String, Attrs)> {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    pub(super) fn take_ops(&self) -> Vec<String> {
        self.take_log().into_iter().map(|(name, _)| name).collect()
    }

    pub(super) fn fetches(&self) -> usize {
        self.fetches.load(Relaxed)
    }

    /// How many values it holds.
    pub(super) fn held(&self) -> usize {
        Arc::strong_count(&self.fetches) - 1
    }

    /// Decodes the attributes as those of the only node of a graph.
    fn attrs(&self, operation: &Operation<'_>) -> Attrs {
        let mut node = [field(1, "node"), field(2, operation.name)].concat();
        for (key, value) in operation.attrs {
            node.extend(field(5, [field(1, key), field(2, value)].concat()));
        }
        node.extend(operation.inputs.iter().flat_map(|_| field(3, "source")));
        let source = [field(1, "source"), field(2, "Unknown")].concat();
        let graph = Graph::decode([field(1, source), field(1, node)].concat(), self.cx.ops()).unwrap();
        graph[graph.find("node").unwrap()].attrs().clone()
    }

    fn call(
        &self,
        function: &Function,
        operation: &Operation<'_>,
        inputs: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let library: Vec<_> = function.definitions().iter().flat_map(|def| field(1, def)).collect();
        let mut graph = Graph::decode(field(2, library), self.cx.ops())?;
        let names: Vec<_> = (0..inputs.len()).map(|index| format!("argument_{index}")).collect();
        let placeholder = |(name, input): (&String, &Tensor)| {
            let node = Node::new(name, "Placeholder").with_attrs(Attrs::new().with("dtype", input.dtype()));
            graph.add(node).unwrap().output(0)
        };
        let sources: Vec<_> = names.iter().zip(&inputs).map(placeholder).collect();
        let attrs = Attrs::new()
            .with("f", FuncName::new(operation.name))
            .with("Tin", Vec::from_iter(inputs.iter().map(Tensor::dtype)))
            .with("Tout", operation.outputs.to_vec());
        graph.add(Node::new("call", "StatefulPartitionedCall").with_inputs(sources).with_attrs(attrs))?;
        let feeds: Vec<_> = names.iter().map(String::as_str).zip(inputs).collect();
        let fetches: Vec<_> = (0..operation.outputs.len()).map(|index| format!("call:{index}")).collect();
        let session = Session::new(&self.cx, graph, Config::default().optimize(false))?;
        session.run(&feeds, &Vec::from_iter(fetches.iter().map(String::as_str)), &["call"])
    }

    fn run(&self, operation: &Operation<'_>) -> Result<Vec<Tensor>> {
        let attrs = self.attrs(operation);
        self.log.lock().unwrap().push((operation.name.to_owned(), attrs.clone()));
        let inputs = operation.inputs.iter().map(|input| match *input {
            Input::Inline(tensor) => Tensor::from_proto(tensor.to_proto()?),
            Input::Remote(remote) => {
                let held: &Held = (remote as &dyn Any).downcast_ref().unwrap();
                assert!(Arc::ptr_eq(&held.fetches, &self.fetches), "the input is another worker's");
                held.value.clone()
            }
        });
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        if let Some(function) = operation.function {
            return self.call(function, operation, inputs);
        }
        let inputs: Vec<_> = inputs.into_iter().map(Handle::from).collect();
        let outputs = self.cx.execute(operation.name, &Vec::from_iter(&inputs), attrs)?;
        outputs.iter().map(|output| output.tensor().cloned()).collect()
    }
}

impl Worker for Server {
    fn submit(&self, operation: Operation<'_>) -> Result<Outputs<Arc<dyn RemoteTensor>>> {
        let outputs = self.run(&operation);
        if let Err(error) = &outputs {
            *self.unseen.lock().unwrap() = Some(error.clone());
        }
        let hold = |index: usize| -> Arc<dyn RemoteTensor> {
            let value = outputs.clone().map(|outputs| outputs[index].clone());
            Arc::new(Held { value, fetches: Arc::clone(&self.fetches) })
        };
        Ok((0..operation.outputs.len()).map(hold).collect())
    }

    fn wait(&self) -> Result<()> {
        self.unseen.lock().unwrap().take().map_or(Ok(()), Err)
    }
}

impl RemoteTensor for Held {
    fn wait(&self) -> Result<()> {
        self.value.clone().map(drop)
    }

    fn is_pending(&self) -> bool {
        false
    }

    /// Never told, as if no reply had come yet.
    fn shape(&self) -> Option<PartialShape> {
        None
    }

    fn fetch(&self) -> Result<Tensor> {
        self.fetches.fetch_add(1, Relaxed);
        Tensor::from_proto(self.value.clone()?.to_proto()?)
    }
}
