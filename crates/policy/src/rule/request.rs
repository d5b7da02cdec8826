//! Patterns over HTTP requests, and the paths that they are compared with.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::host::{Host, HostPattern};
use super::wildcard::Wildcard;

/// The methods that `WRITE` leaves out.
const READS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
const ANY_DEPTH: &str = "**";

/// The path of a request, without its query. No server can take it for one in another directory.
#[derive(Clone, Debug)]
pub struct RequestPath {
    /// As it is sent on: as written, with `.` and `..` resolved.
    text: String,
    /// Decoded, with an encoded slash as a separator and without the empty ones.
    segments: Vec<String>,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn segments_of(text: &str) -> Vec<String> {
    decoded(text).split(['/', '\\']).filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

/// What a server that drops parameters takes a segment for.
fn without_parameters(segment: &str) -> &str {
    segment.split(';').next().unwrap_or_default()
}

impl RequestPath {
    pub fn parse(written: &str) -> Result<Self, &'static str> {
        let rest = written.strip_prefix('/').ok_or("its path does not start with a slash")?;
        let mut kept = Vec::new();
        for segment in rest.split('/') {
            match segment {
                "." => {}
                ".." => drop(kept.pop()),
                _ => kept.push(segment),
            }
        }
        if written.ends_with("/.") || written.ends_with("/..") {
            kept.push("");
        }
        let text = format!("/{}", kept.join("/"));
        // Some servers decode twice.
        for segment in segments_of(&decoded(&text)) {
            if [".", ".."].contains(&without_parameters(&segment)) {
                return Err("its path has an encoded `.` or `..`");
            }
            if segment.contains(|c: char| c.is_ascii_control()) {
                return Err("its path has a control character");
            }
        }
        Ok(Self { segments: segments_of(&text), text })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn segments(&self) -> &[String] {
        &self.segments
    }

    /// The segments that follow `start`, if the path starts so in any case.
    pub fn below(&self, start: &str) -> Option<Vec<&str>> {
        let start = segments_of(start);
        let (first, rest) = self.segments.split_at_checked(start.len())?;
        let fits = first.iter().zip(&start).all(|(own, wanted)| own.eq_ignore_ascii_case(wanted));
        fits.then(|| rest.iter().map(String::as_str).collect())
    }

    /// The ways in which servers read it, in lower case.
    fn readings(&self) -> [Vec<String>; 3] {
        let plain = |segment: &str| without_parameters(segment).to_lowercase();
        let written = self.text.split('/').filter(|segment| !segment.is_empty());
        [
            self.segments.iter().map(|segment| segment.to_lowercase()).collect(),
            self.segments.iter().map(|segment| plain(segment)).filter(|segment| !segment.is_empty()).collect(),
            written.map(|segment| plain(&decoded(segment))).collect(),
        ]
    }
}

/// One request, as far as a pattern looks at it.
#[derive(Clone, Copy, Debug)]
pub struct RequestLine<'a> {
    pub method: &'a str,
    pub host: &'a Host,
    pub port: u16,
    pub path: &'a RequestPath,
}

/// `METHODS HOST/PATH`. The methods and the path may be left out, and then stand for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPattern {
    methods: Vec<String>,
    hosts: HostPattern,
    path: Option<String>,
}

impl RequestPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let refusal = |cause: &str| format!("{:?} is no request: {cause}", crate::printing::abridged(text, 80));
        let (methods, place) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [place] => ("*", place),
            [methods, place] => (methods, place),
            _ => return Err(refusal("write a method and a place, such as `POST api.example.com/v1/*/comments`")),
        };
        let methods: Vec<_> = methods.split([',', '|']).map(str::to_ascii_uppercase).collect();
        if !methods.iter().all(|name| name == "*" || (!name.is_empty() && name.bytes().all(|c| c.is_ascii_uppercase())))
        {
            return Err(refusal("write the methods as `GET`, `GET,HEAD`, `WRITE` or `*`"));
        }
        if place.contains("://") {
            return Err(refusal("leave out the scheme"));
        }
        if place.contains(['?', '#']) {
            return Err(refusal("leave out the query, which is never compared"));
        }
        let (hosts, path) = place.find('/').map_or((place, None), |slash| (&place[..slash], Some(&place[slash..])));
        if path.is_some_and(|path| segments_of(path).iter().any(|segment| segment == "." || segment == "..")) {
            return Err(refusal("write the path without `.` and `..`"));
        }
        let hosts = HostPattern::parse(hosts).map_err(|error| error.to_string())?;
        Ok(Self { methods, hosts, path: path.map(str::to_owned) })
    }

    pub fn hosts(&self) -> &HostPattern {
        &self.hosts
    }

    fn segments(&self) -> Vec<String> {
        segments_of(self.path.as_deref().unwrap_or(ANY_DEPTH))
    }

    fn has_method(&self, method: &str) -> bool {
        let fits =
            |own: &String| own == "*" || own == method || (own == "WRITE" && method != "*" && !READS.contains(&method));
        self.methods.iter().any(fits)
    }

    /// As a grant: the path must fit exactly.
    pub fn allows(&self, request: RequestLine<'_>) -> bool {
        self.has_method(request.method)
            && self.hosts.matches(request.host, request.port)
            && fits(&self.segments(), &request.path.segments, |own, segment| Wildcard::new(own).matches(segment))
    }

    /// As a denial or a question: it holds below the path too, in any case, and however a server reads the path.
    pub fn restricts(&self, request: RequestLine<'_>) -> bool {
        if !self.has_method(&request.method.to_ascii_uppercase()) || !self.hosts.matches(request.host, request.port) {
            return false;
        }
        let mut own: Vec<_> = self.segments().iter().map(|segment| segment.to_lowercase()).collect();
        own.push(ANY_DEPTH.into());
        request.path.readings().iter().any(|path| fits(&own, path, |own, segment| Wildcard::new(own).matches(segment)))
    }

    /// Whether this matches everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let is_wider =
            |own: &str, theirs: &str| theirs != ANY_DEPTH && Wildcard::new(own).covers(&Wildcard::new(theirs));
        other.methods.iter().all(|method| self.has_method(method))
            && self.hosts.covers(&other.hosts)
            && fits(&self.segments(), &other.segments(), is_wider)
    }
}

