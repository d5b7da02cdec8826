//! The address of a repository on a server, in any of the forms of git-clone(1).

use url::Url;

use crate::rule::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Https,
    Http,
    Ssh,
}

#[derive(Clone, Debug)]
pub struct Address {
    /// As it was written.
    pub text: String,
    pub transport: Transport,
    /// Over ssh: `USER@HOST`, or the host alone, which may be an alias.
    pub destination: String,
    pub host: Host,
    pub written_port: Option<u16>,
    /// As git gives it to the server.
    pub path: String,
}

impl Address {
    /// `None` for a directory, and for what a helper program would read.
    pub fn parse(text: &str) -> Option<Self> {
        let (transport, destination, written_port, path) = if text.contains("://") {
            let url = Url::parse(text).ok()?;
            let transport = match url.scheme() {
                "https" => Transport::Https,
                "http" => Transport::Http,
                "ssh" | "git+ssh" | "ssh+git" => Transport::Ssh,
                _ => return None,
            };
            let host = url.host_str()?.trim_matches(['[', ']']);
            let user = if url.username().is_empty() { String::new() } else { format!("{}@", url.username()) };
            let path = percent_encoding::percent_decode_str(url.path()).decode_utf8().ok()?;
            let path = if path.starts_with("/~") && transport == Transport::Ssh { &path[1..] } else { &path };
            (transport, user + host, url.port(), path.to_owned())
        } else {
            let (destination, path) = text.split_once(':').filter(|(before, _)| !before.contains('/'))?;
            (Transport::Ssh, destination.to_owned(), None, path.to_owned())
        };
        // ssh and the server's git would take these for options.
        if destination.starts_with('-') || path.starts_with(['-', ':']) {
            return None;
        }
        let host = Host::parse(destination.rsplit('@').next()?).ok()?;
        Some(Self { text: text.to_owned(), transport, destination, host, written_port, path })
    }

    pub fn port(&self) -> u16 {
        self.written_port.unwrap_or(match self.transport {
            Transport::Https => 443,
            Transport::Http => 80,
            Transport::Ssh => 22,
        })
    }

    /// Such as `owner/name`.
    pub fn repository(&self) -> &str {
        let path = self.path.trim_matches('/');
        path.strip_suffix(".git").unwrap_or(path)
    }

    /// The address of a submodule that `.gitmodules` gives as `./x` or `../x`.
    pub fn join(&self, relative: &str) -> Option<Self> {
        let mut base = self.text.trim_end_matches('/').to_owned() + "/";
        let mut rest = relative;
        while let Some((step, after)) = rest.split_once('/').filter(|(step, _)| [".", ".."].contains(step)) {
            if step == ".." {
                base.truncate(base[..base.len() - 1].rfind(['/', ':'])? + 1);
            }
            rest = after;
        }
        Self::parse(&(base + rest)).filter(|joined| joined.host == self.host)
    }
}

/// Without any user name or password.
impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.host, self.repository())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_what_git_sends() {
        for (text, destination, port, path) in [
            ("https://u:p@A.test/o/r.git", "u@a.test", 443, "/o/r.git"),
            ("ssh://git@a.test:2222/o/my%20r", "git@a.test", 2222, "/o/my r"),
            ("ssh://a.test/~u/r", "a.test", 22, "~u/r"),
            ("git@work:o/r.git", "git@work", 22, "o/r.git"),
        ] {
            let address = Address::parse(text).unwrap();
            assert_eq!((&*address.destination, address.port(), &*address.path), (destination, port, path));
        }
        for text in ["./a:b", "/a", "file:///a", "ext::sh", "-oX=y:r", "a.test:--help", "git://a.test/r"] {
            assert!(Address::parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn a_submodules_address_starts_from_its_parents() {
        let joined = |base, relative| Some(Address::parse(base)?.join(relative)?.text);
        assert_eq!(joined("https://a.test/o/r.git", "../lib.git").unwrap(), "https://a.test/o/lib.git");
        assert_eq!(joined("git@a.test:o/r", "../../p/lib").unwrap(), "git@a.test:p/lib");
        assert_eq!(joined("https://a.test/r", "../../b.test/lib"), None);
    }
}
