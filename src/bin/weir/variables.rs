//! Gives every flag its `WEIR_` environment variable, so that no command can forget one.

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

/// Attaches a variable to each long flag of `command` and its subcommands.
pub(crate) fn attach(command: Command) -> Command {
    command.mut_args(attach_to_flag).mut_subcommands(attach)
}

fn attach_to_flag(flag: Arg) -> Arg {
    let Some(long) = flag.get_long() else { return flag };
    let name = format!("WEIR_{}", long.to_uppercase().replace('-', "_"));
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
