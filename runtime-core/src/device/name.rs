//! Names of devices, whole or in part.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use crate::error::invalid;
use crate::{Error, Result};

/// A device's name, such as `/job:localhost/replica:0/task:0/device:CPU:1`, or some parts of one.
///
/// The short forms `CPU:1` and `/cpu:1` are understood, and `*` leaves a part open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceName {
    job: Option<Cow<'static, str>>,
    replica: Option<u32>,
    task: Option<u32>,
    kind: Option<Cow<'static, str>>,
    index: Option<u32>,
}

impl DeviceName {
    pub(crate) fn local_cpu(index: u32) -> Self {
        let (job, kind) = (Some("localhost".into()), Some("CPU".into()));
        Self { job, replica: Some(0), task: Some(0), kind, index: Some(index) }
    }

    /// The job, such as `worker`.
    pub fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }

    /// The number among the job's tasks.
    pub fn task(&self) -> Option<u32> {
        self.task
    }

    /// The type of device, such as `CPU`.
    pub fn kind(&self) -> Option<&str> {
        self.kind.as_deref()
    }

    /// The number among the task's devices of that type.
    pub fn index(&self) -> Option<u32> {
        self.index
    }

    /// Whether no part is left open.
    pub fn is_full(&self) -> bool {
        self.job.is_some() && self.kind.is_some() && self.replica.and(self.task).and(self.index).is_some()
    }

    /// Whether `other` has every part that this name has.
    pub fn matches(&self, other: &Self) -> bool {
        fn fits<T: PartialEq>(part: &Option<T>, other: &Option<T>) -> bool {
            part.is_none() || part == other
        }
        fits(&self.job, &other.job)
            && fits(&self.replica, &other.replica)
            && fits(&self.task, &other.task)
            && fits(&self.kind, &other.kind)
            && fits(&self.index, &other.index)
    }

    /// Fills the open parts from `outer`. An index is inherited only along with its type.
    pub(super) fn within(self, outer: &Self) -> Self {
        let same_kind = self.kind.is_none() || self.kind == outer.kind;
        Self {
            job: self.job.or_else(|| outer.job.clone()),
            replica: self.replica.or(outer.replica),
            task: self.task.or(outer.task),
            kind: self.kind.or_else(|| outer.kind.clone()),
            index: self.index.or(outer.index.filter(|_| same_kind)),
        }
    }

    /// Any device of the same task.
    pub(super) fn softened(&self) -> Self {
        Self { kind: None, index: None, ..self.clone() }
    }

    /// `None` if `part` is malformed, or sets what is set already.
    fn read_part(&mut self, part: &str) -> Option<()> {
        fn set<T>(field: &mut Option<T>, text: &str, read: impl Fn(&str) -> Option<T>) -> Option<()> {
            (text == "*" || field.replace(read(text)?).is_none()).then_some(())
        }
        let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
        let word = |text: &str| {
            let valid = text.starts_with(|first: char| first.is_ascii_alphabetic())
                && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
            valid.then(|| Cow::Owned(text.to_owned()))
        };
        match part.split_once(':') {
            Some(("job", job)) => set(&mut self.job, job, word),
            Some(("replica", replica)) => set(&mut self.replica, replica, number),
            Some(("task", task)) => set(&mut self.task, task, number),
            _ => {
                let device = part.strip_prefix("device:").unwrap_or(part);
                let (kind, index) = device.split_once(':').unwrap_or((device, "*"));
                let kind =
                    ["CPU", "GPU"].into_iter().find(|known| known.eq_ignore_ascii_case(kind)).unwrap_or(kind);
                set(&mut self.kind, kind, word)?;
                set(&mut self.index, index, number)
            }
        }
    }
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut name = Self::default();
        for part in text.split('/').filter(|part| !part.is_empty()) {
            name.read_part(part).ok_or_else(|| {
                invalid!("cannot read {part:?} in the device name {text:?}; the form is /job:J/replica:0/task:0/device:CPU:0")
            })?;
        }
        Ok(name)
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job.iter().try_for_each(|job| write!(f, "/job:{job}"))?;
        self.replica.iter().try_for_each(|replica| write!(f, "/replica:{replica}"))?;
        self.task.iter().try_for_each(|task| write!(f, "/task:{task}"))?;
        match (self.kind(), self.index) {
            (None, None) => Ok(()),
            (Some(kind), None) => write!(f, "/device:{kind}:*"),
            (kind, Some(index)) => write!(f, "/device:{}:{index}", kind.unwrap_or("*")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_in_every_form() {
        for (text, expected) in [
            ("", ""),
            ("CPU:1", "/device:CPU:1"),
            ("/gpu:0", "/device:GPU:0"),
            ("/task:2/job:worker/device:CPU", "/job:worker/task:2/device:CPU:*"),
            ("/job:*/replica:0/device:*:3", "/replica:0/device:*:3"),
        ] {
            let name: DeviceName = text.parse().unwrap();
            assert_eq!((name.to_string().as_str(), expected.parse()), (expected, Ok(name)));
        }
        for text in ["/job:", "/task:-1", "/task:0/task:1", "CPU:0:0", "/device:9:0", "CPU:99999999999"] {
            assert!(text.parse::<DeviceName>().unwrap_err().to_string().contains(text));
        }
    }
}
