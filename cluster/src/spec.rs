//! Which tasks a cluster has, and where they listen.

use std::collections::{BTreeMap, HashMap};
use std::env::{self, VarError};
use std::fmt;

use serde_json::Value;
use tensorweir_runtime_core::device::DeviceName;
use tensorweir_runtime_core::{Error, ErrorKind, Result};

use crate::rpc::host_and_port;

/// The jobs of a cluster, and the address of each of their tasks.
///
/// ```
/// use tensorweir_cluster::ServerDef;
///
/// let config = r#"{"cluster": {"chief": ["a:2222"], "worker": ["b:2222", "c:2222"]},
///                  "task": {"type": "chief", "index": 0}}"#;
/// let by_hand = ServerDef::new().job("chief", ["a:2222"]).job("worker", ["b:2222", "c:2222"]);
/// assert_eq!(ServerDef::from_tf_config(config)?, by_hand.client("chief", 0));
/// # Ok::<(), tensorweir_runtime_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerDef {
    pub(crate) jobs: BTreeMap<String, BTreeMap<u32, String>>,
    client: Option<Task>,
}

/// One process of a cluster. It displays as `/job:worker/replica:0/task:1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Task {
    pub(crate) job: String,
    pub(crate) index: u32,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/job:{}/replica:0/task:{}", self.job, self.index)
    }
}

impl ServerDef {
    /// A cluster without tasks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a job's tasks, numbered from 0. An address is `host:port`.
    #[must_use]
    pub fn job(mut self, name: &str, addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let addresses = addresses.into_iter().map(|address| address.as_ref().to_owned());
        self.jobs.insert(name.to_owned(), (0..).zip(addresses).collect());
        self
    }

    /// Adds one task, or moves it to another address. A job's numbers may have gaps.
    #[must_use]
    pub fn task(mut self, job: &str, index: u32, address: impl Into<String>) -> Self {
        self.jobs.entry(job.to_owned()).or_default().insert(index, address.into());
        self
    }

    /// Leaves one task out. The others keep their numbers.
    #[must_use]
    pub fn without_task(mut self, job: &str, index: u32) -> Self {
        if let Some(tasks) = self.jobs.get_mut(job) {
            tasks.remove(&index);
        }
        self
    }

    /// Names the task that this process is. It is not dialled.
    #[must_use]
    pub fn client(mut self, job: &str, index: u32) -> Self {
        self.client = Some(Task { job: job.to_owned(), index });
        self
    }

    /// Reads the JSON of TensorFlow's `TF_CONFIG`. A job is a list of addresses, or a map from task numbers
    /// to addresses. `task`, if present, is the [`client`](Self::client).
    pub fn from_tf_config(json: &str) -> Result<Self> {
        Self::parse(json.trim_start_matches('\u{feff}')).map_err(|error| error.context("TF_CONFIG"))
    }

    /// Reads the environment variable `TF_CONFIG`. Without it, the error is [`ErrorKind::NotFound`].
    pub fn from_env() -> Result<Self> {
        match env::var("TF_CONFIG") {
            Ok(json) => Self::from_tf_config(&json),
            Err(VarError::NotPresent) => Err(Error::new(ErrorKind::NotFound, "TF_CONFIG is not set")),
            Err(VarError::NotUnicode(_)) => Err(invalid("TF_CONFIG is not UTF-8")),
        }
    }

