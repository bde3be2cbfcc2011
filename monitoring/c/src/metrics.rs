//! `New`, `Delete` and `GetCell` for each kind of metric and number of labels.

use std::ffi::c_int;

use tensorweir_monitoring::{
    BoolGaugeCell, Buckets, CounterCell, IntGaugeCell, Metric, Registry, Result, SamplerCell, kind,
};

use crate::cells::BytesCell;
use crate::owner::Owner;
use crate::status::{Status, contain, create};
use crate::text::Text;

/// Their constructor has no status, so bad buckets keep their error for the sampler that is given them.
struct PendingBuckets(Result<Buckets>);

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringNewExponentialBuckets(
    scale: f64,
    growth: f64,
    count: c_int,
) -> Option<Box<PendingBuckets>> {
    let count = usize::try_from(count).unwrap_or(0);
    create(None, || Ok(PendingBuckets(Buckets::exponential(scale, growth, count))))
}

#[unsafe(no_mangle)]
extern "C" fn TFE_MonitoringDeleteBuckets(_: Option<Box<PendingBuckets>>) {}

fn checked(buckets: Option<&PendingBuckets>) -> Result<Buckets, Status> {
    Ok(buckets.ok_or_else(|| Status::invalid("a sampler needs buckets, but they are null"))?.0.clone()?)
}

/// Each row exports `TFE_MonitoringNew<Name><N>`, `TFE_MonitoringDelete<Name><N>` and
/// `TFE_MonitoringGetCell<Name><N>`.
macro_rules! export {
    ($($name:ident $n:literal ($($label:ident)*): $kind:ty, $cell:ty $(, $buckets:ident)?;)*) => {$(
        const _: () = {
            type Handle = Owner<$kind, $cell, $n>;

            #[unsafe(export_name = concat!("TFE_MonitoringNew", stringify!($name), $n))]
            extern "C" fn new(
                name: Text<'_>,
                $($buckets: Option<&PendingBuckets>,)?
                status: Option<&mut Status>,
                help: Text<'_>,
                $($label: Text<'_>,)*
            ) -> Option<Box<Handle>> {
                create(status, || {
                    let metric = Metric::<$kind, $n>::new(
                        &Registry::global(),
                        &name.lossy(),
                        &help.escaped(),
                        [$(&$label.lossy()),*],
                        $(checked($buckets)?)?
                    )?;
                    Ok(Owner::new(metric))
                })
            }

            #[unsafe(export_name = concat!("TFE_MonitoringDelete", stringify!($name), $n))]
            extern "C" fn delete(metric: Option<Box<Handle>>) {
                contain(|| drop(metric));
            }

            #[unsafe(export_name = concat!("TFE_MonitoringGetCell", stringify!($name), $n))]
            extern "C" fn cell(metric: Option<&Handle>, $($label: Text<'_>),*) -> *const $cell {
                contain(|| metric.map(|metric| metric.cell([$(&$label.escaped()),*])).unwrap_or_default())
            }
        };
    )*};
}

export! {
    Counter 0 (): kind::Count, CounterCell;
    Counter 1 (a): kind::Count, CounterCell;
    Counter 2 (a b): kind::Count, CounterCell;
    IntGauge 0 (): kind::Int, IntGaugeCell;
    IntGauge 1 (a): kind::Int, IntGaugeCell;
    IntGauge 2 (a b): kind::Int, IntGaugeCell;
    BoolGauge 0 (): kind::Bool, BoolGaugeCell;
    BoolGauge 1 (a): kind::Bool, BoolGaugeCell;
    BoolGauge 2 (a b): kind::Bool, BoolGaugeCell;
    StringGauge 0 (): kind::Text, BytesCell;
    StringGauge 1 (a): kind::Text, BytesCell;
    StringGauge 2 (a b): kind::Text, BytesCell;
    StringGauge 3 (a b c): kind::Text, BytesCell;
    StringGauge 4 (a b c d): kind::Text, BytesCell;
    Sampler 0 (): kind::Samples, SamplerCell, buckets;
    Sampler 1 (a): kind::Samples, SamplerCell, buckets;
    Sampler 2 (a b): kind::Samples, SamplerCell, buckets;
}
