//! A session that runs one program, with no gate: the sandbox alone holds it.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;

use super::enclosure::Enclosure;
use super::{Error, Launch, Session, lifetime};
use crate::channel::Channel;
use crate::policy::Stack;

pub async fn run(argv: Vec<OsString>, launch: Launch, daemon: Option<Channel>) -> Result<u8, Error> {
    let effective = Stack::new(&launch.sources, launch.places.anchors())?.resolve()?;
    Session::run(launch, daemon, effective, async |session| {
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        let enclosure = Enclosure::open(&session, &streams, |_| {})?;
        let process = enclosure.sandbox.spawn(enclosure.program(argv), streams)?;
        let ending = lifetime::wait(&session, &process).await;
        enclosure.close().and(ending)
    })
    .await
}
