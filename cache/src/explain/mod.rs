//! Why reads miss, and what another size of cache would do.

mod causes;
mod forecast;
mod model;

pub(crate) use causes::Causes;
pub(crate) use forecast::Forecast;
pub(crate) use model::Read;
pub(crate) use tensorweir_monitoring::jobs::Miss as Cause;
