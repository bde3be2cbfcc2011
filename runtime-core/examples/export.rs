//! Traces a small convolutional network, and exports it with an input and the result that it gives.
//!
//! ```sh
//! cargo run -p tensorweir-runtime-core --example export -- exported
//! scripts/check_export.py exported
//! ```

use std::error::Error;
use std::fs;
use std::path::Path;

use tensorweir_runtime_core::op::Spec;
use tensorweir_runtime_core::{Context, DType, Generator, Handle, Padding, PartialShape, Window, npy};

fn main() -> Result<(), Box<dyn Error>> {
    let [folder] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: export FOLDER".into());
    };
    let (cx, random) = (Context::new()?, Generator::new(1));
    let weights = |dims: &[usize]| cx.variable(cx.mul(random.normal(&cx, DType::F32, dims)?, 0.3)?);
    let (filter, bias, dense) = (weights(&[3, 3, 1, 4])?, weights(&[4])?, weights(&[4, 10])?);

    // It gives the classes' probabilities, and how each pixel bears on the highest of them.
    let model = |cx: &Context, inputs: &[Handle]| {
        let tape = cx.tape();
        tape.watch(&inputs[0]);
        let features = cx.conv2d(&inputs[0], &filter, Window::new(Padding::Same))?;
        let pooled = cx.mean(cx.relu(cx.bias_add(features, &bias)?)?, [1, 2])?;
        let probabilities = cx.softmax(cx.matmul(pooled, &dense)?)?;
        let saliency = tape.gradient_or_zeros(&cx.max(&probabilities, -1)?, inputs)?.remove(0);
        Ok([probabilities, saliency])
    };
    let images = Spec::new(DType::F32, PartialShape::new([None, Some(8), Some(8), Some(1)]));
    let traced = cx.trace("classify", &[images], model)?.freeze(&cx)?;

    let folder = Path::new(folder);
    fs::create_dir_all(folder)?;
    fs::write(folder.join("graph.pb"), traced.graph().encode(cx.ops())?)?;
    let inputs = [random.normal(&cx, DType::F32, [5, 8, 8, 1])?];
    let results = model(&cx, &inputs)?;
    for ((name, _), value) in
        traced.parameters().iter().zip(&inputs).chain(traced.results().iter().zip(&results))
    {
        npy::write(fs::File::create(folder.join(format!("{name}.npy")))?, value.tensor()?)?;
    }
    Ok(())
}
