//! Reads the tokens in the settings of package managers.

use serde_json::Value;
use url::Url;

use super::logins::Login;
use crate::rule::{Host, HostPattern};

#[derive(Debug, PartialEq)]
pub struct Token {
    pub host: Host,
    /// `.netrc` names none.
    pub port: Option<u16>,
    /// It is for the paths below this one.
    pub path: String,
    /// The user's own tool sends it without TLS.
    pub is_plain: bool,
    pub login: Login,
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

    pub fn is_for(&self, host: &Host, port: u16) -> bool {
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

pub fn of_npmrc(text: &str, variables: Variables<'_>) -> Vec<Token> {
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

pub fn of_yarnrc(text: &str, variables: Variables<'_>) -> Vec<Token> {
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

pub fn of_netrc(text: &str) -> Vec<Token> {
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
pub fn of_addresses(text: &str) -> Vec<Token> {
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

pub fn of_cargo(settings: &str, credentials: &str) -> Vec<Token> {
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

pub fn of_maven(text: &str, variables: Variables<'_>) -> Vec<Token> {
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
