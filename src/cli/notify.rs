//! `corral notify`: puts the daemon's questions to the desktop.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Write};

use futures_lite::StreamExt;
use zbus::{Proxy, Variant};

use super::listings::{choices, question_lines};
use crate::daemon::client::Client;
use crate::daemon::rows::ApprovalRow;
use crate::printing::{abridged, printable};

const DESKTOP: &str = "org.freedesktop.Notifications";
/// Desktops cut a longer text short, and nobody should allow what they could not read.
const LONGEST_SHOWN: usize = 400;
/// Each choice, then its label.
const BUTTONS: [[&str; 2]; 3] = [["allow", "Allow once"], ["allow-session", "Allow for the session"], ["deny", "Deny"]];

pub fn run(client: &Client) -> Result<(), Box<dyn Error>> {
    client.runtime.block_on(async {
        let bus = zbus::connection::Builder::session().build().await;
        let bus =
            bus.map_err(|cause| format!("cannot reach the desktop's bus: {cause}. Use `corral watch` instead"))?;
        let desktop = Proxy::new(&bus, DESKTOP, "/org/freedesktop/Notifications", DESKTOP).await?;
        let mut pressed = desktop.receive_signal("ActionInvoked").await?;
        let mut feed = client.feed().await?;
        // The question of each notification.
        let mut shown = HashMap::<u32, String>::new();
        loop {
            let waiting = client.watch().await.unwrap_or_default();
            for (number, _) in shown.extract_if(|_, id| !waiting.iter().any(|approval| approval.row.id == *id)) {
                let _ = desktop.call_noreply("CloseNotification", &number).await;
            }
            for approval in &waiting {
                if !shown.values().any(|id| approval.row.id == *id) {
                    let number =
                        show(&desktop, &approval.row).await.map_err(|cause| format!("cannot notify: {cause}"))?;
                    shown.insert(number, approval.row.id.clone());
                }
            }
            tokio::select! {
                changed = feed.changed() => changed?,
                signal = pressed.next() => {
                    let (number, choice): (u32, String) = signal.ok_or("the desktop has gone")?.body().deserialize()?;
                    if let Some(id) = shown.get(&number)
                        && let Err(error) = client.ask::<()>(None, "Answer", &(id, choice)).await
                    {
                        writeln!(io::stderr(), "corral: {}", printable(&error.to_string()))?;
                    }
                }
            }
        }
    })
}

async fn show(desktop: &Proxy<'_>, approval: &ApprovalRow) -> zbus::Result<u32> {
    let short = |text: &str| printable(&abridged(text, 120));
    let mut call = question_lines(approval).join("\n");
    let mut offered = choices(approval);
    if call.chars().count() > LONGEST_SHOWN {
        call = format!("{}\nRun `corral watch` to read all of it.", abridged(&call, 200));
        offered = &["deny"];
    }
    let summary = format!("Corral: allow {}?", short(&approval.tool_name).replace(['<', '>', '&'], "_"));
    let body =
        format!("{call}\n{}\n{} in {}", short(&approval.reason), short(&approval.user), short(&approval.workspace));
    let body = body.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let buttons: Vec<_> = BUTTONS.into_iter().filter(|[choice, _]| offered.contains(choice)).flatten().collect();
    let hints = HashMap::from([("urgency", Variant::U8(2))]);
    desktop.call("Notify", &("Corral", 0_u32, "dialog-question", summary, body, buttons, hints, 0_i32)).await
}
