//! `gh`. The job has a placeholder, and the user's login is lent for reading this repository. Opening and commenting need
//! a `gh` command that was allowed, and any other change needs a person too.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, LINK};
use hyper::{Method, Response};
use tokio::sync::Mutex;

use super::graphql::{self, Operation, Scope};
use super::known;
use super::logins::Login;
use super::remotes::{self, Direction, RULE, Remote};
use crate::git;
use crate::planner::Environment;
use crate::policy::Lending;
use crate::proxy::{self, AnyBody, EgressPolicy, Exchange, Failure, Permit};
use crate::rule::Host;
use crate::session::network::Egress;
use crate::session::outside::{self, Outside};
use crate::session::{Session, random_id};
use crate::shell::{self, Effect, Wrapper};
use crate::wire::json::parse_json;

const PUBLIC: &str = "github.com";
const MOST_IDS: usize = 100_000;
const LONGEST_REPLY: usize = 32 << 20;
/// The parts of a repository that hold its secrets, or what leads to them.
const GUARDED: [&str; 5] = ["secret", "variables", "keys", "hooks", "runners"];
/// The parts that have such parts of their own.
const GUARDING: [&str; 5] = ["actions", "agents", "codespaces", "dependabot", "environments"];

#[derive(Default)]
pub struct Gh {
    /// The server of the repository, if the user has a login there.
    server: OnceCell<Option<(Host, String)>>,
    /// The placeholders of the `gh` commands that are running.
    writers: RefCell<HashSet<String>>,
    ids: RefCell<HashSet<String>>,
    /// Those of the repositories.
    numbers: RefCell<HashSet<String>>,
    tokens: Mutex<HashMap<Host, String>>,
}

/// The variables in which gh looks for a server's token, first one first.
fn variables(server: &Host) -> [&'static str; 2] {
    let name = server.to_string();
    if name == PUBLIC || name.ends_with(".ghe.com") {
        ["GH_TOKEN", "GITHUB_TOKEN"]
    } else {
        ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
    }
}

fn callers_token(session: &Session, server: &Host) -> Option<String> {
    let policy = session.policy();
    let env = &session.launch.request.env;
    // Such a token is for one server, which only `GH_HOST` names.
    if variables(server)[0] != "GH_TOKEN"
        && env.get("GH_HOST").and_then(|name| Host::parse(name).ok()).as_ref() != Some(server)
    {
        return None;
    }
    let usable = variables(server)
        .into_iter()
        .filter(|name| !policy.env.denies(name) && policy.bounds.excludes_variable(name).is_none());
    usable.filter_map(|name| env.get(name)).next().map(str::to_owned)
}

/// The server, and the placeholder for it.
fn server(session: &Session) -> Option<&(Host, String)> {
    let find = || {
        let places = session.places();
        let directory = places
            .path_in("GH_CONFIG_DIR")
            .map(PathBuf::from)
            .unwrap_or_else(|| crate::planner::settings_file(".config/gh", places));
        let hosts = String::from_utf8_lossy(&git::read(&directory.join("hosts.yml")).unwrap_or_default()).into_owned();
        let has_variable = ["GH_TOKEN", "GITHUB_TOKEN", "GH_HOST"].iter().any(|name| places.variable(name).is_some());
        if hosts.is_empty() && !has_variable {
            return None;
        }
        let has_login = |host: &Host| {
            hosts.lines().any(|line| line.trim_start_matches('\u{feff}').trim_end() == format!("{host}:"))
                || callers_token(session, host).is_some()
        };
        let remotes = session.lending.remotes.all(session).iter().filter(|remote| remote.is_the_workspaces(session));
        let host = remotes.map(|remote| &remote.address.host).find(|host| has_login(host))?;
        Some((host.clone(), format!("corral{}", random_id::<17>().ok()?)))
    };
    if session.policy().git.credentials.value == Lending::Deny {
        None
    } else {
        session.lending.gh.server.get_or_init(find).as_ref()
    }
}

/// A token that the policy gives the job is left as it is.
pub fn set_variables(session: &Session, env: &mut Environment) {
    if let Some((host, placeholder)) = server(session)
        && variables(host).iter().all(|name| env.get(name).is_none())
    {
        env.set(variables(host)[0], placeholder);
        if host.to_string() != PUBLIC {
            env.set("GH_HOST", host.to_string());
        }
    }
}

