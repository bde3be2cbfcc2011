//! Shorthands for the errors that this crate raises most.

/// An [`ErrorKind::Invalid`](crate::ErrorKind) error with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::Invalid, format!($($message)*))
    };
}
pub(crate) use invalid;

/// As [`invalid`], for [`ErrorKind::Corrupt`](crate::ErrorKind).
macro_rules! corrupt {
    ($($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::Corrupt, format!($($message)*))
    };
}
pub(crate) use corrupt;
