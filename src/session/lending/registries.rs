//! The tokens that the user's package managers keep in the home. They are lent for downloads from their own registries.

use std::cell::OnceCell;
use std::path::PathBuf;

use hyper::Response;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH};
use serde_json::Value;
use url::Url;

use super::known;
use super::logins::Login;
use crate::git::{self, Address};
use crate::planner::settings_file;
use crate::proxy::{self, AnyBody, Exchange, Failure, Permit};
use crate::rule::{Host, HostPattern};
use crate::session::Session;
use crate::session::network::{Egress, SandboxRole};
use crate::session::outside::Outside;

/// A token for one of these opens far more than packages.
const CODE_HOSTS: &str = "github.com api.github.com codeload.github.com uploads.github.com gist.github.com \
    *.githubusercontent.com gitlab.com bitbucket.org api.bitbucket.org codeberg.org";

#[derive(Default)]
pub struct Registries(OnceCell<Vec<(PathBuf, Token)>>);

#[derive(Debug, PartialEq)]
struct Token {
    host: Host,
    /// `.netrc` names none.
    port: Option<u16>,
    /// It is for the paths below this one.
    path: String,
    /// The user's own tool sends it without TLS.
    is_plain: bool,
    login: Login,
}

impl Token {
    fn at(address: &str, login: Login) -> Option<Self> {
        let url = Url::parse(address).ok()?;
        let host = Host::parse(url.host_str()?).ok()?;
        Some(Self {
            host,
            port: url.port_or_known_default(),
            path: url.path().into(),
            is_plain: url.scheme() == "http",
            login,
        })
    }

    /// For a tool that sends it to every path of the host, where an index keeps its files apart.
    fn for_whole_host(self) -> Self {
        Self { path: String::new(), ..self }
    }

    fn is_for(&self, host: &Host, port: u16) -> bool {
        self.host == *host && self.port.is_none_or(|own| own == port)
    }
}

/// Gives the value of one of the caller's variables.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

fn expand(value: &str, variables: Variables<'_>) -> Option<String> {
    let value = value.trim().trim_matches(['"', '\'']);
    match value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
        Some(name) => variables(name.trim_start_matches("env.").trim_end_matches('?')),
        None => Some(value.to_owned()),
    }
}

fn of_npmrc(text: &str, variables: Variables<'_>) -> Vec<Token> {
    let settings: Vec<_> =
        text.lines().filter_map(|line| line.split_once('=')).map(|(key, value)| (key.trim(), value)).collect();
    let token = |key: &str, value: &str| {
        let (registry, name) = key.rsplit_once(':').filter(|(registry, _)| registry.starts_with("//"))?;
        let value = expand(value, variables)?;
        let login = match name {
            "_authToken" => Login::bearer(&value),
            "_auth" => Login::of_encoded(&value)?,
            "_password" => {
                let (_, user) = settings.iter().find(|(key, _)| *key == format!("{registry}:username"))?;
                let password = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, value).ok()?;
                Login::basic(&expand(user, variables)?, &String::from_utf8(password).ok()?)
            }
            _ => return None,
        };
        let is_plain = text.contains(&format!("http:{}", registry.trim_end_matches('/')));
        Token::at(&format!("{}:{registry}", if is_plain { "http" } else { "https" }), login)
    };
    settings.iter().filter_map(|(key, value)| token(key, value)).collect()
}

fn of_yarnrc(text: &str, variables: Variables<'_>) -> Vec<Token> {
    let Ok(top) = serde_saphyr::from_str::<Value>(text) else { return Vec::new() };
    let members = |key: &str| top[key].as_object().cloned().unwrap_or_default();
    let usual = top["npmRegistryServer"].as_str().unwrap_or("https://registry.yarnpkg.com");
    let server = |table: &Value| table["npmRegistryServer"].as_str().unwrap_or(usual).to_owned();
    let mut tables = vec![(usual.to_owned(), top.clone())];
    tables.extend(members("npmScopes").into_values().map(|table| (server(&table), table)));
    tables.extend(
        members("npmRegistries")
            .into_iter()
            .map(|(address, table)| (address.replacen("//", "https://", address.starts_with("//").into()), table)),
    );
    let token = |(address, table): &(String, Value)| {
        Token::at(address, Login::bearer(&expand(table["npmAuthToken"].as_str()?, variables)?))
    };
    tables.iter().filter_map(token).collect()
}

fn of_netrc(text: &str) -> Vec<Token> {
    let words: Vec<_> =
        text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(str::split_whitespace).collect();
    let token = |entry: &[&str]| {
        let (machine, rest) = entry.split_first()?;
        let pairs = || rest.chunks_exact(2).take_while(|pair| pair[0] != "default");
        let value = |key: &str| pairs().find(|pair| pair[0] == key).map(|pair| pair[1].trim_matches('"'));
        let pattern = HostPattern::parse(machine).ok()?;
        let login = Login::basic(value("login").unwrap_or_default(), value("password")?);
        Some(Token { host: pattern.host()?.clone(), port: pattern.port(), path: String::new(), is_plain: false, login })
    };
    words.split(|word| *word == "machine").skip(1).filter_map(token).collect()
}

