//! Runs the binary in an empty environment, so that the developer's own settings never reach it.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, ChildStderr, Command, Stdio};

use tempfile::TempDir;

/// A command line that has not been run yet.
#[derive(Debug)]
pub struct Weir {
    command: Command,
    runtime_dir: TempDir,
}

impl Weir {
    /// The binary at `program`, with `args`. It finds no other node, unless a test sets `XDG_RUNTIME_DIR`.
    pub fn new(program: &str, args: &[&str]) -> Self {
        let mut command = Command::new(program);
        command.args(args).env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let runtime_dir = TempDir::new().expect("a temporary folder can be made");
        command.env("XDG_RUNTIME_DIR", runtime_dir.path());
        Self { command, runtime_dir }
    }

    /// Sets an environment variable.
    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets the working directory.
    #[must_use]
    pub fn current_dir(mut self, folder: &str) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Runs it to its end.
    pub fn run(self) -> Finished {
        self.spawn().wait()
    }

    /// Starts it.
    pub fn spawn(mut self) -> Running {
        let mut child = self.command.spawn().expect("the binary starts");
        let stderr = BufReader::new(child.stderr.take().expect("stderr is piped"));
        Running { child, stderr, _runtime_dir: self.runtime_dir }
    }
}

/// A process, which is killed if the test ends first.
#[derive(Debug)]
pub struct Running {
    child: Child,
    stderr: BufReader<ChildStderr>,
    _runtime_dir: TempDir,
}

impl Running {
    /// Reads stderr up to the first line that holds `text`, and returns what follows it there.
    pub fn wait_for(&mut self, text: &str) -> String {
        let mut seen = String::new();
        while self.stderr.read_line(&mut seen).expect("stderr is text") > 0 {
            if let Some((_, rest)) = seen.split_once(text) {
                return rest.trim_end().into();
            }
        }
        panic!("weir ended without printing {text:?}: {seen}");
    }

    /// The address that the process announces for its dashboard.
    pub fn dashboard(&mut self) -> SocketAddr {
        self.wait_for("Dashboard: http://").trim_end_matches('/').parse().expect("an address is announced")
    }

    /// Closes the pipe that stdout goes to, as `head` does.
    pub fn close_stdout(&mut self) {
        self.child.stdout = None;
    }

    /// Sends a signal, such as `TERM`.
    pub fn signal(&self, name: &str) {
        // The shell's built-in, since slim systems have no `kill` program.
        let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status();
        assert!(sent.is_ok_and(|status| status.success()), "cannot send SIG{name}");
    }

    /// Waits for the end.
    pub fn wait(mut self) -> Finished {
        let (mut stdout, mut stderr) = (Vec::new(), String::new());
        std::thread::scope(|scope| {
            scope.spawn(|| self.stderr.read_to_string(&mut stderr).expect("stderr is text"));
            if let Some(pipe) = &mut self.child.stdout {
                pipe.read_to_end(&mut stdout).expect("stdout can be read");
            }
        });
        Finished { code: self.child.wait().expect("the process is ours").code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a process left.
#[derive(Debug)]
pub struct Finished {
    /// The exit code; `None` if a signal killed it.
    pub code: Option<i32>,
    /// All of stdout.
    pub stdout: Vec<u8>,
    /// What was not yet read of stderr.
    pub stderr: String,
}

impl Finished {
    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Asserts success, and returns stdout as text.
    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).expect("stdout is text")
    }

    /// Asserts the exit `code`, an empty stdout, and a message that names `cause`: one line for a failure.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) {
        assert_eq!((self.code, &self.stdout[..]), (Some(code), &[][..]), "{}", self.stderr);
        assert!(self.stderr.contains(cause), "{cause:?} is not in {:?}", self.stderr);
        assert!(code != 1 || self.stderr.lines().count() == 1, "not one line: {:?}", self.stderr);
    }
}
