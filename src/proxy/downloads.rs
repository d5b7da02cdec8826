//! What counts as a download: a request with no room for a file, and with no credential of the job's own.

use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, UPGRADE};
use hyper::http::request::Parts;
use hyper::{Method, Uri};
use serde_json::Value;

use crate::audit::secret_names::ends_like_secret;
use crate::git::wire;
use crate::rule::RequestPath;

pub const LONGEST_URL: usize = 4096;
const LONGEST_HEADERS: usize = 2048;
/// Of a `POST` that reads.
pub const LONGEST_BODY: usize = 16 << 20;

/// The headers that go on. Any other could carry a credential, or change the method.
const PASSED: &str = "accept accept-encoding accept-language user-agent range if-range if-match if-none-match \
    if-modified-since if-unmodified-since cache-control pragma content-type content-encoding git-protocol \
    x-github-api-version graphql-features";
/// The parameters in which code hosts take a token. A server's own signed links use others.
const TOKEN_PARAMETERS: [&str; 6] =
    ["access_token", "private_token", "job_token", "oauth_token", "bearer_token", "client_secret"];

/// The few reads that use `POST`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Read {
    GitFetch,
    LfsBatch,
    /// A list of packages and versions, for their advisories.
    Audit,
}

/// How the path of each ends, and the type of its body.
const READS: [(&str, &str, Read); 6] = [
    ("/git-upload-pack", "application/x-git-upload-pack-request", Read::GitFetch),
    ("/objects/batch", "application/vnd.git-lfs+json", Read::LfsBatch),
    ("/-/npm/v1/security/advisories/bulk", "application/json", Read::Audit),
    ("/-/npm/v1/security/audits", "application/json", Read::Audit),
    ("/-/npm/v1/security/audits/quick", "application/json", Read::Audit),
    ("/v1/querybatch", "application/json", Read::Audit),
];

pub fn carries_credential(name: &HeaderName) -> bool {
    ends_like_secret(name.as_str()) && name != "cookie" && name != "proxy-authorization"
}

fn has_parameter(url: &Uri, is_wanted: impl Fn(&str, &str) -> bool) -> bool {
    url::form_urlencoded::parse(url.query().unwrap_or_default().as_bytes())
        .any(|(name, value)| is_wanted(&name, &value))
}

/// Why a request is no download, whatever its body holds. Otherwise, the read that its body must be.
pub(super) fn check_head(head: &Parts, path: &RequestPath, has_body: bool) -> Result<Option<Read>, String> {
    let passed = head.headers.iter().filter(|(name, _)| is_passed(name));
    if head.uri.path_and_query().map_or(0, |target| target.as_str().len()) > LONGEST_URL {
        return Err(format!("its URL is longer than the limit of {LONGEST_URL} bytes"));
    }
    if passed.map(|(_, value)| value.len()).sum::<usize>() > LONGEST_HEADERS {
        return Err(format!("its headers are longer than the limit of {LONGEST_HEADERS} bytes"));
    }
    // An offer of HTTP/2 without TLS is simply not taken up.
    if head.headers.get_all(UPGRADE).iter().any(|protocol| protocol != "h2c") {
        return Err("it asks for another protocol".into());
    }
    if has_parameter(&head.uri, |name, _| TOKEN_PARAMETERS.contains(&name)) {
        return Err("its URL carries a token".into());
    }
    if has_parameter(&head.uri, |name, value| name == "service" && value == "git-receive-pack") {
        return Err("this is a push".into());
    }
    match head.method {
        Method::GET | Method::HEAD if has_body => Err("it has a body".into()),
        Method::GET | Method::HEAD => Ok(None),
        _ => Read::of(head, path).map(Some).ok_or_else(|| "it sends data".into()),
    }
}

impl Read {
    fn of(head: &Parts, path: &RequestPath) -> Option<Self> {
        // The end of a path says what it is for only if nothing else does.
        if head.method != Method::POST || head.uri.query().is_some() || path.as_str().contains(';') {
            return None;
        }
        // Under another type, a server could read the same bytes as a form.
        let [stated] = head.headers.get_all(CONTENT_TYPE).iter().collect::<Vec<_>>()[..] else { return None };
        let stated = stated.to_str().ok()?.split(';').next()?.trim();
        let fits =
            |(end, content_type, _): &(&str, &str, Self)| path.as_str().ends_with(end) && stated == *content_type;
        READS.into_iter().find(fits).map(|(.., read)| read)
    }

