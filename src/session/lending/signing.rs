//! Signs commits and tags with the user's own program and key, outside the sandbox. It signs nothing else.

use std::io::Write;
use std::os::fd::OwnedFd;

use tokio::io::AsyncWriteExt;

use super::remotes::RULE;
use crate::audit::{Event, NoticeKind};
use crate::git::ObjectFormat;
use crate::policy::Lending;
use crate::session::network::{Egress, SandboxRole};
use crate::session::outside::{self, Outside};
use crate::wire::lines;

/// `commit` or `tag`, if the bytes are one as git writes it before it has a signature.
fn kind_of(payload: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(payload);
    let (head, _) = text.split_once("\n\n")?;
    let headers: Vec<_> = head
        .split('\n')
        .filter(|line| !line.starts_with(' '))
        .map(|line| line.split_once(' '))
        .collect::<Option<_>>()?;
    let (_, id) = headers.first()?;
    let mut names: Vec<_> = headers.iter().map(|(name, _)| *name).collect();
    names.retain(|name| !["parent", "encoding", "mergetag"].contains(name));
    match names[..] {
        _ if ![ObjectFormat::Sha1, ObjectFormat::Sha256].iter().any(|format| format.is_id(id)) => None,
        ["tree", "author", "committer"] if head.starts_with("tree ") => Some("commit"),
        ["object", "type", "tag", "tagger"] if head.starts_with("object ") => Some("tag"),
        _ => None,
    }
}

/// `format` is git's `gpg.format`. The payload comes on the first stream, and the signature goes to the second.
pub async fn sign(egress: &Egress, format: &str, [input, output, errors]: [OwnedFd; 3]) -> Result<(), String> {
    let session = &egress.session;
    let policy = session.policy();
    let lending = &policy.git.credentials;
    if lending.value == Lending::Deny || matches!(egress.role, SandboxRole::Server(_)) {
        return Err(format!(
            "{RULE} ({}) does not lend your key here. `git -c commit.gpgsign=false` commits without it",
            lending.origin
        ));
    }
    let payload = async { lines::read_all(lines::reader(input)?).await }.await.map_err(|error| error.to_string())?;
    let kind = kind_of(&payload).ok_or("your key signs commits and tags, and this is neither")?;

    // No job can set these two in a repository, and neither names a program.
    let (users, own) = session.lending.remotes.settings(session);
    let chosen = |key| own.get(key).or(users.get(key));
    let signs = ["commit.gpgsign", "tag.gpgsign"].iter().any(|key| users.is_on(key) || own.is_on(key));
    if chosen("gpg.format").unwrap_or("openpgp") != format || (chosen("user.signingkey").is_none() && !signs) {
        return Err(format!(
            "your git is not set up to sign with {format}. Set user.signingkey and gpg.format outside the sandbox"
        ));
    }
    // With no key named, git takes the committer's. A job can change that name, so only the user's own counts.
    let is_committer = |identity: &String| {
        let text = String::from_utf8_lossy(&payload);
        text.lines()
            .find(|line| line.starts_with("committer ") || line.starts_with("tagger "))
            .is_some_and(|line| line.contains(identity))
    };
    let identity = users.get("user.email").map(|address| format!("<{address}>")).filter(is_committer);
    let key = chosen("user.signingkey")
        .or(identity.as_deref())
        .ok_or("no key is named for this committer. Set user.signingkey outside the sandbox")?;
    let program = |usual| users.get(&format!("gpg.{format}.program")).unwrap_or(usual);

    let outside = Outside::new(&policy, session.places());
    let mut public_key = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
    let mut command = match format {
        "ssh" if key.starts_with("key::") || key.starts_with("ssh-") => {
            public_key.write_all(key.trim_start_matches("key::").as_bytes()).map_err(|error| error.to_string())?;
            let mut command = outside.command(&[program("ssh-keygen"), "-Y", "sign", "-n", "git", "-U", "-f"])?;
            command.arg(public_key.path());
            command
        }
        "ssh" => outside.command(&[program("ssh-keygen"), "-Y", "sign", "-n", "git", "-f", key])?,
        "x509" => outside.command(&[program("gpgsm"), "--status-fd=2", "-bsau", key])?,
        _ => outside.command(&[program(users.get("gpg.program").unwrap_or("gpg")), "--status-fd=2", "-bsau", key])?,
    };
    let subject =
        String::from_utf8_lossy(&payload).split("\n\n").nth(1).and_then(|text| text.lines().next().map(str::to_owned));
    let message =
        format!("your key signs the {kind} {:?}", crate::printing::abridged(&subject.unwrap_or_default(), 200));
    session.record(&Event::Notice { kind: NoticeKind::Signature, message }).map_err(|error| error.to_string())?;
    // Git reads there whether a signature was made.
    command.stderr(errors);
    let signature = outside::output(command, &payload).await?;
    async { lines::writer(output)?.write_all(&signature).await }.await.map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_commit_or_a_tag_is_signed() {
        let id = "a".repeat(40);
        let kind = |text: String| kind_of(text.as_bytes());
        assert_eq!(kind(format!("tree {id}\nparent {id}\nauthor A\ncommitter A\n\nText\n")), Some("commit"));
        assert_eq!(kind(format!("object {id}\ntype commit\ntag v1\ntagger A\n\nText\n")), Some("tag"));
        for other in [
            "I owe you\n\n".into(),
            "tree x\nauthor A\ncommitter A\n\n".into(),
            format!("tree {id}\nI owe\n\n"),
            "certificate version 0.1\n\n".into(),
        ] {
            assert_eq!(kind(other), None);
        }
    }
}
