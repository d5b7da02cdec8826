//! `corral mcp login` and `logout`: a remote server's OAuth login.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::Ipv4Addr;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use hyper::StatusCode;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;

use super::{Outcome, PolicyChoice};
use crate::claude::layers;
use crate::claude::sdk_options::SdkOptions;
use crate::mcp::LoginFile;
use crate::mcp::authorization::{Authorization, Choices, Client};
use crate::planner::Environment;
use crate::policy::{McpTransport, Places, Sources};
use crate::printing::printable;
use crate::proxy::{self, Upstream};
use crate::session::random_id;

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Log in to a remote server in your browser. No sandbox sees the tokens
    #[command(after_help = "A client's secret, if it has one, is read from MCP_CLIENT_SECRET.")]
    Login {
        #[command(flatten)]
        server: Server,
        /// A client that is registered with the server already
        #[arg(long, value_name = "ID")]
        client_id: Option<String>,
        /// The port of http://localhost:PORT/callback [default: any that is free]
        #[arg(long)]
        port: Option<u16>,
        /// What to ask for [default: what the server offers]
        #[arg(long)]
        scope: Option<String>,
        /// Only print the address to open
        #[arg(long)]
        no_browser: bool,
    },
    /// Forget a remote server's tokens
    Logout(Server),
}

#[derive(clap::Args)]
pub struct Server {
    #[command(flatten)]
    policy: PolicyChoice,
    /// The server's name, or its address if a program defines it
    #[arg(value_name = "NAME|URL")]
    name: String,
}

impl Server {
    /// Its address, and the `oauth` of its definition.
    fn find(&self, places: &Places) -> Result<(String, Value), Box<dyn Error>> {
        if self.name.contains("://") {
            return Ok((self.name.clone(), Value::Null));
        }
        let options = SdkOptions { is_for_agent: true, ..SdkOptions::default() };
        let layered = layers::effective(&Sources::load(self.policy.get(), places)?, places, &options)?;
        let env = Environment::of(places).iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let launch = layered.policy.mcp.get(&self.name).map(|server| server.launch(&env)).transpose()?.flatten();
        match launch.map(|launch| launch.transport) {
            Some(McpTransport::Http { url, .. }) => Ok((url, layered.server_options[&self.name]["oauth"].clone())),
            _ => Err(format!(
                "no remote server is called {} here. Give its address, or the --policy that has it",
                self.name
            )
            .into()),
        }
    }
}

impl Command {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        match self {
            Self::Logout(server) => {
                let had_one = LoginFile::of(&places, &server.find(&places)?.0).remove()?;
                eprintln!("{}", if had_one { "Logged out." } else { "There was no login." });
            }
            Self::Login { server, client_id, port, scope, no_browser } => {
                let (url, oauth) = server.find(&places)?;
                let client_id = client_id.or(oauth["clientId"].as_str().map(str::to_owned));
                let scope = scope.or(oauth["scopes"].as_str().map(str::to_owned));
                let port = port.or(oauth["callbackPort"].as_u64().and_then(|port| port.try_into().ok()));
                let env = Environment::of(&places);
                let client_secret = env.get("MCP_CLIENT_SECRET").map(str::to_owned);
                let client =
                    client_id.map(|client_id| Client { client_id, client_secret, token_endpoint_auth_method: None });
                let log_in = async {
                    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await?;
                    let redirect = format!("http://localhost:{}/callback", listener.local_addr()?.port());
                    let choices =
                        Choices { client, scope, redirect, state: random_id::<16>()?, verifier: random_id::<32>()? };
                    let upstream = Upstream::from_env(&env);
                    let authorization = Authorization::begin(&upstream, &url, choices).await?;
                    show(authorization.page.as_str(), no_browser);
                    let query = tokio::time::timeout(PATIENCE, await_browser(listener, &authorization)).await;
                    let query = query.map_err(|_| "no browser came back in 10 minutes")??;
                    Ok(authorization.finish(&upstream, &query).await?)
                };
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let login: Result<_, Box<dyn Error>> = tokio::task::LocalSet::new().block_on(&runtime, log_in);
                let login = login.map_err(|cause| format!("cannot log in to {}: {cause}", server.name))?;
                LoginFile::of(&places, &url).write(&login)?;
                eprintln!("Logged in. Sessions use and renew this login from their next request.");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(page: &str, no_browser: bool) {
    eprintln!("Open this address to log in:");
    println!("{}", printable(page));
    if !no_browser {
        // Without a desktop, the person has the address.
        let _ = tokio::process::Command::new("xdg-open")
            .arg(page)
            .current_dir("/")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}

/// The query of the request that answers the login. Any other request to the port is passed over.
async fn await_browser(listener: TcpListener, authorization: &Authorization) -> io::Result<String> {
    let (sender, mut queries) = tokio::sync::mpsc::unbounded_channel::<String>();
    loop {
        tokio::select! {
            Some(query) = queries.recv() => {
                if authorization.is_answered_by(&query) {
                    return Ok(query);
                }
            }
            accepted = listener.accept() => {
                let sender = sender.clone();
                let service = service_fn(move |request: hyper::Request<_>| {
                    let _ = sender.send(request.uri().query().unwrap_or_default().to_owned());
                    let page = proxy::answer(StatusCode::OK, "text/plain; charset=utf-8", "You can go back to the terminal.\n");
                    std::future::ready(Ok::<_, Infallible>(page))
                });
                tokio::task::spawn_local(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(accepted?.0), service));
            }
        }
    }
}