/// From the addresses that have a user or a password in them, as pip's and uv's may.
fn of_addresses(text: &str) -> Vec<Token> {
    let token = |word: &str| {
        let url = Url::parse(word).ok().filter(|url| url.scheme().starts_with("http") && !url.username().is_empty())?;
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        Token::at(word, Login::basic(&decoded(url.username()), &decoded(url.password().unwrap_or_default())))
            .map(Token::for_whole_host)
    };
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['#', ';']) && !line.trim_start().starts_with("proxy"));
    lines
        .flat_map(|line| line.split([' ', '\t', '"', '\'', ',']))
        .filter_map(|word| token(&word[word.find("http")?..]))
        .collect()
}

fn of_cargo(settings: &str, credentials: &str) -> Vec<Token> {
    let registries = |text: &str| text.parse::<toml::Table>().ok()?.remove("registries")?.as_table().cloned();
    let settings = registries(settings).unwrap_or_default();
    let credentials = registries(credentials).unwrap_or_default();
    let token = |(name, registry): (&String, &toml::Value)| {
        let token = credentials.get(name).unwrap_or(registry).get("token")?.as_str()?;
        Token::at(registry.get("index")?.as_str()?.strip_prefix("sparse+")?, Login::bare(token))
            .map(Token::for_whole_host)
    };
    settings.iter().filter_map(token).collect()
}

fn of_maven(text: &str, variables: Variables<'_>) -> Vec<Token> {
    let Ok(document) = roxmltree::Document::parse(text) else { return Vec::new() };
    let child = |node: roxmltree::Node<'_, '_>, name: &str| {
        expand(node.children().find(|child| child.tag_name().name() == name)?.text()?, variables)
    };
    let token = |repository| {
        let id = child(repository, "id")?;
        let server = document
            .descendants()
            .find(|node| node.tag_name().name() == "server" && child(*node, "id").as_ref() == Some(&id))?;
        Token::at(&child(repository, "url")?, Login::basic(&child(server, "username")?, &child(server, "password")?))
    };
    document.descendants().filter_map(token).collect()
}

fn read_all(session: &Session) -> Vec<(PathBuf, Token)> {
    let policy = session.policies.first.without_untrusted();
    let places = session.places();
    let outside = Outside::new(&policy, places);
    let read = |path: &PathBuf| {
        let is_denied = policy.filesystem.deny_read.iter().any(|pattern| pattern.value.matches(path));
        let is_kept_back = is_denied || policy.bounds.excludes_path(path).is_some();
        if !path.exists() || is_kept_back || !path.starts_with(&places.home) || outside.could_write(path) {
            return String::new();
        }
        let bytes = git::read(path).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
    };
    let variables = |name: &str| {
        let is_barred = policy.env.denies(name) || policy.bounds.excludes_variable(name).is_some();
        if is_barred { None } else { session.launch.request.env.get(name).map(str::to_owned) }
    };
    let mut all = Vec::new();
    for name in ".npmrc .yarnrc.yml .cargo/config.toml .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml .m2/settings.xml .netrc".split(' ') {
        let path = settings_file(name, places);
        let text = read(&path);
        let tokens = match name {
            _ if text.is_empty() => Vec::new(),
            ".npmrc" => of_npmrc(&text, &variables),
            ".yarnrc.yml" => of_yarnrc(&text, &variables),
            ".cargo/config.toml" => of_cargo(&text, &read(&path.with_file_name("credentials.toml"))),
            ".m2/settings.xml" => of_maven(&text, &variables),
            ".netrc" => of_netrc(&text),
            _ => of_addresses(&text),
        };
        all.extend(tokens.into_iter().map(|token| (path.clone(), token)));
    }
    all
}

fn all(session: &Session) -> &[(PathBuf, Token)] {
    session.lending.registries.0.get_or_init(|| read_all(session))
}

/// Git reads that file too.
pub fn in_netrc(session: &Session, address: &Address) -> Option<Login> {
    let fits =
        |(file, token): &&(PathBuf, Token)| file.ends_with(".netrc") && token.is_for(&address.host, address.port());
    all(session).iter().find(fits).map(|(_, token)| token.login.clone())
}

/// Those for one registry.
fn tokens<'e>(egress: &'e Egress, host: &Host, port: u16) -> Vec<&'e (PathBuf, Token)> {
    let session = &egress.session;
    let is_code_host = || {
        CODE_HOSTS.split_whitespace().any(|text| HostPattern::parse(text).is_ok_and(|hosts| hosts.names(host)))
            || session.lending.remotes.all(session).iter().any(|remote| remote.address.host == *host)
    };
    if matches!(egress.role, SandboxRole::Server(_) | SandboxRole::Agent) {
        return Vec::new();
    }
    all(session).iter().filter(|(_, token)| token.is_for(host, port) && !is_code_host()).collect()
}