    fn parse(json: &str) -> Result<Self> {
        let config: Value =
            serde_json::from_str(json).map_err(|error| invalid(format!("not JSON: {error}")))?;
        let jobs = config["cluster"].as_object().ok_or_else(|| {
            invalid(r#""cluster" must map jobs to addresses, as in {"cluster": {"worker": ["host:2222"]}}"#)
        })?;
        let mut def = Self::new();
        for (job, tasks) in jobs {
            let tasks = read_tasks(tasks).map_err(|error| error.context(format_args!("the job {job:?}")))?;
            def.jobs.insert(job.clone(), tasks);
        }
        def.client = read_client(&config["task"])?;
        def.workers()?;
        Ok(def)
    }

    /// The tasks to dial and their addresses, if the whole definition is sound.
    pub(crate) fn workers(&self) -> Result<BTreeMap<Task, &str>> {
        let mut workers = BTreeMap::new();
        let mut owners = HashMap::new();
        for (job, tasks) in &self.jobs {
            if job == "*" || job.contains('/') || format!("/job:{job}").parse::<DeviceName>().is_err() {
                return Err(invalid(format!(
                    "the job {job:?} must be a letter, then letters, digits, _ or -"
                )));
            }
            for (&index, address) in tasks {
                let task = Task { job: job.clone(), index };
                if i32::try_from(index).is_err() {
                    return Err(invalid(format!("{task}: the task's number is too large")));
                }
                if self.client.as_ref() == Some(&task) {
                    continue;
                }
                let address = host_and_port(address).map_err(|error| error.context(&task))?;
                if let Some(other) = owners.insert(address, task.clone()) {
                    return Err(invalid(format!("{other} and {task} both have the address {address}")));
                }
                workers.insert(task, address);
            }
        }
        // A client of a job that is not listed, such as an evaluator, stands outside the cluster.
        if let Some(client) = &self.client
            && self.jobs.get(&client.job).is_some_and(|tasks| !tasks.contains_key(&client.index))
        {
            return Err(invalid(format!("this process is said to be {client}, which the cluster lacks")));
        }
        Ok(workers)
    }
}

fn read_tasks(tasks: &Value) -> Result<BTreeMap<u32, String>> {
    let read = |index, address: &Value| match address.as_str() {
        Some(address) => Ok((index, address.to_owned())),
        None => Err(invalid(format!("the address of task {index} must be a string"))),
    };
    let number = |key: &str| match key.parse::<u32>() {
        // "01" beside "1" would replace it unnoticed.
        Ok(index) if index.to_string() == key => Ok(index),
        _ => Err(invalid(format!("{key:?} is not a task's number"))),
    };
    match tasks {
        Value::Array(list) => (0..).zip(list).map(|(index, address)| read(index, address)).collect(),
        Value::Object(map) => map.iter().map(|(key, address)| read(number(key)?, address)).collect(),
        _ => Err(invalid("expected a list of addresses, or a map from task numbers to addresses")),
    }
}

fn read_client(task: &Value) -> Result<Option<Task>> {
    if task.is_null() || task.as_object().is_some_and(serde_json::Map::is_empty) {
        return Ok(None);
    }
    let job =
        task["type"].as_str().ok_or_else(|| invalid(r#""task" needs the name of a job as its "type""#))?;
    let index = match &task["index"] {
        Value::Null => Some(0),
        Value::String(text) => text.parse().ok(),
        number => number.as_u64().and_then(|index| index.try_into().ok()),
    };
    let index = index.ok_or_else(|| invalid(r#"the "index" of "task" must be a whole number from 0"#))?;
    Ok(Some(Task { job: job.to_owned(), index }))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dialled(json: &str) -> Vec<String> {
        let def = ServerDef::from_tf_config(json).unwrap();
        let workers = def.workers().unwrap();
        workers.iter().map(|(task, address)| format!("{} {} {address}", task.job, task.index)).collect()
    }

    #[test]
    fn lists_and_maps_are_read_and_the_client_is_left_out() {
        let cluster = r#""cluster": {"ps": {"7": "[::1]:1"}, "worker": ["a:1", "grpc://b:1"]}"#;
        let all = ["ps 7 [::1]:1", "worker 0 a:1", "worker 1 b:1"];
        assert_eq!(dialled(&format!("\u{feff}{{\r\n{cluster}\r\n}}\r\n")), all);
        for (task, expected) in [
            ("{}", &all[..]),
            (r#"{"type": "evaluator", "index": 0}"#, &all),
            (r#"{"type": "worker", "index": 1}"#, &all[..2]),
            (r#"{"type": "ps", "index": "7"}"#, &all[1..]),
        ] {
            assert_eq!(
                dialled(&format!(r#"{{{cluster}, "task": {task}, "environment": "cloud"}}"#)),
                expected
            );
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (json, cause) in [
            ("", "not JSON"),
            ("[]", r#""cluster" must map"#),
            (r#"{"cluster": {"w": "a:1"}}"#, "a list of addresses"),
            (r#"{"cluster": {"w": [1]}}"#, "task 0 must be a string"),
            (r#"{"cluster": {"w": {"01": "a:1"}}}"#, r#""01" is not a task's number"#),
            (r#"{"cluster": {"w": {"2147483648": "a:1"}}}"#, "too large"),
            (r#"{"cluster": {"w/task:1": ["a:1"]}}"#, "must be a letter"),
            (r#"{"cluster": {"w": ["a"]}}"#, r#"/job:w/replica:0/task:0: the address "a" is not host:port"#),
            (r#"{"cluster": {"w": ["a:65536"]}}"#, "not host:port"),
            (r#"{"cluster": {"w": ["http://a:1"]}}"#, "not host:port"),
            (r#"{"cluster": {"w": ["me:secret@a:1"]}}"#, "no user or password"),
            (r#"{"cluster": {"w": ["a:1", "grpc://a:1"]}}"#, "both have the address a:1"),
            (r#"{"cluster": {"w": ["a:1"]}, "task": {"index": 0}}"#, r#""type""#),
            (r#"{"cluster": {"w": ["a:1"]}, "task": {"type": "w", "index": -1}}"#, "whole number"),
            (r#"{"cluster": {"w": ["a:1"]}, "task": {"type": "w", "index": 1}}"#, "the cluster lacks"),
        ] {
            let error = ServerDef::from_tf_config(json).unwrap_err();
            let message = error.to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{json}: {message}");
            assert_eq!(error.kind(), ErrorKind::Invalid);
        }
    }
}
