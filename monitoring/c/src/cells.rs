//! Writing and reading cells. A null cell ignores writes and reads as zero, false or empty.

use parking_lot::Mutex;
use tensorweir_monitoring::{BoolGaugeCell, CounterCell, IntGaugeCell, SamplerCell, StringGaugeCell};

use crate::buffer::{Output, fill};
use crate::status::contain;
use crate::text::Text;

/// A string gauge's cell. C reads back the very bytes that it set, while a scrape can carry only UTF-8.
pub(crate) struct BytesCell {
    bytes: Mutex<Vec<u8>>,
    exported: StringGaugeCell,
}

impl From<StringGaugeCell> for BytesCell {
    fn from(exported: StringGaugeCell) -> Self {
        Self { bytes: Mutex::default(), exported }
    }
}

#[inline]
fn with<C, T: Default>(cell: Option<&C>, body: impl FnOnce(&C) -> T) -> T {
    contain(|| cell.map(body).unwrap_or_default())
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringCounterCellIncrementBy(cell: Option<&CounterCell>, value: i64) {
    // The signature has no status, so a negative amount can only be ignored.
    if let Ok(amount) = u64::try_from(value) {
        with(cell, |cell| cell.increment_by(amount));
    }
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringCounterCellValue(cell: Option<&CounterCell>) -> i64 {
    with(cell, |cell| i64::try_from(cell.value()).unwrap_or(i64::MAX))
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringIntGaugeCellSet(cell: Option<&IntGaugeCell>, value: i64) {
    with(cell, |cell| cell.set(value));
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringIntGaugeCellValue(cell: Option<&IntGaugeCell>) -> i64 {
    with(cell, IntGaugeCell::value)
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringBoolGaugeCellSet(cell: Option<&BoolGaugeCell>, value: bool) {
    with(cell, |cell| cell.set(value));
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringBoolGaugeCellValue(cell: Option<&BoolGaugeCell>) -> bool {
    with(cell, BoolGaugeCell::value)
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringStringGaugeCellSet(cell: Option<&BytesCell>, value: Text<'_>) {
    with(cell, |cell| {
        // Held over both writes, so that racing callers leave the two forms in agreement.
        let mut bytes = cell.bytes.lock();
        *bytes = value.bytes().to_vec();
        cell.exported.set(value.escaped());
    });
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringStringGaugeCellValue(cell: Option<&BytesCell>, output: Output<'_>) {
    fill(output, || cell.map(|cell| cell.bytes.lock().clone()).unwrap_or_default());
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringSamplerCellAdd(cell: Option<&SamplerCell>, value: f64) {
    with(cell, |cell| cell.add(value));
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringSamplerCellValue(cell: Option<&SamplerCell>, output: Output<'_>) {
    fill(output, || cell.map(|cell| cell.value().to_proto()).unwrap_or_default());
}
