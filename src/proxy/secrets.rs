//! Finds secrets in bytes, also in the encodings that requests and replies use.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A shorter one would turn up in ordinary text.
const SHORTEST: usize = 8;
pub(super) const FOUND: &str = "it carries one of your secrets. To use one, lend it under [credentials]";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Default)]
pub struct Secrets(Vec<Finder<'static>>);

fn encodings(secret: &str) -> Vec<String> {
    let mut all = vec![
        secret.to_owned(),
        utf8_percent_encode(secret, RESERVED).to_string(),
        secret.replace('/', "\\/"),
        hex::encode(secret),
    ];
    // Base64 depends on where in a group of three bytes the secret starts. The whole groups are the same wherever.
    for groups in (0..3).filter_map(|skipped| secret.as_bytes().get(skipped..)).map(|rest| rest.as_chunks::<3>().0) {
        all.extend([BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].map(|engine| engine.encode(groups.as_flattened())));
    }
    all
}

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        for form in encodings(secret).iter().filter(|form| form.len() >= SHORTEST && Self::can_find(secret)) {
            if self.0.iter().all(|known| known.needle() != form.as_bytes()) {
                self.0.push(Finder::new(form).into_owned());
            }
        }
    }

    pub fn can_find(secret: &str) -> bool {
        secret.len() >= SHORTEST
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|finder| finder.find(bytes).is_some())
    }

    /// Puts stars in their place, so that no length changes.
    pub fn mask(&self, bytes: &mut [u8]) {
        let found: Vec<_> =
            self.0.iter().flat_map(|it| it.find_iter(bytes).map(|at| at..at + it.needle().len())).collect();
        for place in found {
            bytes[place].fill(b'*');
        }
    }

    pub(super) fn mask_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut().filter(|value| self.are_in(value.as_bytes())) {
            let mut bytes = value.as_bytes().to_vec();
            self.mask(&mut bytes);
            *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static("*"));
        }
    }

    /// How many of the last bytes could be the start of one.
    pub(super) fn started_in(&self, bytes: &[u8]) -> usize {
        let longest = |secret: &[u8]| {
            let tail = &bytes[bytes.len().saturating_sub(secret.len() - 1)..];
            memchr::memchr_iter(secret[0], tail)
                .map(|at| &tail[at..])
                .find(|end| secret.starts_with(end))
                .map(<[u8]>::len)
        };
        self.0.iter().filter_map(|finder| longest(finder.needle())).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn a_secret_is_found_in_each_encoding() {
        let secret = "k3y/with+signs=0123456789";
        let mut secrets = Secrets::default();
        secrets.add(secret);
        secrets.add("short");
        let encoded = ["", "a", "ab"].map(|before| BASE64_STANDARD.encode(format!("{before}{secret}\n")));
        for text in encoded.into_iter().chain([hex::encode(secret), "k3y%2Fwith%2Bsigns%3D0123456789".into()]) {
            let mut bytes = text.into_bytes();
            assert!(secrets.are_in(&bytes));
            secrets.mask(&mut bytes);
            assert!(!secrets.are_in(&bytes));
        }
        assert!(!secrets.are_in(b"short"));
        assert_eq!([secrets.started_in(b"a k3y/w"), secrets.started_in(b"data\n\n")], [5, 0]);
    }
}
