//! Why reads miss, and what another size of cache would do.

mod causes;
mod forecast;
mod working_set;

pub(crate) use causes::{Cause, Causes};
pub(crate) use forecast::Forecast;
pub(crate) use working_set::{Footprint, WorkingSet};
