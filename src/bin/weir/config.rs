//! `--config FILE`: flags and sources in TOML. A flag beats a variable, which beats the file.

mod file;
mod sources;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};
use toml::de::DeValue;

use self::file::{ConfigFile, Item};
pub(crate) use self::sources::{Source, check_sources};
use crate::exit::Usage;
use crate::urls::canonical;
use crate::variables;

static SOURCES: OnceLock<Vec<Source>> = OnceLock::new();

/// The sources of the file, if there is one.
pub(crate) fn sources() -> &'static [Source] {
    SOURCES.get().map_or(&[], Vec::as_slice)
}

/// What the innermost source that holds `url` says of writes, if any says something.
pub(crate) fn allows_writes(url: &str) -> Option<bool> {
    let url = canonical(url);
    let holders = sources().iter().filter(|source| Path::new(&url).starts_with(canonical(&source.url)));
    holders.filter(|source| source.allow_writes.is_some()).max_by_key(|source| source.url.len())?.allow_writes
}

/// The process's arguments, with a flag for each setting of the file that the command has and was not given.
pub(crate) fn arguments(parser: &Command) -> Result<Vec<OsString>, Usage> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // What is wrong with the arguments is said when they are parsed for good.
    let Ok(given) = parser.clone().ignore_errors(true).try_get_matches_from(&arguments) else {
        return Ok(arguments);
    };
    let (mut command, mut given) = (parser, &given);
    while let Some((name, inner)) = given.subcommand() {
        (command, given) = (command.find_subcommand(name).unwrap_or(command), inner);
    }
    let Ok(Some(path)) = given.try_get_one::<PathBuf>("config") else { return Ok(arguments) };

    let (file, known) = (ConfigFile::read(path)?, all_flags(parser));
    let mut added = Vec::new();
    for item in file.items(&file.parse()?) {
        if item.name == "sources" {
            let _ = SOURCES.set(sources::parse(&item)?);
            continue;
        }
        let own = command
            .get_arguments()
            .chain(parser.get_arguments())
            .find(|flag| flag.get_long() == Some(&item.name));
        // One file serves all commands, so a flag that only others have is checked and left out.
        let Some(flag) =
            own.or_else(|| known.iter().copied().find(|flag| flag.get_long() == Some(&item.name)))
        else {
            return Err(item.unknown(known.iter().filter_map(|flag| flag.get_long()).chain(["sources"])));
        };
        let spelt = spell(flag, &item)?;
        let is_given = || {
            matches!(
                given.value_source(flag.get_id().as_str()),
                Some(ValueSource::CommandLine | ValueSource::EnvVariable)
            )
        };
        if own.is_some() && !is_given() && !variables::is_ignored(command, &item.name) {
            added.extend(spelt);
        }
    }
    let end = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    arguments.splice(end..end, added.into_iter().map(OsString::from));
    Ok(arguments)
}

fn all_flags(command: &Command) -> Vec<&Arg> {
    let own = command.get_arguments().filter(|flag| !flag.is_hide_set() && flag.get_id() != "config");
    own.chain(command.get_subcommands().flat_map(all_flags)).collect()
}

/// The arguments that give `flag` the item's value, which is checked here so that an error can name its line.
fn spell(flag: &Arg, item: &Item<'_>) -> Result<Vec<String>, Usage> {
    let long = format!("--{}", item.name);
    if !flag.get_action().takes_values() {
        return Ok(Vec::from_iter(item.switch()?.then_some(long)));
    }
    let values = match item.value {
        DeValue::Array(values) if matches!(flag.get_action(), ArgAction::Append) => {
            values.iter().map(|value| item.with_value(value.get_ref())).collect()
        }
        _ => vec![item.clone()],
    };
    let is_path =
        flag.get_value_names().is_some_and(|names| names.iter().any(|name| name == "FILE" || name == "DIR"));
    let checker = Command::new("")
        .no_binary_name(true)
        .arg(Arg::new("value").long(item.name.clone()).value_parser(flag.get_value_parser().clone()));
    let spell_one = |value: &Item<'_>| {
        let argument = format!("{long}={}", if is_path { value.location()? } else { value.text()? });
        match checker.clone().try_get_matches_from([&argument]) {
            Ok(_) => Ok(argument),
            Err(error) => Err(item.error(
                std::error::Error::source(&error).map_or(error.kind().to_string(), ToString::to_string),
            )),
        }
    };
    values.iter().map(spell_one).collect()
}
