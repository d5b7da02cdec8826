//! Carries what the providers' libraries ask for to a [`Host`], which need not be `Send` as they are.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use http::{Request, Response};
use reqsign_core::{CommandExecute, CommandOutput, Error, FileRead, HttpSend};
use tokio::sync::{mpsc, oneshot};

pub trait Host {
    fn request(&self, request: Request<Bytes>) -> impl Future<Output = Result<Response<Bytes>, String>>;
    /// Returns what the program prints, if it succeeds.
    fn run(&self, words: &[String]) -> impl Future<Output = Result<Vec<u8>, String>>;
    /// Runs a line of shell whose output is for the person.
    fn sign_in(&self, line: &str) -> impl Future<Output = Result<(), String>>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
}

type Answer<T> = oneshot::Sender<Result<T, String>>;

enum Errand {
    Request(Box<Request<Bytes>>, Answer<Response<Bytes>>),
    Run(Vec<String>, Answer<Vec<u8>>),
    Read(PathBuf, Answer<Option<Vec<u8>>>),
}

#[derive(Clone, Debug)]
pub struct Errands(mpsc::UnboundedSender<Errand>);

pub struct Desk(mpsc::UnboundedReceiver<Errand>);

pub fn pair() -> (Errands, Desk) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Errands(sender), Desk(receiver))
}

impl Desk {
    /// Runs the errands of `work`. It ends at a program that fails or a file that cannot be used, since a chain of
    /// sources would go on to another identity.
    pub async fn serve<T>(
        &mut self,
        host: &impl Host,
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        while self.0.try_recv().is_ok() {}
        let mut unreached = None;
        let run_errands = async {
            while let Some(errand) = self.0.recv().await {
                match errand {
                    Errand::Request(request, answer) => {
                        let response = host.request(*request).await;
                        unreached = unreached.take().or(response.as_ref().err().cloned());
                        let _ = answer.send(response);
                    }
                    Errand::Run(words, answer) => _ = answer.send(Ok(host.run(&words).await?)),
                    Errand::Read(path, answer) => match host.read(&path) {
                        Ok(bytes) => _ = answer.send(Ok(Some(bytes))),
                        Err(error) if error.kind() == io::ErrorKind::NotFound => _ = answer.send(Ok(None)),
                        Err(error) => return Err(format!("{}: {error}", path.display())),
                    },
                }
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            failure = run_errands => failure,
        };
        outcome.map_err(|cause| unreached.map_or(cause.clone(), |first| format!("{cause} ({first})")))
    }
}

impl Errands {
    async fn ask<T>(&self, errand: impl FnOnce(Answer<T>) -> Errand) -> Result<T, String> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(errand(answer));
        answered.await.map_err(|error| error.to_string())?
    }

    pub async fn request(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        self.ask(|answer| Errand::Request(request.into(), answer)).await
    }

    pub async fn run(&self, words: Vec<String>) -> Result<Vec<u8>, String> {
        self.ask(|answer| Errand::Run(words, answer)).await
    }

    /// Without a byte-order mark.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let bytes = self.ask(|answer| Errand::Read(path.into(), answer)).await?;
        let bytes = bytes.ok_or_else(|| format!("{path} does not exist"))?;
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    }
}

impl HttpSend for Errands {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        self.request(request).await.map_err(Error::unexpected)
    }
}

impl FileRead for Errands {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let missing = |cause| Error::unexpected(cause).with_source(io::Error::from(io::ErrorKind::NotFound));
        self.read(path).await.map_err(missing)
    }
}

impl CommandExecute for Errands {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let words = [program].iter().chain(arguments).map(|word| word.to_string()).collect();
        let stdout = self.run(words).await.map_err(Error::unexpected)?;
        Ok(CommandOutput { status: 0, stdout, stderr: Vec::new() })
    }
}
