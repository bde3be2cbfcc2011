//! Cuts the Rust examples out of the README and the manual, so that the pages need no hidden set-up.
//!
//! The second example of `docs/tracing.md` becomes the block `tracing-2.rs`. If an example ends by binding a
//! value, its block evaluates to that value.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../README.md");
    println!("cargo::rerun-if-changed=../../docs");
    let examples = PathBuf::from(env::var("OUT_DIR")?).join("examples");
    if examples.exists() {
        fs::remove_dir_all(&examples)?;
    }
    fs::create_dir(&examples)?;

    // `cargo package` builds this crate away from the pages.
    let Ok(manual) = fs::read_dir("../../docs") else { return Ok(()) };
    cut(Path::new("../../README.md"), &examples)?;
    for entry in manual {
        let page = entry?.path();
        if page.extension().is_some_and(|extension| extension == "md") {
            cut(&page, &examples)?;
        }
    }
    Ok(())
}

fn cut(page: &Path, examples: &Path) -> Result<(), Box<dyn Error>> {
    let name = page.file_stem().unwrap_or_default().display();
    for (number, rest) in fs::read_to_string(page)?.split("```rust").enumerate().skip(1) {
        let (code, _) = rest.split_once("```").ok_or_else(|| format!("{name}: an example never ends"))?;
        fs::write(examples.join(format!("{name}-{number}.rs")), format!("{{{code}{}}}", value(code)))?;
    }
    Ok(())
}

fn value(code: &str) -> &str {
    let last = code.lines().rfind(|line| line.starts_with(char::is_alphabetic)).unwrap_or_default();
    if last.starts_with("fn main") {
        return "main()";
    }
    last.strip_prefix("let ").and_then(|binding| binding.split_once(" =")).map_or("", |(name, _)| name)
}
