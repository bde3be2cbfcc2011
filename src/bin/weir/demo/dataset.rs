//! The demo's data: noisy digits, laid out as Fashion-MNIST's TFRecord shards are.

use bytes::Bytes;
use fastrand::Rng;
use tensorweir::runtime::example::ExampleBuilder;
use tensorweir::runtime::tfrecord::RecordWriter;

const SIDE: usize = 28;
const MAX_SHIFT: usize = 2;
/// An image is a window cut from a larger canvas, which shifts its digit.
const CANVAS: usize = SIDE + 2 * MAX_SHIFT;

/// The bars of a seven-segment display on the canvas, as `[left, top, width, height]`, from `a` to `g`.
const BARS: [[usize; 4]; 7] = [
    [9, 5, 14, 4],
    [19, 5, 4, 13],
    [19, 14, 4, 13],
    [9, 23, 14, 4],
    [9, 14, 4, 13],
    [9, 5, 4, 13],
    [9, 14, 14, 4],
];
const DIGITS: [&str; 10] =
    ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"];

/// One TFRecord file. Each Example has `image` (784 raw bytes) and `label` (one int64).
pub(super) struct Shard {
    pub(super) name: String,
    pub(super) bytes: Bytes,
}

/// `images` training images in 8 shards, and a sixth as many test images in 2. Always the same ones.
pub(super) fn generate(images: u32) -> anyhow::Result<Vec<Shard>> {
    let canvases = DIGITS.map(draw);
    let mut rng = Rng::with_seed(0);
    let mut shards = Vec::new();
    for (split, images, count) in [("train", images, 8), ("test", images / 6, 2)] {
        let mut labels: Vec<u8> = (0..10).cycle().take(images as usize).collect();
        rng.shuffle(&mut labels);
        for shard in 0..count {
            let mut writer = RecordWriter::new(Vec::new());
            for &label in labels.iter().skip(shard).step_by(count) {
                let image = photograph(&canvases[usize::from(label)], &mut rng);
                let example = ExampleBuilder::new().bytes("image", [image]).int64s("label", [label.into()]);
                writer.write(&example.encode())?;
            }
            let name = format!("{split}-{shard:05}-of-{count:05}.tfrecord");
            shards.push(Shard { name, bytes: writer.finish()?.into() });
        }
    }
    Ok(shards)
}

type Canvas = [[bool; CANVAS]; CANVAS];

fn draw(bars: &str) -> Canvas {
    let mut canvas = [[false; CANVAS]; CANVAS];
    for [left, top, width, height] in bars.bytes().map(|bar| BARS[usize::from(bar - b'a')]) {
        canvas[top..top + height].iter_mut().for_each(|row| row[left..left + width].fill(true));
    }
    canvas
}

/// The digit at a random place and brightness, under noise.
fn photograph(canvas: &Canvas, rng: &mut Rng) -> [u8; SIDE * SIDE] {
    let (left, top) =
        (usize::from(rng.u8(..=2 * MAX_SHIFT as u8)), usize::from(rng.u8(..=2 * MAX_SHIFT as u8)));
    let ink = rng.u8(64..=128);
    let mut image = [0; SIDE * SIDE];
    rng.fill(&mut image);
    for (pixels, row) in image.chunks_exact_mut(SIDE).zip(&canvas[top..]) {
        for (pixel, &lit) in pixels.iter_mut().zip(&row[left..]) {
            *pixel = *pixel / 2 + if lit { ink } else { 0 };
        }
    }
    image
}
