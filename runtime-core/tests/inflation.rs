//! Small files that inflate hugely are refused before memory is allocated for them.
//!
//! This is a program of its own, since it replaces the allocator and lowers the process's tensor size limit.

#![cfg(test)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use tensorweir_runtime_core::Result;
use tensorweir_runtime_core::tfrecord::{OnDamage, RecordReader, RecordWriter};

const LIMIT: usize = 4 << 20;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does all the work, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().saturating_add(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[track_caller]
fn assert_refused<T>(flag: &str, read: impl FnOnce() -> Result<T>) {
    ALLOCATED.set(0);
    let message = read().map(drop).unwrap_err().to_string();
    assert!(message.contains(flag), "{message}");
    assert!(ALLOCATED.get() < LIMIT / 4, "{} bytes were allocated", ALLOCATED.get());
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn compressed_records() {
    for compress in [gzip, zlib] {
        let file = |length| {
            let mut writer = RecordWriter::new(Vec::new());
            writer.write(&vec![0; length]).unwrap();
            compress(&writer.finish().unwrap())
        };
        let (fitting, larger) = (file(LIMIT), file(LIMIT + 1));
        assert!(larger.len() < LIMIT / 500);
        for on_damage in [OnDamage::Fail, OnDamage::Skip] {
            let first = |file: &[u8]| {
                let reader = RecordReader::new(file, "zeros")?;
                reader.max_record_size(LIMIT as u64).on_damage(on_damage).next().unwrap()
            };
            assert_eq!(first(&fitting).unwrap().payload.len(), LIMIT);
            assert_refused("--max-record-size", || first(&larger));
        }
    }
}

#[cfg(feature = "image")]
mod images {
    use tensorweir_runtime_core::{Bytes, Context, DType, Tensor, set_tensor_size_limit};

    use super::*;

    /// `flat` makes a file of one channel from its width and height. `most` is the greatest height that fits.
    fn assert_limited(flat: fn(u16, u16) -> Vec<u8>, most: u16) {
        set_tensor_size_limit(LIMIT as u64);
        let cx = Context::new().unwrap();
        let decode = |file: Vec<u8>| cx.decode_image(Tensor::scalar(Bytes::from(file)), 0, DType::U8);
        let image = decode(flat(2048, most)).unwrap();
        assert_eq!(image.tensor().unwrap().shape().dims(), [most.into(), 2048, 1]);
        for file in [flat(2048, most + 1), flat(16_384, 16_384)] {
            assert_refused("--max-tensor-size", || decode(file));
        }
    }

    fn png(width: u16, height: u16, chunks: &[(png::chunk::ChunkType, Vec<u8>)]) -> Vec<u8> {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width.into(), height.into());
        encoder.set_depth(png::BitDepth::One);
        let mut writer = encoder.write_header().unwrap();
        chunks.iter().for_each(|(kind, data)| writer.write_chunk(*kind, data).unwrap());
        let rows = vec![0; (1 + usize::from(width) / 8) * usize::from(height)];
        writer.write_chunk(png::chunk::IDAT, &zlib(&rows)).unwrap();
        drop(writer);
        file
    }

    #[test]
    fn png_pixels() {
        assert_limited(|width, height| png(width, height, &[]), 2048);
    }

    #[test]
    fn png_text_and_profiles_are_not_inflated() {
        let packed = [b"name\0\0", &zlib(&vec![0; 4 * LIMIT])[..]].concat();
        let file = png(8, 8, &[(png::chunk::iCCP, packed.clone()), (png::chunk::zTXt, packed)]);
        let cx = Context::new().unwrap();
        ALLOCATED.set(0);
        cx.decode_image(Tensor::scalar(Bytes::from(file)), 0, DType::U8).unwrap();
        assert!(ALLOCATED.get() < LIMIT / 4, "{} bytes were allocated", ALLOCATED.get());
    }

    /// Each Huffman table has one code, of one bit, so two zero bits make a flat block of 64 samples.
    fn jpeg(width: u16, height: u16) -> Vec<u8> {
        let segment = |marker: u8, body: &[u8]| [&[0xff, marker, 0, body.len() as u8 + 2], body].concat();
        let huffman = |class: u8| segment(0xc4, &[&[class, 1][..], &[0; 16]].concat());
        let frame = [&[8][..], &height.to_be_bytes(), &width.to_be_bytes(), &[1, 1, 0x11, 0]].concat();
        let blocks = usize::from(width.div_ceil(8)) * usize::from(height.div_ceil(8));
        let parts = [
            vec![0xff, 0xd8],
            segment(0xdb, &[&[0][..], &[1; 64]].concat()),
            segment(0xc0, &frame),
            huffman(0x00),
            huffman(0x10),
            segment(0xda, &[1, 1, 0, 0, 63, 0]),
            vec![0; blocks.div_ceil(4)],
            vec![0xff, 0xd9],
        ];
        parts.concat()
    }

    #[test]
    fn jpeg_pixels() {
        // The decoder is allowed two bytes for each sample.
        assert_limited(jpeg, 1024);
    }
}
