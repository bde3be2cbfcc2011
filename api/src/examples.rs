//! The examples in the manual of 0.1.0, named by page. Parameters stand for what an example takes for granted.

use std::sync::Arc;
use std::time::Duration;

use tensorweir::cluster::{Cluster, ServerDef};
use tensorweir::filesystem::backend::{Failure, GetReply, GetRequest, ListPage, ListRequest};
use tensorweir::filesystem::object_store::ObjectStore;
use tensorweir::filesystem::object_store::aws::AmazonS3Builder;
use tensorweir::filesystem::{Backend, FileSystem, FileSystemBuilder, Metadata};
use tensorweir::monitoring::{Registry, prometheus};
use tensorweir::runtime::data::Interleave;
use tensorweir::runtime::device::ParallelDevice;
use tensorweir::runtime::graph::{Graph, ImportOptions};
use tensorweir::runtime::model::Model;
use tensorweir::runtime::op::{Attrs, OpRegistry, Spec};
use tensorweir::runtime::optimize::{Options, Plugin, TriState};
use tensorweir::runtime::optimizer::{Adam, Optimizer, Sgd};
use tensorweir::runtime::session::{Config, Session};
use tensorweir::runtime::thread::ThreadOptions;
use tensorweir::runtime::trace::Traced;
use tensorweir::runtime::{
    Context, DType, Dataset, ErrorKind, Handle, PartialShape, Result, Schema, Tensor, Variable,
};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const MOST_LOSSES: usize = 3;

/// A user's back end, with the methods that the manual asks for.
#[derive(Debug)]
struct Archive;

impl Archive {
    fn new(bucket: &str) -> Self {
        Self
    }
}

#[async_trait::async_trait]
impl Backend for Archive {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        unimplemented!()
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        unimplemented!()
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        unimplemented!()
    }
}

fn readme_1(store: impl ObjectStore) -> Outcome {
    let store = tensorweir::filesystem::CachedStore::new(store)?;
    Ok(())
}

fn api_1() -> Outcome {
    let recording = tensorweir::dashboard::Dashboard::builder().record()?;
    // The job runs here.
    std::fs::write("job.html", recording.report().to_html())?;
    Ok(())
}

fn checkpoints_1(cx: Context, weights: Variable, bias: Variable) -> Outcome {
    use tensorweir::runtime::checkpoint::Manager;

    let checkpoints = Manager::new(&cx, "s3://runs/7").keep(3);
    let named = [("weights", weights.clone()), ("bias", bias.clone())];

    checkpoints.restore(&named)?; // `None` on the first run.
    checkpoints.save(&named)?; // "s3://runs/7/ckpt-1"
    Ok(())
}

fn checkpoints_2(cx: Context) -> Outcome {
    use tensorweir::runtime::checkpoint::{Reader, Writer};

    let reader = Reader::open(&cx, "s3://models/mlp/variables/variables")?;
    let mut writer = Writer::create(&cx, "copy/variables")?;
    for name in reader.names() {
        writer.add(name, &reader.read(name)?)?;
    }
    writer.finish()?;
    Ok(())
}

fn cluster_1(cx: Context) -> Outcome {
    let def = ServerDef::new().job("worker", ["one:2222", "two:2222"]); // or ServerDef::from_env()?
    let cluster = Cluster::builder().timeout(Duration::from_secs(10)).connect(&cx, &def)?;

    let scope = cx.place_on("/job:worker/task:1/device:CPU:0")?;
    let sum = cx.add(Tensor::scalar(20_f32), 22.0)?; // returns at once
    assert_eq!(sum.to_scalar::<f32>()?, 42.0); // one round trip for both
    drop(scope);
    cluster.close()?;
    Ok(())
}

fn cluster_2(cx: Context, cluster: Cluster, def: ServerDef, train: fn(&Context) -> Result<()>) -> Result<()> {
    for _ in 0..MOST_LOSSES {
        // `train` restores the checkpoint, creates its variables on the workers, and saves as it goes.
        match train(&cx) {
            Err(error) if error.kind() == ErrorKind::Unavailable => cluster.update(&def)?,
            result => return result,
        }
    }
    Ok(())
}

fn dashboard_1() -> Outcome {
    use tensorweir::dashboard::Dashboard;

    let dashboard = Dashboard::builder().start("127.0.0.1:7420".parse()?)?;
    println!("watch at {}", dashboard.url());
    Ok(())
}

fn data_service_1(cx: Context) -> Outcome {
    use tensorweir::cluster::{DataService, Sharding};

    let dataset = DataService::new("grpc://localhost:5050", "images").sharding(Sharding::Dynamic).dataset();
    for element in dataset.iter(&cx) {
        let components: Vec<Tensor> = element?;
    }
    Ok(())
}

