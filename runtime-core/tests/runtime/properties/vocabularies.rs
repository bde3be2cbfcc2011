//! Any vocabulary file gives the table that a plain reader makes of it. An input is four bytes, which choose
//! the key's index, the value's index, `vocab_size` and `offset`, and then the file.

use std::collections::BTreeMap;

use tensorweir_runtime_core::model::Model;
use tensorweir_runtime_core::session::Config;
use tensorweir_runtime_core::{Bytes, Result};

use super::bundles::{CONTEXT, STORE};

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    vec![
        b"\x00\x01\x00\x02one\ntwo\r\n\xff three\n".to_vec(),
        b"\x02\x03\x03\x00a,1\nb, -2,x\na,+1\n\n".to_vec(),
    ]
}

pub(crate) fn check(input: &[u8]) {
    entries(input);
}

/// How many entries the table gets.
pub(crate) fn entries(input: &[u8]) -> usize {
    let Some((&[key, value, size, offset], text)) = input.split_first_chunk() else { return 0 };
    let settings = [i64::from(key % 6) - 2, i64::from(value % 6) - 2, i64::from(size % 8) - 1, offset.into()];
    let ours = load(settings, text).ok();
    assert_eq!(ours, plain(settings, text));
    ours.map_or(0, |table| table.len())
}

fn load([key, value, size, offset]: [i64; 4], text: &[u8]) -> Result<BTreeMap<Vec<u8>, i64>> {
    let model = format!(
        "meta_graphs {{ graph_def {{
          node {{ name: 'path' op: 'Placeholder' }}
          node {{ name: 'table' op: 'HashTableV2'
            attr {{ key: 'key_dtype' value {{ type: DT_STRING }} }}
            attr {{ key: 'value_dtype' value {{ type: DT_INT64 }} }} }}
          node {{ name: 'init' op: 'InitializeTableFromTextFileV2' input: ['table', 'path']
            attr {{ key: 'key_index' value {{ i: {key} }} }} attr {{ key: 'value_index' value {{ i: {value} }} }}
            attr {{ key: 'vocab_size' value {{ i: {size} }} }} attr {{ key: 'offset' value {{ i: {offset} }} }}
            attr {{ key: 'delimiter' value {{ s: ',' }} }} }}
          node {{ name: 'all' op: 'LookupTableExportV2' input: 'table'
            attr {{ key: 'Tkeys' value {{ type: DT_STRING }} }} attr {{ key: 'Tvalues' value {{ type: DT_INT64 }} }} }} }}
          collection_def {{ key: 'legacy_init_op' value {{ node_list {{ value: 'init' }} }} }}
          signature_def {{ key: 'all' value {{ outputs {{ key: 'keys' value {{ name: 'all:0' }} }} }} }}
          asset_file_def {{ tensor_info {{ name: 'path:0' }} filename: 'words' }} }}"
    );
    STORE.insert("m/saved_model.pbtxt", model.into_bytes());
    STORE.insert("m/assets/words", text.to_vec());
    let session = Model::load(&CONTEXT, "mem://store/m").unwrap().session(Config::default())?;
    let all = session.run(&[], &["all:0", "all:1"], &[]).unwrap();
    let keys = all[0].as_slice::<Bytes>()?.iter().map(|key| key.to_vec());
    Ok(keys.zip(all[1].as_slice::<i64>()?.iter().copied()).collect())
}

fn plain([key, value, size, offset]: [i64; 4], text: &[u8]) -> Option<BTreeMap<Vec<u8>, i64>> {
    let lines = text.split(|&byte| byte == b'\n');
    let mut lines: Vec<_> = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
    lines.pop_if(|last| last.is_empty());
    let lines = if size < 0 { &lines[..] } else { lines.get(..size as usize)? };
    let mut table = BTreeMap::new();
    for (number, &line) in (offset..).zip(lines) {
        let field = |index: i64| match index {
            -2 => Some(line),
            _ => line.split(|&byte| byte == b',').nth(index.try_into().ok()?),
        };
        let value = match value {
            -1 => number,
            _ => str::from_utf8(field(value)?.trim_ascii()).ok()?.parse().ok()?,
        };
        if line.is_empty() || *table.entry(field(key)?.to_vec()).or_insert(value) != value {
            return None;
        }
    }
    (!table.is_empty()).then_some(table)
}
