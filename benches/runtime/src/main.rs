//! The suite `runtime`: our ops, training step and input pipeline beside TensorFlow's.

#[path = "../../src/measure.rs"]
mod measure;
#[expect(dead_code, reason = "this suite has no workers of its own")]
#[path = "../../src/process.rs"]
mod process;
#[expect(dead_code, reason = "this suite needs only some of the units")]
#[path = "../../src/report.rs"]
mod report;
mod work;

use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{array, env};

use anyhow::{Context as _, Result, bail};

use measure::{Contender, Score, afresh, race};
use process::Worker;
use report::{Table, grouped, target};
use work::{Job, Work};

const NAME: &str = "runtime";
const ROUNDS: usize = 7;
/// As in `rival.py`.
const ROUND: Duration = Duration::from_millis(200);

fn main() -> Result<()> {
    let write = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => false,
        [flag] if flag == "--write" => true,
        _ => bail!("usage: scripts/bench runtime [--write]"),
    };
    let (started, here, data) = (Instant::now(), Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir()?);
    let job = Job::new(data.path())?;
    let mut python = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()));
    python.arg(here.join("rival.py")).arg(data.path()).env("TF_CPP_MIN_LOG_LEVEL", "2");
    let (rival, version) =
        Worker::spawn(&mut python).context("set PYTHON to a Python that has TensorFlow")?;

    let mut suite = Suite {
        rival: Rc::new(RefCell::new(rival)),
        table: Table::new(["Work", "Ours", "TensorFlow", "Its best mode", "Ratio", "Target"]),
    };
    suite.run(&job)?;
    let section = format!("{}\nMeasured with TensorFlow {version} on {}.\n", suite.table, report::machine()?);
    println!("{section}");
    eprintln!("The suite `{NAME}` took {} s.", started.elapsed().as_secs());
    if write {
        report::replace_section(&here.join("../../docs/performance.md"), NAME, &section)?;
    }
    Ok(())
}

struct Suite {
    rival: Rc<RefCell<Worker>>,
    table: Table<6>,
}

/// Our rate, and that of TensorFlow's best mode.
struct Outcome {
    ours: f64,
    theirs: f64,
    mode: &'static str,
}

impl Suite {
    fn run(&mut self, job: &Job) -> Result<()> {
        let outcome = self.compare::<3>(job.add(), "add", &["`a + b`", "`raw_ops`"])?;
        self.row("Eager scalar add", &outcome, 20.0, |rate| format!("{:.2} µs", 1e6 / rate));

        for size in [512, 1024] {
            let outcome = self.compare::<2>(job.matmul(size)?, &format!("matmul {size}"), &["eager"])?;
            let title = format!("f32 matrix product, {size}");
            self.row(&title, &outcome, 0.9, |rate| format!("{:.0} GFLOP/s", rate / 1e9));
        }

        let outcome = self.compare::<4>(job.step()?, "step", &["eager", "`tf.function`", "XLA"])?;
        self.row("MLP Adam step, batch 128", &outcome, 2.5, |rate| format!("{:.2} ms", 1e3 / rate));

        let modes = ["plain", "parallel map", "parallel reads"];
        let outcome = self.compare::<4>(job.pipeline(), "pipeline", &modes)?;
        let records = |rate| format!("{} records/s", grouped(rate as u64));
        self.row("TFRecord read, parse and batch, warm", &outcome, 5.0, records);

        let share = 100.0 * job.instrumentation_cost()?;
        let (title, cost) = ("Cost of instrumentation on the step".into(), format!("{share:.1}%"));
        let goal = target("under 2%".into(), share < 2.0);
        self.table.push([title, cost, String::new(), String::new(), String::new(), goal]);
        Ok(())
    }

    /// `N` counts us and the modes.
    fn compare<const N: usize>(&self, work: Work, name: &str, modes: &[&'static str]) -> Result<Outcome> {
        let mut ours = Some(ours(work)?);
        let contender = |index: usize| {
            ours.take().unwrap_or_else(|| {
                let (rival, order) = (Rc::clone(&self.rival), format!("{name}/{}", modes[index - 1]));
                afresh(move || Ok(Score { rate: rival.borrow_mut().ask(&order)?, ..Score::default() }))
            })
        };
        let rates = race::<N>(ROUNDS, array::from_fn(contender))?.map(|score| score.rate);
        let best = rates[1..].iter().zip(modes).max_by(|a, b| a.0.total_cmp(b.0));
        let (&theirs, &mode) = best.context("TensorFlow has no mode")?;
        Ok(Outcome { ours: rates[0], theirs, mode })
    }

    fn row(&mut self, title: &str, outcome: &Outcome, goal: f64, show: impl Fn(f64) -> String) {
        let &Outcome { ours, theirs, mode } = outcome;
        let (ratio, goal) = (ours / theirs, target(format!("{goal}x"), ours / theirs >= goal));
        self.table.push([title.into(), show(ours), show(theirs), mode.into(), format!("{ratio:.2}x"), goal]);
    }
}

/// Warms `work` up, and repeats it for the length of each round.
fn ours(mut work: Work) -> Result<Box<dyn Contender>> {
    work()?;
    work()?;
    Ok(afresh(move || {
        let (started, mut done) = (Instant::now(), 0.0);
        while started.elapsed() < ROUND {
            done += work()?;
        }
        Ok(Score { rate: done / started.elapsed().as_secs_f64(), ..Score::default() })
    }))
}