fn execution_1(cx: Context, a: Handle, b: Handle) -> Outcome {
    let executor = cx.async_executor(64)?; // At most 64 ops in flight; 0 stands for 1,048,576.
    let _scope = cx.use_executor(&executor); // For this thread, until the scope is dropped.
    let y = cx.matmul(&a, &b)?; // A pending handle, at once.
    y.tensor()?; // Waits for this value.
    executor.wait()?; // Waits for all ops submitted so far.
    cx.wait()?; // The same, for the executors of all threads and all workers.
    Ok(())
}

fn execution_2(initial: Handle, first_half: Handle, second_half: Handle, mut optimizer: Sgd) -> Outcome {
    let cx = Context::builder().cpu_devices(2).build()?;
    let name = "/job:localhost/replica:0/task:0/device:PARALLEL:0";
    let both = ParallelDevice::new(&cx, name, &["CPU:0", "CPU:1"])?;
    let weights = [cx.variable(both.replicate(&cx, initial)?)?]; // A copy on each device.

    let x = both.pack(&cx, &[first_half, second_half])?;
    let tape = cx.tape();
    let loss = cx.sum(cx.square(cx.matmul(&x, &weights[0])?)?, ..)?;
    let partial = tape.gradient_or_zeros(&loss, &weights)?;
    optimizer.apply(&cx, &weights, &[Some(both.all_reduce(&cx, &partial[0])?)])?;
    Ok(())
}

fn execution_3() -> Outcome {
    let options = ThreadOptions::new().stack_size(16 << 20).guard_size(1 << 20).numa_node(0);
    let cx = Context::builder().thread_options(options).build()?;
    Ok(())
}

fn execution_4(
    cx: Context,
    dataset: Dataset<Handle>,
    train: fn(&Context, Handle) -> Result<f64>,
    mut steps: u64,
) -> Outcome {
    for batch in dataset.iter(&cx) {
        let _step = cx.step();
        let loss = train(&cx, batch?)?;
        cx.report("loss", loss);
        steps += 1;
    }
    cx.job().epoch(steps);
    Ok(())
}

async fn filesystem_1() -> Outcome {
    let fs = FileSystemBuilder::from_env()?
        .scheme("archive", |bucket| Ok(Arc::new(Archive::new(bucket))))
        .build()?;
    let file = fs.open("archive://2024/train-0").await?;
    Ok(())
}

fn gradients_1(cx: Context, images: Handle, labels: Handle) -> Outcome {
    let weights = cx.variable(Tensor::zeros(DType::F32, [784, 10])?)?;
    let variables = [weights.clone()];
    let mut adam = Adam::new(1e-3);
    let loss = adam.minimize(&cx, &variables, || {
        let logits = cx.matmul(&images, &weights)?;
        cx.mean(cx.sparse_softmax_cross_entropy(&logits, &labels)?, ..)
    })?;
    Ok(())
}

fn gradients_2(cx: Context, x: Handle, weights: Variable) -> Outcome {
    let tape = cx.tape();
    tape.watch(&x);
    let y = cx.mul(&x, &weights)?;
    let gradients = tape.gradient(&y, [&x, weights.handle()])?;
    Ok(())
}

fn gradients_3(cx: Context, x: Handle) -> Outcome {
    let [rounded] = cx.custom_gradient(&[&x], || Ok([cx.round(&x)?]), |_, op| Ok(op.gradients.to_vec()))?;
    Ok(())
}

fn gradients_4(
    cx: Context,
    x: Handle,
    direction: Handle,
    model: fn(&Context, &Handle) -> Result<Handle>,
) -> Outcome {
    let forward = cx.accumulator();
    forward.watch(&x, &direction)?;
    let slope = forward.jvp(&model(&cx, &x)?);
    Ok(())
}

fn graphs_1() -> Outcome {
    let ops = OpRegistry::builtin();
    let graph = Graph::decode(std::fs::read("frozen.pb")?, &ops)?;
    std::fs::write("copy.pb", graph.encode(&ops)?)?;
    Ok(())
}

fn graphs_2(mut graph: Graph, encoder: Graph, ops: OpRegistry) -> Outcome {
    let options = ImportOptions::new()
        .prefix("encoder")
        .map_input("image:0", graph.output("resized")?)
        .return_output("features:0");
    let features = graph.import(&encoder, &options, &ops)?.outputs[0];
    Ok(())
}

fn models_1(context: Context, images: Tensor) -> Outcome {
    let model = Model::load(&context, "s3://models/mnist")?;
    let predictor = model.predictor(model.signature(None)?, Config::default())?;
    let logits = predictor.run(&[("image", images)], &["logits"])?;
    Ok(())
}

mod monitoring_1 {
    use tensorweir_monitoring::{Buckets, Counter, Registry, Sampler, Static};