    pub fn admits(self, body: &[u8]) -> bool {
        let json =
            || crate::wire::json::parse_json(body).ok().filter(|json| json.is_object() && holds_only_names(json));
        match self {
            Self::GitFetch => wire::is_fetch_request(body),
            Self::LfsBatch => json().is_some_and(|json| is_list_of_objects(&json)),
            Self::Audit => json().is_some_and(|json| is_list_of_packages(&json)),
        }
    }
}

fn has_only(json: &Value, names: &str) -> bool {
    json.as_object().is_some_and(|members| members.keys().all(|name| names.split(' ').any(|known| known == name)))
}

fn is_list_of_objects(json: &Value) -> bool {
    let is_object = |object: &Value| {
        has_only(object, "oid size") && object["oid"].as_str().is_some_and(|id| hex::decode(id).is_ok())
    };
    json["operation"] == "download"
        && has_only(json, "operation transfers ref objects hash_algo")
        && json["objects"].as_array().is_some_and(|objects| objects.iter().all(is_object))
}

/// Whether every string in it could be a name, a version or a checksum.
fn holds_only_names(json: &Value) -> bool {
    let is_name = |text: &str| text.len() <= 512 && !text.contains(char::is_control);
    match json {
        Value::String(text) => is_name(text),
        Value::Array(items) => items.iter().all(holds_only_names),
        Value::Object(members) => members.iter().all(|(name, value)| is_name(name) && holds_only_names(value)),
        _ => true,
    }
}

/// In the form of npm's bulk request, of its older one, or of OSV's.
fn is_list_of_packages(json: &Value) -> bool {
    let is_version = |value: &Value| value.as_str().is_some_and(|text| !text.contains([' ', '=']));
    let are_versions = |value: &Value| value.as_array().is_some_and(|list| list.iter().all(is_version));
    json.as_object().is_some_and(|members| members.values().all(are_versions))
        || has_only(json, "name version integrity dev install remove metadata requires dependencies")
        || has_only(json, "queries")
}

fn is_passed(name: &HeaderName) -> bool {
    PASSED.split_whitespace().any(|passed| name == passed)
}

/// The headers of a download.
pub(super) fn passed_headers(headers: &HeaderMap) -> HeaderMap {
    let passed = headers.iter().filter(|(name, _)| is_passed(name) || *name == CONTENT_LENGTH);
    passed.map(|(name, value)| (name.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(method: &str, target: &str) -> Result<Option<Read>, String> {
        let content_type = if target.contains("git-") { READS[0].1 } else { "application/json" };
        let request = hyper::Request::builder().method(method).uri(target).header(CONTENT_TYPE, content_type);
        let (head, ()) = request.body(()).unwrap().into_parts();
        check_head(&head, &RequestPath::parse(head.uri.path()).unwrap(), method == "POST")
    }

    #[test]
    fn only_known_reads_may_post() {
        assert_eq!(check("GET", "/a?token=signed"), Ok(None));
        assert_eq!(check("POST", "/o/r.git/git-upload-pack"), Ok(Some(Read::GitFetch)));
        assert_eq!(check("POST", "/npm/-/npm/v1/security/advisories/bulk"), Ok(Some(Read::Audit)));
        for (method, target) in [
            ("POST", "/gists?/git-upload-pack"),
            ("POST", "/gists;/git-upload-pack"),
            ("POST", "/files/a%2Fgit-upload-pack"),
            ("POST", "/r.git/info/lfs/objects/batch"),
            ("PUT", "/git-upload-pack"),
            ("GET", "/r/info/refs?service=git-receive-pack"),
            ("GET", "/user?access%5Ftoken=a"),
            ("OPTIONS", "/"),
        ] {
            assert!(check(method, target).is_err(), "{method} {target}");
        }
    }

    #[test]
    fn a_read_has_the_body_that_its_clients_send() {
        assert!(
            Read::Audit.admits(br#"{"@a/b": ["1.0.0"]}"#)
                && Read::LfsBatch.admits(br#"{"operation": "download", "objects": [{"oid": "ab", "size": 1}]}"#)
        );
        for body in
            [&b"KEY=value"[..], br#"{"a": "KEY"}"#, br#"{"a": ["KEY=value"]}"#, br#"{"dependencies": {"a": "b\nc"}}"#]
        {
            assert!(!Read::Audit.admits(body));
        }
        assert!(!Read::Audit.admits(br#"{"queries": [], "content": "text"}"#));
        for rest in [r#""upload""#, r#""download", "content": "text""#] {
            assert!(!Read::LfsBatch.admits(format!(r#"{{"objects": [], "operation": {rest}}}"#).as_bytes()));
        }
    }
}
