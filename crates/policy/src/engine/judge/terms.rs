//! Cuts names into the words that they are made of.

/// The runs of letters and digits in `text`, in lower case.
pub fn terms(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|term| !term.is_empty()).map(str::to_ascii_lowercase)
}

/// `getUser` as `get User`.
pub fn spaced(name: &str) -> String {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_ascii_uppercase() && spaced.ends_with(|last: char| last.is_ascii_lowercase()) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    spaced
}
