//! Why reads miss, and what another size of cache would do.

mod causes;
mod forecast;

pub(crate) use causes::{Cause, Causes};
pub(crate) use forecast::Forecast;
