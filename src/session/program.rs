//! A session that runs one program, with no gate: the sandbox alone holds it.

use std::ffi::OsString;

use super::enclosure::UnfinishedEnclosure;
use super::hints::{self, Failed};
use super::launch::Launch;
use super::lending::WriteToken;
use super::terminal::{self, Terminal};
use super::{Error, Session, Summary, lifetime, orders};
use crate::claude::layers;
use crate::claude::sdk_options::SdkOptions;
use crate::engine::Engine;
use crate::sandbox::{Plan, Program};

/// `amend` may add to the sandbox's plan.
pub async fn run(launch: Launch, argv: Vec<OsString>, amend: impl Fn(&mut Plan)) -> Result<Summary, Error> {
    let layered = layers::effective(&launch.sources, &launch.request.places, &SdkOptions::default())?;
    let begin = |session: &Session| UnfinishedEnclosure::begin(session, &terminal::plain_streams(), &amend);
    Session::run(launch, SdkOptions::default(), &layered, begin, async |session, enclosure| {
        orders::obey(&session, None);
        let terminal = Terminal::attach(&session, &enclosure.sandbox)?;
        let words: Vec<_> =
            argv.iter().map(|word| format!("'{}'", word.to_string_lossy().replace('\'', "'\\''"))).collect();
        let mut env = enclosure.env.clone();
        let _gh = WriteToken::for_command(&session, &words.join(" "), &session.places().cwd, &mut env);
        let earlier_output = rustix::fs::fstat(rustix::stdio::stderr()).map_or(0, |found| found.st_size as u64);
        let process = terminal.spawn(&enclosure.sandbox, Program { env: env.into(), ..enclosure.program(argv) })?;
        let ending = lifetime::wait(&session, &process, Some(&terminal)).await;
        hints::of_kills(&session, &enclosure);
        if (1..=127).contains(&ending.status) && ending.status != lifetime::OUT_OF_TIME {
            let failed = Failed {
                session: &session,
                enclosure: &enclosure,
                engine: &Engine::new(session.policy()),
                text: &words.join(" "),
                env: &enclosure.env,
                errors: rustix::stdio::stderr(),
                earlier_output,
                cwd: &session.places().cwd,
            };
            failed.infer(0);
        }
        enclosure.sandbox.end();
        drop(terminal);
        enclosure.close(&session).await;
        Ok(ending)
    })
    .await
}