    static RUNS: Static<Counter<1>> = Counter::declare("/jobs/runs", "Runs by outcome.", ["outcome"]);

    fn main() -> tensorweir_monitoring::Result<()> {
        let registry = Registry::global();
        let buckets = Buckets::exponential(0.001, 2.0, 12)?;
        let seconds = Sampler::new(&registry, "run_seconds", "Time of one run.", [], buckets)?;
        let cell = seconds.cell([]);
        {
            let _timer = cell.timer(); // Records when the scope ends.
            RUNS.increment_by(["ok"], 1);
        }
        print!("{}", registry.encode_text());
        Ok(())
    }
}

fn monitoring_2(ours: Registry, theirs: prometheus::Registry, collector: prometheus::IntCounter) -> Outcome {
    theirs.register(Box::new(ours.clone()))?; // Our registry is a Collector,
    let _joined = ours.join(collector)?; // and takes collectors, until this is dropped.
    Ok(())
}

fn object_store_1() -> Outcome {
    let store = AmazonS3Builder::from_env().with_bucket_name("data").build()?;
    let store = tensorweir_filesystem::CachedStore::new(store)?;
    Ok(())
}

fn optimizer_1() -> Outcome {
    let plugin =
        Plugin::new("CPU").optimizer(|item| Ok(item.graph().clone())).switch("remapping", TriState::Off);
    let options = Options::default().plugin(plugin)?;
    Ok(())
}

fn pipeline_1(context: Context, workers: usize, rank: usize, seed: u64) -> Outcome {
    let schema = Schema::new().fixed("image", DType::String, []).fixed("label", DType::I64, []);
    let batches = Dataset::files(["s3://data/train-*"])
        .shard(workers, rank)
        .shuffle(1024, seed)
        .interleave_records(Interleave::new(4))
        .shuffle(10_000, seed)
        .batch(128)
        .parse(schema)
        .prefetch(4)
        .named("train");
    for batch in batches.iter(&context) {
        let images = context.decode_raw(&batch?.dense("image")?, DType::U8)?;
    }
    Ok(())
}

fn runtime_1(cx: Context, images: Handle, weights: Handle, bias: Handle) -> Outcome {
    let hidden = cx.relu(cx.bias_add(cx.matmul(&images, &weights)?, &bias)?)?;
    let spread = cx.sqrt(cx.add(cx.mean(cx.square(&hidden)?, -1)?, 1e-6)?)?;
    Ok(())
}

fn runtime_2(cx: Context, x: Handle, axis: Handle) -> Outcome {
    let sums = cx.execute_one("Cumsum", &[&x, &axis], Attrs::new().with("exclusive", true))?;
    Ok(())
}

fn sessions_1(cx: Context, bytes: Vec<u8>, input: Tensor) -> Outcome {
    let graph = Graph::decode(bytes, cx.ops())?;
    let session = Session::new(&cx, graph, Config::default())?;
    session.run(&[], &[], &["init"])?;
    let outputs = session.run(&[("x", input)], &["logits:0"], &[])?;
    Ok(())
}

fn sessions_2(session: Session, a: Tensor, b: Tensor) -> Outcome {
    let mut partial = session.partial_run(&["a", "b"], &["plus2", "sum"], &[])?;
    let first = partial.run(&[("a", a)], &["plus2"])?;
    let second = partial.run(&[("b", b)], &["sum"])?;
    Ok(())
}

fn tracing_1(cx: Context, weights: Variable, images: Handle) -> Outcome {
    let model = |cx: &Context, x: &[Handle]| Ok([cx.softmax(cx.matmul(&x[0], &weights)?)?]);

    let batch = Spec::new(DType::F32, PartialShape::new([None, Some(784)]));
    let traced = cx.trace("classify", &[batch], model)?;
    let results = traced.call(&cx, &[images])?;
    Ok(())
}

fn tracing_2(
    cx: Context,
    images: Spec,
    labels: Spec,
    mut adam: Adam,
    variables: Vec<Variable>,
    loss: fn(&Context, &[Handle]) -> Result<Handle>,
) -> Outcome {
    let step = cx.trace("step", &[images, labels], |cx, batch| {
        Ok([adam.minimize(cx, &variables, || loss(cx, batch))?])
    })?;
    Ok(())
}

fn tracing_3(cx: Context, traced: Traced) -> Outcome {
    std::fs::write("graph.pb", traced.freeze(&cx)?.graph().encode(cx.ops())?)?;
    Ok(())
}

async fn writing_1(fs: FileSystem, config: String, chunk: Vec<u8>) -> Outcome {
    fs.write("s3://runs/7/config.json", config).await?;

    let mut writer = fs.create("s3://runs/7/weights.bin").await?;
    writer.write(chunk).await?;
    writer.finish().await?; // Nothing is visible before this.
    Ok(())
}