/// Lets one command's `gh` make changes, for as long as it is kept.
pub struct WriteToken {
    session: Rc<Session>,
    placeholder: String,
}

impl WriteToken {
    /// Puts it into `env`, if `text` runs `gh`, and nothing else that could run the workspace's code.
    pub fn for_command(session: &Rc<Session>, text: &str, cwd: &Path, env: &mut Environment) -> Option<Self> {
        let (host, usual) = session.lending.gh.server.get()?.as_ref()?;
        let variable = variables(host)[0];
        if env.get(variable) != Some(usual) || !text.contains("gh") || !runs_gh_alone(text, cwd, &session.places().home)
        {
            return None;
        }
        let placeholder = format!("corral{}", random_id::<17>().ok()?);
        env.set(variable, &placeholder);
        session.lending.gh.writers.borrow_mut().insert(placeholder.clone());
        Some(Self { session: session.clone(), placeholder })
    }
}

impl Drop for WriteToken {
    fn drop(&mut self) {
        self.session.lending.gh.writers.borrow_mut().remove(&self.placeholder);
    }
}

fn runs_gh_alone(text: &str, cwd: &Path, home: &Path) -> bool {
    let script = shell::analyze(text, cwd, home);
    let is_plain = |(index, command): (usize, &shell::Command)| {
        let runs_others = script.children(Some(index)).next().is_some();
        let is_wrapper = command.wrapper == Wrapper::Transparent || ["sh", "bash"].contains(&command.program());
        let changes_programs = command.assignments.iter().any(|assignment| {
            !assignment.is_harmless() && (!command.words.is_empty() || assignment.name.ends_with("PATH"))
        });
        !changes_programs
            && if runs_others {
                is_wrapper
            } else {
                ["gh", "git", "cd", ""].contains(&command.program()) || command.effect() != Effect::Other
            }
    };
    script.gap.is_none()
        && !script.defines_functions
        && script.commands.iter().any(|command| command.program() == "gh")
        && script.commands.iter().enumerate().all(is_plain)
}

/// The start of the paths of the REST API, if `host` is one of the server's.
fn api_of(server: &Host, host: &Host, port: u16) -> Option<&'static str> {
    let is_cloud = variables(server)[0] == "GH_TOKEN";
    match host.to_string().strip_suffix(&server.to_string()) {
        Some("api." | "uploads.") if is_cloud && port == 443 => Some(""),
        Some("") if !is_cloud && port == 443 => Some("/api/v3"),
        _ => None,
    }
}

pub fn is_server(egress: &Egress, host: &Host, port: u16) -> bool {
    egress.role.borrows_git() && server(&egress.session).is_some_and(|(server, _)| api_of(server, host, port).is_some())
}

/// What a request would do with the user's login.
enum Act {
    Read,
    /// It opens or comments on a pull request or an issue.
    Routine,
    /// It reads something else, which may be public.
    ReadElsewhere,
    /// With the words for a person.
    Other(Direction, String),
}

fn of_rest(exchange: &Exchange<'_, Egress>, api: &str, repositories: &[String], numbers: &HashSet<String>) -> Act {
    let segments = exchange.path.below(api).unwrap_or_default();
    let is_own =
        |owner: &str, name: &str| repositories.iter().any(|own| own.eq_ignore_ascii_case(&format!("{owner}/{name}")));
    let mut queries = url::form_urlencoded::parse(exchange.head.uri.query().unwrap_or_default().as_bytes())
        .filter(|(name, _)| name == "q");
    let line = format!("{} {}", exchange.head.method, exchange.path.as_str());
    match (&exchange.head.method, &segments[..]) {
        (&Method::GET | &Method::HEAD, ["repos", owner, name, rest @ ..]) if is_own(owner, name) => {
            if is_guarded(rest) { Act::Other(Direction::Fetch, line) } else { Act::Read }
        }
        (&Method::GET, ["repositories", number, rest @ ..]) if numbers.contains(*number) => {
            if is_guarded(rest) {
                Act::Other(Direction::Fetch, line)
            } else {
                Act::Read
            }
        }
        (&Method::GET | &Method::HEAD, [] | ["user" | "meta" | "rate_limit"]) => Act::Read,
        (&Method::GET, ["search", "issues" | "code" | "commits"])
            if queries.next().is_some_and(|(_, query)| graphql::is_search_within(&query, repositories))
                && queries.next().is_none() =>
        {
            Act::Read
        }
        (&Method::GET | &Method::HEAD, _) => Act::ReadElsewhere,
        (&Method::POST, ["repos", owner, name, rest @ ..]) if is_own(owner, name) && opens_or_comments(rest) => {
            Act::Routine
        }
        _ => Act::Other(Direction::Push, line),
    }
}

