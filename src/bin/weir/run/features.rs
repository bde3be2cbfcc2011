//! Turns a batch of records into a model's input.

use anyhow::{Context as _, anyhow, bail, ensure};
use tensorweir::runtime::data::Batch;
use tensorweir::runtime::example::{Example, Values};
use tensorweir::runtime::model::Port;
use tensorweir::runtime::{Bytes, Context, DType, Tensor};

/// An input, and the feature that fills it.
pub(super) struct Column<'a> {
    pub(super) port: &'a Port,
    pub(super) feature: &'a str,
    role: Role,
    /// The type that the feature is read as.
    dtype: DType,
}

/// A sparse or ragged input is several ports, which one feature fills together.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Dense { pads: bool },
    Values,
    Indices,
    DenseShape,
    RowSplits,
}

const PARTS: [(&str, Role); 4] = [
    (".values", Role::Values),
    (".indices", Role::Indices),
    (".dense_shape", Role::DenseShape),
    (".row_splits", Role::RowSplits),
];

/// The name by which a user knows the input that `port` is, or is a part of.
pub(super) fn input_name<'a>(port: &'a Port, ports: &[Port]) -> &'a str {
    part_of(port, ports).map_or(&port.name, |(input, ..)| input)
}

/// The sparse or ragged input that `port` is a part of, which part it is, and the port of the values.
fn part_of<'a, 'b>(port: &'a Port, ports: &'b [Port]) -> Option<(&'a str, Role, &'b Port)> {
    let (input, role) =
        PARTS.iter().find_map(|&(ending, role)| Some((port.name.strip_suffix(ending)?, role)))?;
    let find = |ending| ports.iter().find(|other| other.name.strip_prefix(input) == Some(ending));
    find(".indices").or(find(".row_splits"))?;
    Some((input, role, find(".values")?))
}

impl<'a> Column<'a> {
    /// `ports` are all of the signature's inputs.
    pub(super) fn new(port: &'a Port, ports: &[Port], feature: &'a str, pads: bool) -> anyhow::Result<Self> {
        let (role, values) =
            part_of(port, ports).map_or((Role::Dense { pads }, port), |(_, role, values)| (role, values));
        let dtype = values.dtype.with_context(|| format!("input `{}` has an unsupported type", port.name))?;
        Ok(Self { port, feature, role, dtype })
    }

    pub(super) fn is_dense(&self) -> bool {
        matches!(self.role, Role::Dense { .. })
    }

    /// One record's part of the input.
    pub(super) fn row(
        &self,
        context: &Context,
        payload: &Bytes,
        example: &Example<'_>,
    ) -> anyhow::Result<Tensor> {
        let row = || {
            let flat = convert(context, self.values(payload, example)?, self.dtype)?;
            let Role::Dense { pads } = self.role else { return Ok(flat) };
            let flat = match self.row_dims().and_then(|dims| product(dims.iter().copied())) {
                Some(wanted) if pads && flat.len() < wanted => {
                    let zeros = Tensor::zeros(self.dtype, [wanted - flat.len()])?;
                    context.concat(&[&flat.into(), &zeros.into()], 0)?.tensor()?.clone()
                }
                _ => flat,
            };
            anyhow::Ok(flat.reshape(self.row_shape(flat.len())?.as_slice())?)
        };
        row().with_context(|| format!("feature `{}` for input `{}`", self.feature, self.port.name))
    }

    /// The input for a batch. The rows of a dense one have one shape.
    pub(super) fn join(&self, context: &Context, rows: Vec<Tensor>) -> anyhow::Result<Tensor> {
        let lengths = rows.iter().map(|row| row.len() as i64);
        let joined = match self.role {
            Role::Dense { .. } => return Ok(Tensor::join(rows)?),
            Role::Values => {
                let rows: Vec<_> = rows.into_iter().map(Into::into).collect();
                return Ok(context.concat(&Vec::from_iter(&rows), 0)?.tensor()?.clone());
            }
            Role::Indices => {
                let places =
                    (0..).zip(lengths).flat_map(|(row, length)| (0..length).flat_map(move |at| [row, at]));
                let flat = Tensor::vector::<i64>(places);
                flat.reshape([flat.len() / 2, 2])?
            }
            Role::DenseShape => Tensor::vector([rows.len() as i64, lengths.max().unwrap_or(0)]),
            Role::RowSplits => Tensor::vector([0].into_iter().chain(lengths).scan(0, |end, length| {
                *end += length;
                Some(*end)
            })),
        };
        convert(context, joined, self.port.dtype.unwrap_or(DType::I64))
    }

    /// The feature as a vector.
    fn values(&self, payload: &Bytes, example: &Example<'_>) -> anyhow::Result<Tensor> {
        let found = example.features().iter().find(|(name, _)| *name == self.feature);
        Ok(match found.map(|(_, feature)| feature.values()).transpose()? {
            None if self.is_dense() => {
                let names: Vec<_> = example.features().iter().map(|(name, _)| *name).take(20).collect();
                bail!("the record has only {names:?}; choose one with --feature {}=NAME", self.port.name);
            }
            // A sparse feature is left out where it has no values.
            None | Some(Values::None) => Tensor::zeros(self.dtype, [0])?,
            Some(Values::Bytes(values)) if self.dtype == DType::String => {
                Tensor::vector(values.into_iter().map(|value| payload.slice_ref(value)))
            }
            Some(Values::Bytes(values)) => self.decode(&values.concat(), self.dtype)?,
            _ if self.dtype == DType::String => bail!("it holds numbers, and the input takes strings"),
            Some(Values::Float(values)) => Tensor::vector(values),
            Some(Values::Int64(values)) => Tensor::vector(values),
        })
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
        self.port.shape.dims().filter(|_| self.is_dense())?.get(1..)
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
        let is_short = product(dims.iter().copied()).is_some_and(|wanted| count < wanted);
        let hint = if is_short { "; --pad fills it with zeros" } else { "" };
        fits.then_some(filled).ok_or_else(|| anyhow!("its {count} values do not make a row of {shape}{hint}"))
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
