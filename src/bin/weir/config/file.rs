//! The keys of a TOML file, each of which can say where it stands.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use crate::exit::Usage;

const MAX_BYTES: u64 = 1 << 20;

pub(super) struct ConfigFile {
    path: PathBuf,
    text: String,
}

/// A key and its value. No error repeats the value, which may be a secret.
#[derive(Clone)]
pub(super) struct Item<'a> {
    file: &'a ConfigFile,
    offset: usize,
    /// As it is written.
    pub(super) key: &'a str,
    /// As a flag would be spelt.
    pub(super) name: String,
    pub(super) value: &'a DeValue<'a>,
}

impl ConfigFile {
    pub(super) fn read(path: &Path) -> Result<Self, Usage> {
        let mut text = String::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
            Ok(length) if length as u64 <= MAX_BYTES => Ok(Self { path: path.to_owned(), text }),
            Ok(_) => Err(Usage(format!("--config {}: it is larger than 1 MiB", path.display()))),
            Err(error) => Err(Usage(format!("--config {}: {error}", path.display()))),
        }
    }

    pub(super) fn parse(&self) -> Result<DeTable<'_>, Usage> {
        let table = DeTable::parse(&self.text);
        Ok(table
            .map_err(|error| self.error(error.span().map_or(0, |span| span.start), error.message()))?
            .into_inner())
    }

    /// In the order of the file.
    pub(super) fn items<'a>(&'a self, table: &'a DeTable<'a>) -> Vec<Item<'a>> {
        let mut items = Vec::new();
        for (key, value) in table {
            let (offset, key) = (key.span().start, &**key.get_ref());
            let name = key.to_ascii_lowercase().replace('_', "-");
            items.push(Item { file: self, offset, key, name, value: value.get_ref() });
        }
        items.sort_by_key(|item| item.offset);
        items
    }

    fn error(&self, offset: usize, message: impl Display) -> Usage {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Usage(format!("{}, line {line}: {message}", self.path.display()))
    }
}

impl<'a> Item<'a> {
    pub(super) fn with_value(&self, value: &'a DeValue<'a>) -> Self {
        Self { value, ..self.clone() }
    }

    pub(super) fn error(&self, message: impl Display) -> Usage {
        self.file.error(self.offset, format_args!("`{}`: {message}", self.key))
    }

    pub(super) fn unknown<'k>(&self, known: impl Iterator<Item = &'k str>) -> Usage {
        let nearest =
            known.min_by_key(|name| strsim::damerau_levenshtein(name, &self.name)).unwrap_or_default();
        self.file.error(self.offset, format_args!("unknown key `{}`; did you mean `{nearest}`?", self.key))
    }

    pub(super) fn table(&self) -> Result<Vec<Self>, Usage> {
        match self.value {
            DeValue::Table(table) => Ok(self.file.items(table)),
            _ => Err(self.error("expected a table")),
        }
    }

    pub(super) fn switch(&self) -> Result<bool, Usage> {
        self.value.as_bool().ok_or_else(|| self.error("expected true or false, without quotes"))
    }

    pub(super) fn text(&self) -> Result<String, Usage> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            _ => Err(self.error("expected a string or a number")),
        }
    }

    pub(super) fn parsed<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T, Usage> {
        parse(&self.text()?).map_err(|error| self.error(error))
    }

    /// A URL, or a path. A relative one starts at the file's folder, so that it means the same to every command.
    pub(super) fn location(&self) -> Result<String, Usage> {
        let text = self.text()?;
        // What has a colon in its first name is a URL, or a mistyped one that is refused later.
        if text.is_empty() || text.split('/').next().is_some_and(|first| first.contains(':')) {
            return Ok(text);
        }
        let path = match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.file.path.parent().unwrap_or(Path::new("")).join(text),
        };
        let path = std::path::absolute(path).map_err(|error| self.error(error))?;
        path.into_os_string().into_string().map_err(|_| self.error("its path is not UTF-8"))
    }
}