fn is_guarded(path: &[&str]) -> bool {
    let depth = if path.first().is_some_and(|first| GUARDING.contains(&first.to_lowercase().as_str())) { 3 } else { 1 };
    path.iter().take(depth).any(|part| GUARDED.iter().any(|word| part.to_lowercase().contains(word)))
}

/// GitHub's link to a next page names the repository by its number.
fn repository_number(response: &Response<AnyBody>) -> Option<String> {
    let link = response.headers().get(LINK)?.to_str().ok()?;
    let address = url::Url::parse(link.strip_prefix('<')?.split('>').next()?).ok()?;
    let path = address.path().trim_start_matches("/api/v3");
    Some(path.strip_prefix("/repositories/")?.split('/').next()?.to_owned())
}

fn opens_or_comments(path: &[&str]) -> bool {
    matches!(path, ["issues" | "pulls"] | ["issues" | "pulls", _, "comments"] | ["pulls", _, "comments", _, "replies"])
}

fn is_graphql(exchange: &Exchange<'_, Egress>) -> bool {
    exchange.head.method == Method::POST
        && ["/graphql", "/api/graphql"].contains(&exchange.path.as_str())
        && exchange.head.uri.query().is_none()
}

/// The server gets the request as it was read here.
async fn read_operation(exchange: &mut Exchange<'_, Egress>) -> Result<Option<Operation>, Failure> {
    let Ok(request) = parse_json(&exchange.content().await?) else { return Ok(None) };
    exchange.set_content(serde_json::json!({"query": request["query"], "variables": request["variables"]}).to_string());
    exchange.head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(Operation::read(&request))
}

/// With a token that the policy gives or lends, a query is a download, as a `GET` is.
async fn query_with_own_token(
    egress: &Egress,
    exchange: &mut Exchange<'_, Egress>,
) -> Result<Option<Response<AnyBody>>, Failure> {
    let rules = egress.rules();
    let Some(entry) = rules.network.fetch_entry(&exchange.site.host, exchange.site.port) else { return Ok(None) };
    if exchange.listed_permit().await?.is_some()
        || read_operation(exchange).await?.is_none_or(|operation| operation.is_mutation)
    {
        return Ok(None);
    }
    let reason = "It is a GraphQL query, with a token of yours.".into();
    let event =
        crate::audit::Network { reason, rule: Some(entry.value.to_string()), download: true, ..exchange.event() };
    exchange.send(&Permit::of_lists(event)).await.map(Some)
}

