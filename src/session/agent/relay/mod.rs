//! Relays stream-json between a client and the agent CLI, and puts the gate between them.
//!
//! Without a client, as with `-p` or `LaunchAgent`, the relay sends the prompt and prints the outcome itself. `machine`
//! holds the protocol and does no I/O. `driver` feeds it events and performs its actions.

mod backlog;
mod driver;
mod input;
mod machine;
mod mentions;
mod printer;
mod steering;
mod wire;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_local;

use self::driver::Relay;
pub use self::input::Opening;
use self::machine::{Event, Machine, Settings};
use self::printer::Printer;
use self::wire::Wire;
use super::Agent;
use super::options::ClientOptions;
use crate::planner::AGENT_STATE;
use crate::session::lifetime::{self, Ending};
use crate::session::terminal::Filter;
use crate::session::{Error, orders};
use crate::wire::lines;

pub async fn run(
    agent: &Rc<Agent>,
    opening: Opening,
    client_options: ClientOptions,
    keep_open: bool,
) -> Result<Ending, Error> {
    let session = &agent.session;
    // Sockets, because another process could open a pipe again through /proc.
    let connect = || -> io::Result<_> {
        let (input, its_input) = UnixStream::pair()?;
        let (output, its_output) = UnixStream::pair()?;
        let (errors, its_errors) = UnixStream::pair()?;
        Ok((
            [its_input, its_output, its_errors],
            lines::writer(input.into())?,
            lines::reader(output.into())?,
            lines::reader(errors.into())?,
        ))
    };
    let (its_streams, input, output, errors) = connect().map_err(Error::system("connect the agent"))?;
    let process = agent.cli.sandbox.spawn(agent.cli.program.clone(), its_streams.each_ref().map(AsFd::as_fd))?;
    drop(its_streams);

    let env = &session.launch.request.env;
    let usual_state_dir = env.get("HOME").map(|home| Path::new(home).join(AGENT_STATE));
    let invocation = &client_options.invocation;
    let machine = Machine::new(Settings {
        has_client: opening.rest.is_some(),
        keep_open,
        client_answers: invocation.client_answers,
        client_reads_state: env.get("CLAUDE_CODE_SDK_READS_SESSION_STATE").is_some(),
        confirmations: client_options.confirmations.clone(),
        first_servers: client_options.servers(),
        home: session.places().home.clone(),
        callers_state_dir: env.get("CLAUDE_CONFIG_DIR").map(Into::into).or(usual_state_dir),
    });
    let filter_if = |is_terminal: bool| if is_terminal { Some(Filter::new(env)) } else { None };
    let to_cli = Wire::new(input, None);
    let to_client = Wire::new(tokio::io::stdout(), filter_if(io::stdout().is_terminal()));
    let printer = Printer::new(invocation.output, invocation.verbose, io::stdout().is_terminal());
    let relay = Rc::new(Relay::new(agent.clone(), machine, printer, to_cli, to_client));
    relay.report(Event::Started { initialize: opening.initialize, first: opening.first });
    if let Some(stream) = opening.rest {
        spawn_local(relay.clone().put_questions_to_client());
        spawn_local(relay.clone().read_client(stream));
    }
    let reader = spawn_local(relay.clone().read_cli(output));
    let diagnostics = spawn_local(pass_on_errors(errors, filter_if(io::stderr().is_terminal())));
    orders::obey(session, Some(steering::through(relay.clone())));

    let ending = lifetime::wait(session, &process, None).await;
    session.sandboxes.each(crate::sandbox::Sandbox::end);
    let finish_output = async {
        let _ = reader.await;
        let _ = diagnostics.await;
        relay.print_outcome().await;
    };
    tokio::select! {
        () = finish_output => {}
        // A client that reads no more must not keep us.
        _ = session.signals.next() => {}
    }
    Ok(relay.explain_ending(ending))
}

/// Copies the CLI's standard error to ours. `filter` is for a terminal.
async fn pass_on_errors(mut errors: impl AsyncRead + Unpin, mut filter: Option<Filter>) -> io::Result<()> {
    let mut stderr = tokio::io::stderr();
    let mut buffer = [0; 8192];
    while let length @ 1.. = errors.read(&mut buffer).await? {
        match &mut filter {
            Some(filter) => stderr.write_all(&filter.apply(&buffer[..length])).await?,
            None => stderr.write_all(&buffer[..length]).await?,
        }
        stderr.flush().await?;
    }
    Ok(())
}