pub fn has_token(egress: &Egress, host: &Host, port: u16) -> bool {
    tokens(egress, host, port).iter().any(|(_, token)| token.port.is_some() || port != 22)
}

/// Whether a path is one at which a registry tells of the account or its tokens, or at which git's requests arrive.
fn is_about_more_than_packages(segments: &[String]) -> bool {
    let segments: Vec<_> = segments.iter().map(|segment| segment.to_lowercase()).collect();
    let has = |part: &[&str]| segments.windows(part.len()).any(|window| window == part);
    has(&["-", "user"])
        || has(&["v1", "user"])
        || has(&["v1", "tokens"])
        || has(&["info", "refs"])
        || has(&["git-upload-pack"])
}

/// Sends a request, with the registry's token if it is a download.
pub async fn send(
    egress: &Egress,
    exchange: &mut Exchange<'_, Egress>,
    permit: &Permit,
) -> Result<Response<AnyBody>, Failure> {
    let site = &exchange.site;
    let fits = |(_, token): &&(PathBuf, Token)| {
        (site.encrypted || token.is_plain || site.host.is_loopback()) && exchange.path.below(&token.path).is_some()
    };
    let Some((file, token)) =
        tokens(egress, &site.host, site.port).into_iter().rev().filter(fits).max_by_key(|(_, token)| token.path.len())
    else {
        return exchange.send(permit).await;
    };
    let has_own =
        exchange.has_loan() || (!permit.is_for_download() && exchange.head.headers.contains_key(AUTHORIZATION));
    if has_own || is_about_more_than_packages(exchange.path.segments()) || exchange.objection().await?.is_some() {
        return exchange.send(permit).await;
    }
    egress.session.lending.known.note_readable(&token.login);
    known::lend(&egress.session, exchange, &file.display().to_string(), AUTHORIZATION, &token.login)?;
    let response = exchange.send(&permit.for_download()).await?;
    if file.ends_with("config.toml")
        && exchange.path.as_str().ends_with("/config.json")
        && response.status().is_success()
    {
        return without_demand_for_token(response).await.map_err(|cause| exchange.refuse("request", cause));
    }
    Ok(response)
}

/// Told that a registry needs a token, cargo would not ask it for anything without one.
async fn without_demand_for_token(response: Response<AnyBody>) -> Result<Response<AnyBody>, String> {
    let (mut head, body) = response.into_parts();
    let mut settings = crate::wire::json::parse_json(&proxy::collect(body, "the registry's settings", 1 << 20).await?)?;
    crate::claude::frames::remove(&mut settings, "auth-required");
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, proxy::whole(settings.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(tokens: Vec<Token>) -> Vec<String> {
        let show = |it: Token| format!("{}:{}{} {}", it.host, it.port.unwrap_or(0), it.path, it.login.secret());
        tokens.into_iter().map(show).collect()
    }

    #[test]
    fn each_tools_file_gives_its_tokens_however_it_was_saved() {
        let variables = &|name: &str| (name == "SET").then(|| "set".to_owned());
        for end in ["\n", "\r\n"] {
            let saved = |text: &str| text.replace('\n', end);
            let npm = "//a.test/npm/:_authToken=one\n//b.test:8443/:_authToken = \"${SET}\"\n//c.test/:_authToken=${UNSET}\n\
                       ;//d.test/:_authToken=old\n//e.test/:username=me\n//e.test/:_password=cMOk\n";
            assert_eq!(
                shown(of_npmrc(&saved(npm), variables)),
                ["a.test:443/npm/ one", "b.test:8443/ set", "e.test:443/ pä"]
            );
            let netrc = "# machine x\nmachine a.test\n login me\n password one\ndefault login a password any\nmachine b.test:81 password two\n";
            assert_eq!(shown(of_netrc(&saved(netrc))), ["a.test:0 one", "b.test:81 two"]);
            let pip = "[global]\nindex-url=https://me:p%40ss@a.test/simple\nproxy = http://me:own@proxy.test\n";
            assert_eq!(shown(of_addresses(&saved(pip))), ["a.test:443 p@ss"]);
            let yarn = "npmScopes:\n  own:\n    npmRegistryServer: https://a.test\n    npmAuthToken: one\n";
            assert_eq!(shown(of_yarnrc(&saved(yarn), variables)), ["a.test:443/ one"]);
            let cargo = "[registries.own]\nindex = 'sparse+https://a.test/index/'\n";
            assert_eq!(shown(of_cargo(&saved(cargo), &saved("[registries.own]\ntoken = 'one'\n"))), ["a.test:443 one"]);
        }
    }
}