/// Whether `pattern` matches the whole of `path`, where `**` stands for any number of segments.
fn fits(pattern: &[String], path: &[String], matches: impl Fn(&str, &str) -> bool) -> bool {
    // Whether the pattern so far can end just before each segment.
    let mut reached = vec![false; path.len() + 1];
    reached[0] = true;
    for own in pattern {
        let mut next = vec![false; path.len() + 1];
        for place in (0..=path.len()).filter(|place| reached[*place]) {
            if own == ANY_DEPTH {
                next[place..].fill(true);
                break;
            }
            if path.get(place).is_some_and(|segment| matches(own, segment)) {
                next[place + 1] = true;
            }
        }
        reached = next;
    }
    reached[path.len()]
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.methods.join(","), self.hosts, self.path.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the pattern allows the request, and whether it restricts it.
    fn verdicts(pattern: &str, method: &str, path: &str) -> (bool, bool) {
        let pattern = RequestPattern::parse(pattern).unwrap();
        assert_eq!(RequestPattern::parse(&pattern.to_string()).unwrap(), pattern);
        let host = &Host::parse("a.test").unwrap();
        let request = RequestLine { method, host, port: 443, path: &RequestPath::parse(path).unwrap() };
        (pattern.allows(request), pattern.restricts(request))
    }

    #[test]
    fn a_grant_fits_exactly_and_a_denial_in_every_reading() {
        for (pattern, method, path, expected) in [
            ("POST a.test/v1/*/notes", "POST", "/v1/7/notes", (true, true)),
            ("POST a.test/v1/*/notes", "PUT", "/v1/7/notes", (false, false)),
            ("POST a.test/v1/*/notes", "POST", "/v1/7/8/notes", (false, false)),
            ("POST a.test/v1/*/notes", "POST", "/v1/7%2F8/notes", (false, true)),
            ("POST a.test/v1/*/notes", "POST", "/v1/7/notes/9", (false, true)),
            ("POST a.test/v1/*/notes", "POST", "/v1/7/notes/../../../admin", (false, false)),
            ("a.test/admin", "GET", "/x/..//%61dmin/", (true, true)),
            ("a.test/admin", "GET", "/ADMIN;a=b/x", (false, true)),
            ("a.test/admin", "GET", "/;/admin", (false, true)),
            ("a.test/admin", "GET", "/administration", (false, false)),
            ("DELETE a.test", "delete", "/a", (false, true)),
            ("get,put *.test/**/b", "PUT", "/b", (true, true)),
            ("WRITE a.test", "PATCH", "/", (true, true)),
            ("WRITE a.test", "HEAD", "/", (false, false)),
            ("* a.test:80", "GET", "/", (false, false)),
        ] {
            assert_eq!(verdicts(pattern, method, path), expected, "{pattern}: {method} {path}");
        }
    }

    #[test]
    fn a_path_that_servers_read_differently_is_refused() {
        for path in ["/a/%2e%2e/b", "/a/.%2E", "/a/..%2fb", "/a/..;/b", "/a/%252e%252e/b", "/a\\..\\b", "/a%00", "*"] {
            assert!(RequestPath::parse(path).is_err(), "{path}");
        }
        assert_eq!(
            ["/a/b/.", "/a/b/..", "/.."].map(|path| RequestPath::parse(path).unwrap().text),
            ["/a/b/", "/a/", "/"]
        );
        for path in ["/@scope%2fname", "/a..b/...", "/", "/a//b/"] {
            assert_eq!(RequestPath::parse(path).unwrap().as_str(), path);
        }
    }

    #[test]
    fn a_pattern_covers_only_narrower_ones() {
        let covers = |a, b| RequestPattern::parse(a).unwrap().covers(&RequestPattern::parse(b).unwrap());
        assert!(covers("*.test", "POST a.test/x") && covers("WRITE a.test/*/**", "PUT,POST a.test/b*/c"));
        assert!(
            !covers("a.test/*", "a.test/**")
                && !covers("WRITE a.test", "a.test")
                && !covers("POST a.test", "WRITE a.test")
        );
        for text in ["", "POST https://a.test/", "a.test/?q", "PO5T a.test", "GET a.test x", "a.test/../b"] {
            assert!(RequestPattern::parse(text).is_err(), "{text}");
        }
    }
}
