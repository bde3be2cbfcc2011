//! Packs the dashboard's files and a report's data into one page.
//!
//! Each file becomes a `data:` URL, and an import map lets the modules find each other. So they run as
//! they are written, with no bundler.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::redact;
use crate::assets::{FILES, INDEX, content_type};
use crate::diagnosis::Diagnosis;

/// The page for the data in `json`. A reader without JavaScript sees the markup in `summary`.
pub(super) fn render(json: &str, summary: &str) -> String {
    // No text in the data can know it, since it is a digest of that data.
    let nonce = BASE64_STANDARD.encode(Sha256::digest(json));
    let mut page = INDEX
        .replace("<script", &format!(r#"<script nonce="{nonce}""#))
        .replace(r#"rel="stylesheet""#, &format!(r#"rel="stylesheet" nonce="{nonce}""#));
    let mut imports = BTreeMap::new();
    for &(name, text) in FILES {
        let is_module = name.ends_with(".js");
        let url =
            if is_module { data_url(name, &with_bare_imports(name, text)) } else { data_url(name, text) };
        page = page.replace(&format!(r#""assets/{name}""#), &format!(r#""{url}""#));
        if is_module {
            imports.insert(name, url);
        }
    }

    let head = format!(
        r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
    <script type="importmap" nonce="{nonce}">{}</script>
    <title>"#,
        json!({ "imports": imports })
    );
    let page = page.replacen("<title>", &head, 1);

    // Users' text goes in last and at one place, so that nothing in it is taken for a part of the template.
    let (before, rest) = page.split_once("<noscript>").unwrap_or((&page, ""));
    let (_, after) = rest.split_once("</noscript>").unwrap_or_default();
    let (body, end) = after.split_at(after.rfind("</body>").unwrap_or(after.len()));
    // Only a `<` can end a script element or change how it is parsed, and JSON has them only in strings.
    let json = json.replace('<', r"\u003c");
    format!(
        r#"{before}<noscript>{summary}</noscript>{body}<script type="application/json" id="report">{json}</script>{end}"#
    )
}

/// The verdict, the findings and what was read, as markup.
pub(super) fn summary(diagnosis: &Diagnosis, urls: &BTreeSet<String>) -> String {
    let mut markup = element("h2", "Verdict") + &element("p", &diagnosis.verdict);
    for finding in &diagnosis.findings {
        markup += &element("h3", &finding.title);
        markup.extend(finding.evidence.iter().chain([&finding.advice]).map(|text| element("p", text)));
    }
    markup += &element("h2", "What was read");
    if urls.is_empty() {
        return markup + &element("p", "Nothing.");
    }
    format!("{markup}<ul>{}</ul>", urls.iter().map(|url| element("li", url)).collect::<String>())
}

fn element(tag: &str, text: &str) -> String {
    let text = redact::text(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<{tag}>{text}</{tag}>\n")
}

fn data_url(name: &str, text: &str) -> String {
    format!("data:{};base64,{}", content_type(name).replace(' ', ""), BASE64_STANDARD.encode(text))
}

/// Turns `from "../x.js"` into `from "x.js"`, since nothing is relative to a `data:` URL.
fn with_bare_imports(name: &str, source: &str) -> String {
    const FROM: &str = "from \"";
    let pieces = source.split(FROM).map(|piece| match piece.split_once('"') {
        Some((path, rest)) if path.starts_with("./") || path.starts_with("../") => {
            format!("{}\"{rest}", resolve(name, path))
        }
        _ => piece.to_owned(),
    });
    pieces.collect::<Vec<_>>().join(FROM)
}

/// The name of the file that `path` leads to from the file `name`.
fn resolve(name: &str, path: &str) -> String {
    let mut segments: Vec<_> = name.split('/').collect();
    segments.pop();
    for segment in path.split('/') {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_named_from_the_root() {
        let source = r#"import { a } from "../a.js"; import * as b from "./b.js"; log(`from "here"`);"#;
        let bare = r#"import { a } from "a.js"; import * as b from "pages/b.js"; log(`from "here"`);"#;
        assert_eq!(with_bare_imports("pages/c.js", source), bare);
    }

    #[test]
    fn the_page_refers_to_no_file() {
        let page = render("{}", "<p>Fine.</p>");
        assert!(!page.contains("\"assets/"), "a file of the page is not in FILES");
        let places = ["Content-Security-Policy", "importmap", r#"type="module""#, "Fine.", r#"id="report""#];
        let places = places.map(|text| page.find(text).expect(text));
        assert!(places.is_sorted() && page.trim_end().ends_with("</html>"));
    }
}
