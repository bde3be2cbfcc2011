//! A shorthand for the error that this crate raises most.

/// An [`ErrorKind::Invalid`](crate::ErrorKind) error with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::Invalid, format!($($message)*))
    };
}
pub(crate) use invalid;
