//! Serves one metric of each kind, with a series for each task named on the command line:
//!
//! ```sh
//! cargo run -p tensorweir-monitoring --features http --example every_kind -- 127.0.0.1:9100 load train
//! ```

use std::error::Error;

use tensorweir_monitoring::http::{Listener, TowerToHyperService, metrics_router};
use tensorweir_monitoring::prometheus::{IntCounterVec, Opts};
use tensorweir_monitoring::{
    BoolGauge, Buckets, CallbackGauge, Counter, FloatGauge, IntGauge, PercentileSampler, ProcessMetrics,
    Registry, Sampler, SpanIds, StringGauge, Window,
};

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let address = args.next().ok_or("usage: every_kind ADDRESS TASK...")?.parse()?;

    let registry = Registry::new();
    registry.component::<ProcessMetrics>()?;
    let runs = Counter::new(&registry, "/example/runs", "A counter.", ["task"])?;
    let balance = IntGauge::new(&registry, "/example/balance", "An integer.", ["task"])?;
    let progress = FloatGauge::new(&registry, "/example/progress", "A float.", ["task"])?;
    let odd = BoolGauge::new(&registry, "/example/odd", "A bool.", ["task"])?;
    let state = StringGauge::new(&registry, "/example/state", "A string.", ["task"])?;
    let square = CallbackGauge::new(&registry, "/example/square", "Computed at each scrape.", ["task"])?;
    let size =
        Sampler::new(&registry, "/example/size", "Buckets.", ["task"], Buckets::explicit([2.0, 4.0])?)?;
    let native = Buckets::explicit([2.0])?.with_native();
    let seconds = Sampler::new(&registry, "/native/seconds", "Native buckets, and exemplars.", [], native)?;
    for sample in 0..100 {
        seconds.add_in_span([], sample as f64 / 10.0, Some(SpanIds { trace_id: 0xabc, span_id: sample }));
    }
    let window = Window::new([50.0, 100.0], 1000)?;
    let delay = PercentileSampler::new(&registry, "/example/delay", "Percentiles.", ["task"], window)?;
    let adopted = IntCounterVec::new(Opts::new("example_adopted_total", "From another crate."), &["task"])?;
    let _joined = registry.join(adopted.clone())?;

    for (number, task) in (1_u32..).zip(args) {
        let labels = [task.as_str()];
        runs.cell(labels).increment_by(number.into());
        balance.cell(labels).set(-i64::from(number));
        progress.cell(labels).set(f64::from(number) / 8.0);
        odd.cell(labels).set(number % 2 == 1);
        state.cell(labels).set(task.as_str());
        square.cell(labels).set(move || f64::from(number).powi(2));
        adopted.with_label_values(&labels).inc_by(number.into());
        for sample in (1..=number).map(f64::from) {
            size.add(labels, sample);
            delay.add(labels, sample);
        }
    }

    let server = Listener::bind(address)?.spawn(TowerToHyperService::new(metrics_router(registry)))?;
    println!("http://{}/metrics", server.address());
    loop {
        std::thread::park();
    }
}
