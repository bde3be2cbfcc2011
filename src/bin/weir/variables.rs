//! Gives every flag its `WEIR_` environment variable, so that no command can forget one.

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

pub(crate) const LISTEN_VARIABLE: &str = "WEIR_LISTEN";

/// These name a port, a file or a Pushgateway's group that only one process can have. They are exported for a node or a job, and
/// a command that is typed beside it must not take them.
const EXCLUSIVE_VARIABLES: [&str; 4] =
    [LISTEN_VARIABLE, "WEIR_REPORT", "WEIR_METRICS_FILE", "WEIR_METRICS_PUSH"];
const NODES_AND_JOBS: [&str; 7] = ["serve", "mount", "start", "demo", "scan", "run", "predict"];

/// Whether `command` takes the flag `long` only from its arguments.
pub(crate) fn is_ignored(command: &Command, long: &str) -> bool {
    !NODES_AND_JOBS.contains(&command.get_name()) && EXCLUSIVE_VARIABLES.contains(&variable_of(long).as_str())
}

/// Attaches a variable to each long flag of `command` and its subcommands.
pub(crate) fn attach(command: Command) -> Command {
    let bare = Command::new(command.get_name().to_owned());
    command.mut_args(|flag| attach_to_flag(flag, &bare)).mut_subcommands(attach)
}

fn variable_of(long: &str) -> String {
    format!("WEIR_{}", long.to_uppercase().replace('-', "_"))
}

fn attach_to_flag(flag: Arg, command: &Command) -> Arg {
    let Some(long) = flag.get_long() else { return flag };
    let name = variable_of(long);
    if is_ignored(command, long) {
        let help =
            format!("{} [ignores {name}]", flag.get_help().map(ToString::to_string).unwrap_or_default());
        return flag.help(help);
    }
    // Templates for containers and jobs often leave a variable empty to mean "not set".
    if std::env::var_os(&name).is_some_and(|value| value.is_empty()) {
        return flag;
    }
    let flag = flag.env(name).hide_env_values(true);
    match flag.get_action() {
        ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
        _ => flag,
    }
}
