//! What must hold for any image file.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::{Bytes, Context, Handle, Result, Tensor};

static CONTEXT: LazyLock<Context> = LazyLock::new(|| Context::builder().build().unwrap());

/// Small files of every format.
pub(crate) fn seeds(fixtures: &Path) -> Vec<Vec<u8>> {
    let mut paths =
        Vec::from_iter(fs::read_dir(fixtures.join("images")).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// A file that decodes with all its frames decodes without them too, to the first of them.
pub(crate) fn check(file: &[u8]) {
    let decode = |expand_animations: bool| -> Result<Tensor> {
        let file = Handle::from(Tensor::scalar(Bytes::copy_from_slice(file)));
        let attrs = Attrs::new().with("expand_animations", expand_animations);
        Ok(CONTEXT.execute_one("DecodeImage", &[&file], attrs)?.tensor()?.clone())
    };
    let (first, Ok(all)) = (decode(false), decode(true)) else { return };
    let first = first.unwrap();
    assert!(first.shape().rank() == 3 && !first.is_empty());
    assert!(all.shape().dims().ends_with(first.shape().dims()));
    assert!(all.as_slice::<u8>().unwrap().starts_with(first.as_slice().unwrap()));
}
