//! Turns a batch of records into a model's input.

use anyhow::{Context as _, anyhow, bail, ensure};
use tensorweir::runtime::data::{Batch, RecordBatch};
use tensorweir::runtime::example::{Example, Values};
use tensorweir::runtime::model::Port;
use tensorweir::runtime::{Bytes, Context, DType, Tensor};

/// An input, and the feature that fills it.
pub(super) struct Column<'a> {
    pub(super) port: &'a Port,
    pub(super) feature: &'a str,
}

impl Column<'_> {
    /// One row for each record.
    pub(super) fn gather(&self, context: &Context, batch: &RecordBatch) -> anyhow::Result<Tensor> {
        let (input, feature) = (&self.port.name, self.feature);
        let dtype = self.port.dtype.with_context(|| format!("input `{input}` has an unsupported type"))?;
        let mut rows: Vec<Tensor> = Vec::new();
        for (payload, location) in batch.payloads.as_slice::<Bytes>()?.iter().zip(&batch.locations) {
            let row = self.row(payload, dtype).and_then(|row| match rows.first() {
                Some(first) if (first.dtype(), first.shape()) != (row.dtype(), row.shape()) => {
                    bail!("its type or length differs from that of others in the batch; try --batch-size 1")
                }
                _ => Ok(row),
            });
            rows.push(row.with_context(|| format!("{location}: feature `{feature}` for input `{input}`"))?);
        }
        convert(context, Tensor::join(rows)?, dtype)
            .with_context(|| format!("feature `{feature}` for input `{input}`"))
    }

    fn row(&self, payload: &Bytes, dtype: DType) -> anyhow::Result<Tensor> {
        let example = Example::parse(payload)?;
        let Some((_, feature)) = example.features().iter().find(|(name, _)| *name == self.feature) else {
            let names: Vec<_> = example.features().iter().map(|(name, _)| *name).take(20).collect();
            bail!("the record has only {names:?}; choose one with --feature {}=NAME", self.port.name);
        };
        let flat = match feature.values()? {
            Values::Bytes(values) if dtype == DType::String => {
                Tensor::vector(values.into_iter().map(|value| payload.slice_ref(value)))
            }
            Values::Bytes(values) => self.decode(&values.concat(), dtype)?,
            Values::None => Tensor::zeros(dtype, [0])?,
            _ if dtype == DType::String => bail!("it holds numbers, and the input takes strings"),
            Values::Float(values) => Tensor::vector(values),
            Values::Int64(values) => Tensor::vector(values),
        };
        Ok(flat.reshape(self.row_shape(flat.len())?.as_slice())?)
    }

    /// Raw bytes are `uint8` if there is one for each element, and else the input's type, little-endian.
    fn decode(&self, bytes: &[u8], dtype: DType) -> anyhow::Result<Tensor> {
        let elements = self.row_dims().and_then(|dims| product(dims.iter().copied()));
        let stored = if elements == Some(bytes.len()) && dtype != DType::I8 { DType::U8 } else { dtype };
        let size = stored.size().filter(|&size| bytes.len().is_multiple_of(size));
        let size = size.with_context(|| format!("its {} bytes are no whole {stored} values", bytes.len()))?;
        Ok(Tensor::from_le_bytes(stored, [bytes.len() / size], bytes)?)
    }

    fn row_dims(&self) -> Option<&[Option<usize>]> {
        self.port.shape.dims()?.get(1..)
    }

    /// The input's shape without the batch, with one open length worked out from `count`.
    fn row_shape(&self, count: usize) -> anyhow::Result<Vec<usize>> {
        let Some(dims) = self.row_dims() else { return Ok(if count == 1 { vec![] } else { vec![count] }) };
        let shape = &self.port.shape;
        ensure!(dims.iter().filter(|dim| dim.is_none()).count() < 2, "{shape} leaves several lengths open");
        let known = product(dims.iter().copied().filter(Option::is_some));
        let open = known.and_then(|known| count.checked_div(known)).unwrap_or(0);
        let filled: Vec<_> = dims.iter().map(|dim| dim.unwrap_or(open)).collect();
        let fits = product(filled.iter().copied().map(Some)) == Some(count);
        fits.then_some(filled).ok_or_else(|| anyhow!("its {count} values do not make a row of {shape}"))
    }
}

fn product(mut dims: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    dims.try_fold(1_usize, |product, dim| product.checked_mul(dim?))
}

/// Floats may round. Anything else must keep its value.
fn convert(context: &Context, values: Tensor, dtype: DType) -> anyhow::Result<Tensor> {
    if values.dtype() == dtype {
        return Ok(values);
    }
    let converted = context.cast(&values, dtype)?;
    let is_exact = dtype.is_float() || *context.cast(&converted, values.dtype())?.tensor()? == values;
    ensure!(is_exact, "it has a value that {dtype} cannot hold");
    Ok(converted.tensor()?.clone())
}
