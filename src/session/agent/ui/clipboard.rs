//! Gives the UI the image on the user's clipboard, as `xclip` would. It gets no text, and cannot set the clipboard.

use std::os::fd::OwnedFd;

use tokio::io::AsyncWriteExt;

use super::super::super::outside::{self, Outside};
use super::super::Agent;
use crate::sandbox::stub::ShellRequest;
use crate::wire::lines;

const IMAGE_TYPES: [&str; 5] = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp"];
const LIST: &str = "TARGETS";

pub async fn paste(agent: &Agent, request: &ShellRequest, output: OwnedFd) -> Result<(), String> {
    agent.ui.on_key_press()?;
    let has = |word: &str| request.arguments.iter().any(|argument| argument == word);
    let wanted = IMAGE_TYPES.into_iter().chain([LIST]).find(|kind| has(kind) && has("-o"));
    let wanted = wanted.ok_or("only an image can be pasted")?;
    let is_wayland = agent.session.launch.request.env.get("WAYLAND_DISPLAY").is_some();
    let words: &[&str] = match wanted {
        LIST if is_wayland => &["wl-paste", "--list-types"],
        _ if is_wayland => &["wl-paste", "--type", wanted],
        _ => &["xclip", "-selection", "clipboard", "-o", "-t", wanted],
    };
    let command = Outside::new(&agent.session.policy(), agent.session.places()).command(words)?;
    let content = outside::output(command, b"").await?;
    async { lines::writer(output)?.write_all(&content).await }.await.map_err(|error| error.to_string())
}
