//! Reads the files, runs the programs and makes the requests that a cloud's credentials need.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use hyper::{Request, Response};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use super::Cloud;
use crate::claude::providers;
use crate::planner::Environment;
use crate::policy::{Places, Policy};
use crate::proxy::{Identity, Upstream, collect, whole};
use crate::session::log::Log;
use crate::session::outside::{self, Outside};

const PATIENCE: Duration = Duration::from_secs(20);
/// A machine that is not in that cloud has no server of metadata, and may say nothing.
const METADATA_PATIENCE: Duration = Duration::from_secs(3);
const SIGN_IN_PATIENCE: Duration = Duration::from_secs(180);
const LONGEST_REPLY: usize = 1 << 20;

pub struct Ways {
    pub usual: Upstream,
    /// Past any proxy, to this machine's own servers of metadata.
    direct: Upstream,
}

impl Ways {
    pub fn new(env: &Environment, identity: Option<Identity>) -> Self {
        let bundle: Vec<_> = env.get("AWS_CA_BUNDLE").map(Into::into).into_iter().collect();
        let mut usual = Upstream::from_env(env).trusting(move || bundle.clone());
        if let Some(identity) = identity {
            usual = usual.identified_by(identity);
        }
        Self { usual, direct: Upstream::from_env(&Environment::default()) }
    }
}

pub struct Host<'a> {
    pub cloud: &'a Cloud,
    pub policy: &'a Policy,
    pub places: &'a Places,
    /// `None` before the session has started.
    pub log: Option<&'a Log>,
}

impl Host<'_> {
    fn command(&self, words: &[&str]) -> Result<Command, String> {
        let outside = Outside::new(self.policy, self.places);
        let mut command = outside.command(words)?;
        let variables = self.cloud.env.matching(providers::VARIABLES.split_whitespace());
        command.envs(variables.iter().filter(|(_, value)| outside.check(value).is_ok()));
        Ok(command)
    }

    async fn show(&self, output: Option<impl AsyncRead + Unpin>) -> Option<()> {
        let mut lines = BufReader::new(output?.take(64 << 10)).lines();
        loop {
            self.log?.tell_at_once(&lines.next_line().await.ok()??, true);
        }
    }
}

impl corral_cloud::Host for Host<'_> {
    async fn request(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let Ways { usual, direct } = &self.cloud.ways;
        let is_metadata = request.uri().scheme_str() == Some("http");
        let (way, patience) = if is_metadata { (direct, METADATA_PATIENCE) } else { (usual, PATIENCE) };
        let server = request.uri().host().unwrap_or_default().to_owned();
        let exchange = async {
            let (head, body) = way.send(request.map(whole)).await.map_err(|error| error.to_string())?.into_parts();
            Ok(Response::from_parts(head, collect(body, "its reply", LONGEST_REPLY).await?))
        };
        let answer = timeout(patience, exchange).await.unwrap_or_else(|_| Err(format!("{server} does not answer")));
        if !answer.as_ref().is_ok_and(|response: &Response<Bytes>| !response.status().is_server_error()) {
            self.cloud.has_outage.set(true);
        }
        answer
    }

    async fn run(&self, words: &[String]) -> Result<Vec<u8>, String> {
        outside::output(self.command(&words.iter().map(String::as_str).collect::<Vec<_>>())?, b"").await
    }

    async fn sign_in(&self, line: &str) -> Result<(), String> {
        let mut child = self.command(&["sh", "-c", line])?.spawn().map_err(|error| error.to_string())?;
        let shown = futures_lite::future::zip(self.show(child.stdout.take()), self.show(child.stderr.take()));
        let ended = futures_lite::future::or(async { (shown.await, std::future::pending().await).1 }, child.wait());
        match timeout(SIGN_IN_PATIENCE, ended).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            _ => Err(format!("`{line}` did not sign you in. Run it yourself")),
        }
    }

    /// Such a file can name a program to run, or another file to send somewhere.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let path = self.places.cwd.join(path);
        path.metadata()?;
        Outside::new(self.policy, self.places).check_path(&path).map_err(io::Error::other)?;
        crate::git::read(&crate::paths::resolve(&path)).ok_or_else(|| io::Error::other("it cannot be read"))
    }
}
