use std::{fs, io};

use sha2::{Digest, Sha256};
use tensorweir_runtime_core::tfrecord::{OnDamage, RecordReader, RecordWriter};
use tensorweir_runtime_core::{Bytes, Error, ErrorKind};

use crate::{assert_fails, fixture, read_json};

fn read_all(source: impl io::Read) -> (Vec<Bytes>, Option<Error>) {
    let mut payloads = Vec::new();
    let mut reader = RecordReader::new(source, "file").unwrap();
    let error = reader.try_for_each(|record| record.map(|record| payloads.push(record.payload))).err();
    assert!(reader.next().is_none());
    (payloads, error)
}

#[test]
fn every_fixture_reads_as_in_tensorflow_or_better() {
    let all = read_json("expected.json");
    for (name, by_tensorflow) in all.as_object().unwrap() {
        let (expected, damaged) = match name.as_str() {
            // TensorFlow must be told the compression, and takes these cut files for whole ones.
            "gzip_opened_as_plain.tfrecord" | "plain_opened_as_gzip.tfrecord.gz" => {
                (&all["plain.tfrecord"], false)
            }
            "truncated_in_header.tfrecord" | "missing_trailer.tfrecord.gz" => (by_tensorflow, true),
            _ => (by_tensorflow, !by_tensorflow["error"].is_null()),
        };
        let (payloads, error) = read_all(fs::File::open(fixture(name)).unwrap());
        assert_eq!(error.map(|error| error.kind()), damaged.then_some(ErrorKind::Corrupt), "{name}");
        // How much of a cut stream inflates depends on the decoder.
        if !damaged || name.ends_with(".tfrecord") {
            assert_eq!(expected["records"], payloads.len(), "{name}");
            assert_eq!(expected["sha256"], hex::encode(Sha256::digest(payloads.concat())), "{name}");
        }
    }
}

#[test]
fn the_writer_gives_tensorflows_bytes() {
    let mut writer = RecordWriter::new(Vec::new());
    (0..130).for_each(|length| writer.write(&Vec::from_iter(0..length)).unwrap());
    assert_eq!(writer.finish().unwrap(), fs::read(fixture("every_length.tfrecord")).unwrap());
}

#[test]
fn every_cut_and_every_flipped_bit_is_found_and_located() {
    let mut writer = RecordWriter::new(Vec::new());
    (0..3).for_each(|_| writer.write(b"four").unwrap());
    let file = writer.finish().unwrap();
    for at in 20..file.len() {
        let mut flipped = file.clone();
        flipped[at] ^= 1 << (at % 8);
        for (bytes, damaged) in [(&flipped[..], true), (&file[..at], at % 20 != 0)] {
            let (payloads, error) = read_all(bytes);
            assert_eq!((payloads.len(), error.is_some()), (at / 20, damaged));
            let place = format!("file: record {} at offset {}: ", at / 20 + 1, at / 20 * 20);
            assert!(error.is_none_or(|error| error.to_string().starts_with(&place)));
        }
    }
}

fn framed<'a>(payloads: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut writer = RecordWriter::new(Vec::new());
    payloads.into_iter().for_each(|payload| writer.write(payload).unwrap());
    writer.finish().unwrap()
}

fn skipping(file: &[u8]) -> (Vec<Bytes>, u64) {
    let mut reader = RecordReader::new(file, "file").unwrap().on_damage(OnDamage::Skip);
    (reader.by_ref().map(|record| record.unwrap().payload).collect(), reader.damaged())
}

#[test]
fn skipping_loses_only_the_record_with_a_flipped_lost_or_added_byte() {
    let payloads: [&[u8]; 4] = [b"abcd", b"efgh", b"ijkl", b"mnop"];
    let file = framed(payloads);
    for at in 0..file.len() {
        let (mut flipped, mut shorter, mut longer) = (file.clone(), file.clone(), file.clone());
        flipped[at] ^= 0x40;
        shorter.remove(at);
        longer.insert(at, 0xee);
        let others = Vec::from_iter((0..4).filter(|&index| index != at / 20).map(|index| payloads[index]));
        let all_but_a_gap = if at % 20 == 0 { &payloads[..] } else { &others };
        for (bytes, expected) in [(flipped, &others[..]), (shorter, &others), (longer, all_but_a_gap)] {
            let (found, damaged) = skipping(&bytes);
            assert!(found == expected && damaged == 1, "at {at}: {found:?}, {damaged} damaged");
        }
        let (found, damaged) = skipping(&file[..at]);
        assert_eq!((found.len(), damaged), (at / 20, u64::from(at % 20 != 0)), "cut at {at}");
    }
}

#[test]
fn skipping_finds_records_behind_a_cut_one_or_a_hole_but_not_inside_a_whole_one() {
    let (good, long) = (framed([&b"good"[..]]), framed([&[7; 1000][..]]));
    let mut nesting = framed([&good[..]]);
    *nesting.last_mut().unwrap() ^= 1;
    for damage in [&long[..100], &[0; 200_000], &nesting] {
        assert_eq!(skipping(&[damage, &good].concat()), (vec!["good".into()], 1));
    }
    assert_eq!(skipping(&[&nesting[..], &nesting, &good].concat()).1, 2);
    for name in
        ["missing_trailer.tfrecord.gz", "truncated_stream.tfrecord.gz", "truncated_stream.tfrecord.zz"]
    {
        let file = fs::read(fixture(name)).unwrap();
        assert_eq!(skipping(&file), (read_all(&file[..]).0, 1), "{name}");
    }
}

/// Checksumming what each of these headers claims would take 200 GB of work.
#[test]
fn skipping_ends_on_a_file_of_overlapping_headers() {
    let header = &framed([&vec![0; 1 << 20][..]])[..12];
    assert_eq!(skipping(&header.repeat(300_000)).0.len(), 0);
}

#[test]
fn the_size_limit_can_be_set() {
    let reader =
        RecordReader::new(fs::File::open(fixture("every_length.tfrecord")).unwrap(), "file").unwrap();
    assert_fails(
        reader.max_record_size(9).nth(10).unwrap(),
        "10 bytes, is over the maximum record size of 9",
    );
}

#[test]
fn a_failing_source_is_not_taken_for_damage() {
    struct Replaced;
    impl io::Read for Replaced {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(Error::new(ErrorKind::Changed, "replaced").into())
        }
    }
    for name in ["plain.tfrecord", "gzip.tfrecord.gz", "zlib.tfrecord.zz"] {
        let file = fs::read(fixture(name)).unwrap();
        let (_, error) = read_all(io::Read::chain(&file[..2000], Replaced));
        assert_eq!(error.unwrap().kind(), ErrorKind::Changed, "{name}");
        let reader = RecordReader::new(io::Read::chain(&file[..2000], Replaced), "file").unwrap();
        assert_fails(reader.on_damage(OnDamage::Skip).last().unwrap(), "replaced");
    }
}
