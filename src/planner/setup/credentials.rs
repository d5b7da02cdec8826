//! Tells credentials by their place or their name, so that no tool or hook brings one into a sandbox.

use std::path::{Path, PathBuf};

use crate::paths::resolve;
use crate::policy::Places;
use crate::rule::glob_matches;

/// Where programs keep credentials, relative to the home.
const STORES: &str = ".ssh .gnupg .aws .azure .kube .docker/config.json .config/gcloud .config/gh .config/glab-cli \
    .config/op .config/sops .config/rclone .password-store .local/share/keyrings .pki .mozilla .config/google-chrome \
    .config/chromium .netrc .npmrc .pypirc .pgpass .git-credentials .gitconfig .vault-token .cargo/credentials.toml \
    .dotnet/corefx .gem/credentials .m2/settings.xml .gradle/gradle.properties .claude.json .bashrc .bash_profile .profile .zshrc .zshenv .zprofile";

/// Names that hold credentials wherever they are.
const NAMES: &str = ".env .env.* *.env .envrc .netrc .npmrc .pypirc .pgpass .git .git-credentials .ssh .gnupg .aws \
    .credentials* credentials credentials.json credentials.toml credentials.y*ml secrets secrets.json secrets.toml \
    secrets.y*ml secrets.sh .secrets* .token token.json token.txt *.token auth.json id_rsa* id_ecdsa* id_ed25519* *.key \
    *.p12 *.pfx *key.pem *.kdbx";

/// The real places of the user's stores of credentials. With a repository of dotfiles they can be anywhere.
pub fn stores(places: &Places) -> Vec<PathBuf> {
    let in_home = STORES.split_whitespace().map(|name| places.home.join(name));
    let of_claude = [".credentials.json", ".claude.json", "settings.json", "projects", "history.jsonl"];
    let of_claude = of_claude.map(|name| places.claude_dir().join(name));
    in_home.chain(of_claude).map(|path| resolve(&path)).collect()
}

pub fn has_name_of_one(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    NAMES.split_whitespace().any(|pattern| glob_matches(pattern, &name))
}
