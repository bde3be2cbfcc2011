//! Cuts the Rust examples out of the README and the manual, so that the pages need no hidden set-up.
//!
//! The second example of `docs/runtime.md` becomes the block `runtime-2.rs`. If an example ends by binding a
//! value, its block evaluates to that value. The variable `EXAMPLES` lists the names of all blocks.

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
    let mut names = cut(Path::new("../../README.md"), &examples)?;
    for entry in manual {
        let page = entry?.path();
        if page.extension().is_some_and(|extension| extension == "md") {
            names.extend(cut(&page, &examples)?);
        }
    }
    // The test cannot list the folder instead, since another build may be rewriting it by then.
    println!("cargo::rustc-env=EXAMPLES={}", names.join(" "));
    Ok(())
}

/// Writes the blocks of one page, and returns their names.
fn cut(page: &Path, examples: &Path) -> Result<Vec<String>, Box<dyn Error>> {
    let name = page.file_stem().unwrap_or_default().display();
    // Markdown has other ways to mark Rust, and an example must not escape its test by them.
    let text = fs::read_to_string(page)?.replace("```rs\n", "```rust\n").replace("```Rust", "```rust");
    let mut names = Vec::new();
    for (number, rest) in text.split("```rust").enumerate().skip(1) {
        let (code, _) = rest.split_once("```").ok_or_else(|| format!("{name}: an example never ends"))?;
        fs::write(examples.join(format!("{name}-{number}.rs")), format!("{{{code}{}}}", value(code)))?;
        names.push(format!("{name}-{number}"));
    }
    Ok(names)
}

fn value(code: &str) -> &str {
    let last = code.lines().rfind(|line| line.starts_with(char::is_alphabetic)).unwrap_or_default();
    last.strip_prefix("let ").and_then(|binding| binding.split_once(" =")).map_or("", |(name, _)| name)
}
