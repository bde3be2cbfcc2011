//! What someone types into a search box.

use icu_normalizer::DecomposingNormalizerBorrowed;

/// Finds names that hold the typed words in their order, whatever their letter case and accents. Spaces and `*`
/// stand for any text.
#[derive(Debug)]
pub struct Search(Vec<String>);

impl Search {
    /// The search for `typed`.
    pub fn new(typed: &str) -> Self {
        let typed = folded(typed);
        let words = typed.split(|c: char| c == '*' || c == '\u{feff}' || c.is_whitespace());
        Self(words.filter(|word| !word.is_empty()).map(str::to_owned).collect())
    }

    /// Whether it finds every name.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it finds `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.is_empty()
            || self.0.iter().try_fold(&*folded(name), |rest, word| Some(rest.split_once(word)?.1)).is_some()
    }
}

fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
    let decomposed = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(text.chars());
    decomposed.filter(|c| !is_accent(c)).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_as_people_type_it() {
        let name = "s3://data/Caf\u{e9} Photos/IMG_01.JPG";
        for typed in ["", " * ", "cafe", "CAFE\u{301}", "  img_01 ", "*.jpg", "photos*01", "café  photos"] {
            assert!(Search::new(typed).matches(name), "{typed:?}");
        }
        for typed in ["*.png", "01*photos", "cafes"] {
            assert!(!Search::new(typed).matches(name), "{typed:?}");
        }
    }
}
