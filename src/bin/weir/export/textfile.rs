//! `--metrics-file`: the metrics as a file for node_exporter's textfile collector.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tensorweir::filesystem::parse_local_path;
use tensorweir::monitoring::Registry;
use tensorweir::monitoring::prometheus::proto::LabelPair;
use tensorweir::monitoring::prometheus::{Encoder, TextEncoder};

/// node_exporter merges all its files, and drops a series that two of them have. So each gets the file's name.
const FILE_LABEL: &str = "metrics_file";

/// Tries the folder now, so that a mistake does not show only after hours of work.
pub(super) fn parse(path: PathBuf) -> Result<PathBuf, String> {
    let path = parse_local_path(path).map_err(|error| error.to_string())?;
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    // The file is replaced by a rename, which must not take the place of a device such as /dev/stdout.
    if path.as_os_str().as_encoded_bytes().ends_with(b"/")
        || path.symlink_metadata().is_ok_and(|m| !m.is_file())
    {
        return Err("expected a plain file, such as /var/lib/node_exporter/weir.prom".into());
    }
    temporary(&path).map_err(|error| format!("cannot write beside it: {}", error.kind()))?;
    Ok(path)
}

pub(super) fn write(path: &Path) -> io::Result<()> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let label = LabelPair { name: Some(FILE_LABEL.into()), value: Some(name), ..LabelPair::default() };
    let mut families = Registry::global().gather();
    // node_exporter has these names for its own process.
    families.retain(|family| !family.name().starts_with("process_"));
    for series in families.iter_mut().flat_map(|family| &mut family.metric) {
        series.label.retain(|label| label.name() != FILE_LABEL);
        series.label.push(label.clone());
    }

    let replace = || {
        let mut text = Vec::new();
        TextEncoder.encode(&families, &mut text).map_err(io::Error::other)?;
        let file = temporary(path)?;
        std::fs::write(&file, text)?;
        // The collector runs as another user, so the umask must have no say.
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        io::Result::Ok(file.persist(path).map(drop)?)
    };
    replace()
        .map_err(|error| io::Error::other(format!("cannot write the metrics to {}: {error}", path.display())))
}

/// The collector reads only names that end in `.prom`, and so never one that is half written.
fn temporary(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".weir-metrics-").tempfile_in(path.parent().unwrap_or(path))
}
