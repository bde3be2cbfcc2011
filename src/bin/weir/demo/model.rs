//! The demo's classifier, and its input.

use tensorweir::filesystem::Entry;
use tensorweir::runtime::data::RecordBatch;
use tensorweir::runtime::optimizer::{Adam, Optimizer};
use tensorweir::runtime::{
    Context, DType, Dataset, Error, ErrorKind, Generator, Handle, Result, Schema, Variable,
};

const PIXELS: usize = 28 * 28;
const HIDDEN: usize = 256;
const CLASSES: usize = 10;
const BATCH: usize = 128;
const MOST_SHUFFLED: usize = 8192;
/// A few blocks' worth, so that training goes on while the next one is fetched.
const PREFETCHED: usize = 32;
const LEARNING_RATE: f64 = 2e-3;

/// Images with pixels from 0 to 1, and their labels.
pub(super) struct Batch {
    images: Handle,
    labels: Handle,
    pub(super) len: usize,
}

/// The files' examples, in a new order on each pass.
pub(super) fn training_batches(files: &[Entry]) -> Dataset<Batch> {
    // No step runs until the buffer is full, so it holds at most an eighth of the data.
    let bytes: u64 = files.iter().map(|file| file.metadata.size).sum();
    let shuffled = (bytes / 8 / PIXELS as u64).clamp(BATCH as u64, MOST_SHUFFLED as u64) as usize;
    let records = urls(files).shuffle(files.len(), 0).records().shuffle(shuffled, 0);
    decode(records.batch(BATCH)).named("train")
}

pub(super) fn test_batches(files: &[Entry]) -> Dataset<Batch> {
    decode(urls(files).records().batch(BATCH)).named("test")
}

fn urls(files: &[Entry]) -> Dataset<String> {
    Dataset::from_items(files.iter().map(|file| file.url.clone()))
}

fn decode(batches: Dataset<RecordBatch>) -> Dataset<Batch> {
    let schema = Schema::new().fixed("image", DType::String, []).fixed("label", DType::I64, []);
    let decoded = batches.map(move |cx, records| {
        let parsed = records.parse(cx, &schema)?;
        let (images, labels) = (parsed.dense("image")?, parsed.dense("label")?);
        check(&records, &images, &labels)?;
        let images = cx.div(cx.cast(cx.decode_raw(&images, DType::U8)?, DType::F32)?, 255.0)?;
        Ok(Batch { images, labels, len: records.locations.len() })
    });
    decoded.prefetch(PREFETCHED)
}

/// An op would refuse these too, but could not say which record is at fault.
fn check(records: &RecordBatch, images: &Handle, labels: &Handle) -> Result<()> {
    let examples = images.as_slice::<bytes::Bytes>()?.iter().zip(labels.as_slice::<i64>()?);
    for ((image, label), location) in examples.zip(&records.locations) {
        let problem = if image.len() != PIXELS {
            format!("the image has {} bytes, not {PIXELS}", image.len())
        } else if !(0..CLASSES as i64).contains(label) {
            format!("the label {label} is not from 0 to {}", CLASSES - 1)
        } else {
            continue;
        };
        return Err(Error::new(ErrorKind::Invalid, problem).context(location));
    }
    Ok(())
}

/// A 784-256-10 network with ReLU, and its optimizer.
pub(super) struct Classifier {
    weights: [Variable; 4],
    optimizer: Adam,
}

impl Classifier {
    pub(super) fn new(cx: &Context) -> Result<Self> {
        let random = Generator::new(0);
        let kernel = |inputs: usize, outputs: usize| {
            let deviation = (2.0 / (inputs + outputs) as f64).sqrt();
            cx.variable(cx.mul(random.normal(cx, DType::F32, [inputs, outputs])?, deviation)?)
        };
        let bias = |outputs: usize| cx.variable(cx.zeros(DType::F32, [outputs])?);
        let weights = [kernel(PIXELS, HIDDEN)?, bias(HIDDEN)?, kernel(HIDDEN, CLASSES)?, bias(CLASSES)?];
        Ok(Self { weights, optimizer: Adam::new(LEARNING_RATE) })
    }

    /// Lowers the learning rate as training goes from 0 to 1, so that the last steps settle.
    pub(super) fn set_progress(&mut self, progress: f64) {
        self.optimizer.set_rate(LEARNING_RATE * (1.0 - progress));
    }

    /// Takes one step, and returns the batch's mean loss before it.
    pub(super) fn learn(&mut self, cx: &Context, batch: &Batch) -> Result<f64> {
        let loss = self.optimizer.minimize(cx, &self.weights, || {
            let logits = logits(cx, &self.weights, &batch.images)?;
            cx.mean(cx.sparse_softmax_cross_entropy(logits, &batch.labels)?, ..)
        })?;
        loss.to_scalar::<f32>().map(f64::from)
    }

    /// How many of the batch's labels it gets right.
    pub(super) fn score(&self, cx: &Context, batch: &Batch) -> Result<usize> {
        let guesses = cx.argmax(logits(cx, &self.weights, &batch.images)?, 1)?;
        let right = cx.equal(guesses, &batch.labels)?;
        Ok(right.as_slice::<bool>()?.iter().filter(|&&is_right| is_right).count())
    }
}

fn logits(cx: &Context, [w1, b1, w2, b2]: &[Variable; 4], images: &Handle) -> Result<Handle> {
    let hidden = cx.relu(cx.bias_add(cx.matmul(images, w1)?, b1)?)?;
    cx.bias_add(cx.matmul(hidden, w2)?, b2)
}
