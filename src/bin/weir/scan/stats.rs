//! Running statistics of one feature.

use serde::Serialize;
use tensorweir::runtime::{Bytes, Context, DType, Element, Handle, Ragged, Result, Tensor};

#[derive(Debug, Default)]
pub(super) struct Stats {
    /// Unset while no record has given the feature a type.
    pub(super) dtype: Option<DType>,
    pub(super) records: u64,
    values: u64,
    steps: Option<u64>,
    lengths: Span<i64>,
    integers: Span<i64>,
    floats: Span<f32>,
    sizes: Span<i64>,
    /// Of the finite numbers.
    sum: f64,
    non_finite: u64,
    bytes: u64,
}

/// The least and the greatest so far.
#[derive(Clone, Copy, Debug, Default)]
struct Span<T>(Option<(T, T)>);

impl<T: Copy + PartialOrd + Element> Span<T> {
    fn add(&mut self, value: T) {
        let (least, greatest) = self.0.get_or_insert((value, value));
        if value < *least {
            *least = value;
        } else if value > *greatest {
            *greatest = value;
        }
    }

    fn add_all(&mut self, context: &Context, values: &Handle) -> Result<()> {
        if !values.tensor()?.is_empty() {
            self.add(context.min(values, ..)?.to_scalar()?);
            self.add(context.max(values, ..)?.to_scalar()?);
        }
        Ok(())
    }

    fn ends<U>(self, wrap: impl Fn(T) -> U) -> (Option<U>, Option<U>) {
        self.0.map(|(least, greatest)| (wrap(least), wrap(greatest))).unzip()
    }
}

impl Stats {
    /// Adds one batch.
    pub(super) fn add(&mut self, context: &Context, feature: &Ragged) -> Result<()> {
        let values = &feature.values;
        self.values += values.tensor()?.len() as u64;
        let splits = feature.step_splits.as_ref().unwrap_or(&feature.row_splits).as_slice::<i64>()?;
        splits
            .windows(2)
            .map(|row| row[1] - row[0])
            .filter(|&length| length > 0)
            .for_each(|n| self.lengths.add(n));
        if feature.step_splits.is_some() {
            *self.steps.get_or_insert(0) += splits.len() as u64 - 1;
        }
        // In double precision, where neither int64 nor float32 values can overflow.
        let sum = |values: &Handle| context.sum(&context.cast(values, DType::F64)?, ..)?.to_scalar::<f64>();
        match values.dtype() {
            DType::I64 => {
                self.sum += sum(values)?;
                self.integers.add_all(context, values)
            }
            DType::F32 => {
                let (mut finite, mut total) = (values.clone(), sum(values)?);
                if !total.is_finite() {
                    let all = values.as_slice::<f32>()?;
                    finite = Tensor::vector(all.iter().copied().filter(|value| value.is_finite())).into();
                    self.non_finite += (all.len() - finite.tensor()?.len()) as u64;
                    total = sum(&finite)?;
                }
                self.sum += total;
                self.floats.add_all(context, &finite)
            }
            _ => {
                for string in values.as_slice::<Bytes>()? {
                    self.bytes += string.len() as u64;
                    self.sizes.add(string.len() as i64);
                }
                Ok(())
            }
        }
    }

    pub(super) fn summary(&self) -> Summary {
        let is_float = self.dtype == Some(DType::F32);
        let (min, max) =
            if is_float { self.floats.ends(Number::Float) } else { self.integers.ends(Number::Int) };
        let ((min_length, max_length), (min_bytes, max_bytes)) =
            (self.lengths.ends(|n| n), self.sizes.ends(|n| n));
        Summary {
            kind: type_name(self.dtype),
            records: self.records,
            steps: self.steps,
            values: self.values,
            min_length,
            max_length,
            min,
            max,
            mean: min.map(|_| self.sum / (self.values - self.non_finite) as f64),
            non_finite: is_float.then_some(self.non_finite),
            bytes: (self.dtype == Some(DType::String)).then_some(self.bytes),
            min_bytes,
            max_bytes,
        }
    }
}

/// What is printed of a feature. Fields that do not apply are left out.
#[derive(Debug, Serialize)]
pub(super) struct Summary {
    #[serde(rename = "type")]
    pub(super) kind: &'static str,
    pub(super) records: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) steps: Option<u64>,
    pub(super) values: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) min_length: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_length: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) mean: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) non_finite: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) min_bytes: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_bytes: Option<i64>,
}

/// Keeps every digit of an int64, which a double would not.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Number {
    Int(i64),
    Float(f32),
}

/// The name that `Example` has for a type of list.
pub(super) fn type_name(dtype: Option<DType>) -> &'static str {
    match dtype {
        None => "none",
        Some(DType::I64) => "int64",
        Some(DType::F32) => "float",
        Some(_) => "bytes",
    }
}