pub async fn answer(
    egress: &Egress,
    exchange: &mut Exchange<'_, Egress>,
) -> Result<Option<Response<AnyBody>>, Failure> {
    if exchange.has_loan() {
        return if is_graphql(exchange) { query_with_own_token(egress, exchange).await } else { Ok(None) };
    }
    let session = &egress.session;
    let gh = &session.lending.gh;
    let Some((server, usual)) = server(session) else { return Ok(None) };
    let Some(login) = exchange.head.headers.get(AUTHORIZATION).and_then(Login::parse) else { return Ok(None) };
    let is_from_command = gh.writers.borrow().contains(login.secret());
    if !is_from_command && login.secret() != usual {
        return Ok(None);
    }
    // Elsewhere it would only make a public read fail.
    exchange.head.headers.remove(AUTHORIZATION);
    let api = if exchange.site.encrypted { api_of(server, &exchange.site.host, exchange.site.port) } else { None };
    let own: Vec<&Remote> = remotes::candidates(egress)
        .iter()
        .filter(|it| it.address.host == *server && it.is_the_workspaces(session))
        .collect();
    let (Some(api), Some(remote)) = (api, own.iter().min_by_key(|remote| remote.is_only_fetched)) else {
        return Ok(None);
    };
    let repositories: Vec<_> = own.iter().map(|remote| remote.address.repository().to_owned()).collect();

    let operation = if is_graphql(exchange) { read_operation(exchange).await? } else { None };
    let act = match &operation {
        None => of_rest(exchange, api, &repositories, &gh.numbers.borrow()),
        Some(operation) => match (
            operation.is_within(&Scope { repositories: &repositories, ids: &gh.ids.borrow() }),
            operation.is_mutation,
        ) {
            (true, false) => Act::Read,
            (true, true) => Act::Routine,
            (false, false) => {
                Act::Other(Direction::Fetch, format!("a query of {} beyond this repository", operation.names()))
            }
            (false, true) => Act::Other(Direction::Push, operation.names()),
        },
    };
    let direction = match &act {
        Act::ReadElsewhere => return Ok(None),
        Act::Read => Direction::Fetch,
        Act::Routine => Direction::Push,
        Act::Other(direction, _) => *direction,
    };
    if !is_from_command && !matches!(act, Act::Read) {
        let reason = format!(
            "Your login on {server} is lent to a script only for reading {}. Run `gh` as a command of its own.",
            remote.address
        );
        return Err(exchange.refuse(RULE, reason));
    }
    if operation.is_none() && direction == Direction::Fetch && exchange.objection().await?.is_some() {
        return Ok(None);
    }
    let event = remotes::authorize(egress, remote, direction, exchange.event())
        .await
        .map_err(|denial| remotes::refuse(egress, denial))?;
    if let Act::Other(_, what) = &act {
        let details = exchange.short_content().await?;
        exchange.ask(RULE, format!("With your login on {server}, {what} needs a person."), details).await?;
    }
    let token = token(session, server)
        .await
        .map_err(|cause| exchange.refuse(RULE, format!("Your gh login cannot be lent: {cause}.")))?;
    exchange.drop_own_logins();
    known::lend(session, exchange, RULE, AUTHORIZATION, &Login::Token { scheme: "token ".into(), token })?;
    let response = exchange.send(&Permit::of_user(event)).await?;
    if matches!(act, Act::Read) {
        gh.numbers.borrow_mut().extend(repository_number(&response));
    }
    let (Some(operation), Act::Read | Act::Routine) = (operation, act) else { return Ok(Some(response)) };
    let (head, body) = response.into_parts();
    let bytes = proxy::collect(body, "GitHub's reply", LONGEST_REPLY)
        .await
        .map_err(|cause| exchange.refuse("request", cause))?;
    let mut ids = gh.ids.borrow_mut();
    if ids.len() < MOST_IDS {
        ids.extend(operation.ids_in(&parse_json(&bytes).unwrap_or_default()["data"]));
    }
    Ok(Some(Response::from_parts(head, proxy::whole(bytes))))
}

async fn token(session: &Session, server: &Host) -> Result<String, String> {
    let mut tokens = session.lending.gh.tokens.lock().await;
    if let Some(token) = tokens.get(server).cloned().or_else(|| callers_token(session, server)) {
        return Ok(token);
    }
    let mut command = Outside::new(&session.policy(), session.places()).command(&[
        "gh",
        "auth",
        "token",
        "--hostname",
        &server.to_string(),
    ])?;
    // The policy has kept these back.
    for name in variables(server) {
        command.env_remove(name);
    }
    let token = String::from_utf8_lossy(&outside::output(command, b"").await?).trim().to_owned();
    Ok(tokens.entry(server.clone()).or_insert(token).clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_guarded_by_its_place_and_not_by_a_branchs_name() {
        let guarded = |path: &str| is_guarded(&path.split('/').collect::<Vec<_>>());
        assert!(
            ["keys", "actions/organization-secrets", "environments/live/Secrets", "secret-scanning/alerts"]
                .into_iter()
                .all(guarded)
        );
        assert!(!["branches/keys", "git/trees/hooks", "contents/secrets", "actions/runs"].into_iter().any(guarded));
    }

    #[test]
    fn a_write_is_for_a_command_that_runs_no_other_code() {
        let is_alone = |text| runs_gh_alone(text, "/ws".as_ref(), "/home/u".as_ref());
        for text in [
            "gh pr create --title x --body \"$(cat <<'EOF'\nText\nEOF\n)\"",
            "git push -u origin HEAD && gh pr create --fill 2>&1 | tail -1",
            "sh -c 'cd sub; timeout 9 gh issue comment 1 -b hello'",
        ] {
            assert!(is_alone(text), "{text}");
        }
        for text in [
            "npm test && gh pr create",
            "./gh pr create",
            "bash open.sh # gh",
            "PATH=. gh pr create",
            "PATH=.; gh pr create",
            "gh() { x; }; gh",
        ] {
            assert!(!is_alone(text), "{text}");
        }
    }
}
