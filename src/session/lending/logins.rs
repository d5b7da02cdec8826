//! Reads and writes the values of authorisation headers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::HeaderValue;

/// What a header's value says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Login {
    Basic {
        user: String,
        password: String,
    },
    /// `scheme` ends in a space, or is empty.
    Token {
        scheme: String,
        token: String,
    },
}

impl Login {
    pub fn bearer(token: &str) -> Self {
        Self::Token { scheme: "Bearer ".into(), token: token.into() }
    }

    pub fn bare(token: &str) -> Self {
        Self::Token { scheme: String::new(), token: token.into() }
    }

    pub fn basic(user: &str, password: &str) -> Self {
        Self::Basic { user: user.into(), password: password.into() }
    }

    pub fn parse(value: &HeaderValue) -> Option<Self> {
        let text = value.to_str().ok()?.trim();
        let Some((scheme, rest)) = text.split_once(' ') else { return Some(Self::bare(text)) };
        if !scheme.eq_ignore_ascii_case("basic") {
            return Some(Self::Token { scheme: format!("{scheme} "), token: rest.trim().into() });
        }
        Self::of_encoded(rest.trim())
    }

    /// From `USER:PASSWORD` in base64.
    pub fn of_encoded(text: &str) -> Option<Self> {
        let pair = String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| Self::basic(user, password))
    }

    /// The part that proves who it is. Some servers take a token as the user's name.
    pub fn secret(&self) -> &str {
        match self {
            Self::Basic { user, password } if ["", "x-oauth-basic"].contains(&password.as_str()) => user,
            Self::Basic { password, .. } => password,
            Self::Token { token, .. } => token,
        }
    }

    pub fn replacing(&self, placeholder: &str, secret: &str) -> Self {
        let replace = |text: &String| text.replace(placeholder, secret);
        match self {
            Self::Basic { user, password } => Self::Basic { user: replace(user), password: replace(password) },
            Self::Token { scheme, token } => Self::Token { scheme: scheme.clone(), token: replace(token) },
        }
    }

    /// What follows the scheme.
    pub fn encoded(&self) -> String {
        match self {
            Self::Basic { user, password } => BASE64_STANDARD.encode(format!("{user}:{password}")),
            Self::Token { token, .. } => token.clone(),
        }
    }

    /// `None` if no header can hold it.
    pub fn header(&self) -> Option<HeaderValue> {
        let scheme = if let Self::Token { scheme, .. } = self { scheme } else { "Basic " };
        HeaderValue::from_bytes(format!("{scheme}{}", self.encoded()).as_bytes()).ok()
    }
}
