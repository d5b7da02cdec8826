//! Which of git's keys may cross the sandbox's edge, in each direction. A key that is not listed does not.

use std::collections::{BTreeMap, BTreeSet};

use super::config::{Entry, Key};

/// Keys that ordinary commands write, and that make git run nothing.
const SAVED: &str = "remote.url remote.pushurl remote.fetch remote.tagopt branch.remote branch.merge branch.rebase \
    branch.description submodule.url submodule.active submodule.branch user.name user.email pull.rebase pull.ff \
    push.default push.autosetupremote core.autocrlf core.eol core.filemode gc.auto lfs.repositoryformatversion \
    branch.vscode-merge-base color.* advice.*";

/// Further keys that make git run nothing, and that ordinary commands put into a new repository.
const OF_NEW_REPOSITORIES: &str = "core.repositoryformatversion core.bare core.logallrefupdates \
    core.symlinks core.ignorecase core.precomposeunicode core.sparsecheckout \
    core.sparsecheckoutcone index.sparse extensions.objectformat extensions.refstorage extensions.worktreeconfig \
    extensions.relativeworktrees remote.mirror commit.gpgsign tag.gpgsign init.defaultbranch \
    remote.push remote.prune remote.promisor remote.partialclonefilter \
    extensions.partialclone branch.pushremote";

/// The user's own settings that a job gets. Helpers, programs and headers stay outside.
const SHOWN: &str = "user.name user.email author.* committer.* core.autocrlf core.eol core.safecrlf core.whitespace \
    core.quotepath core.abbrev core.commentchar core.excludesfile core.attributesfile core.hookspath \
    init.defaultbranch init.templatedir pull.* \
    push.default push.autosetupremote push.followtags fetch.prune merge.conflictstyle merge.ff rebase.* rerere.* \
    diff.algorithm diff.renames color.* status.* branch.sort advice.* safe.* filter.* alias.* url.* \
    user.useconfigonly transfer.fsckobjects fetch.fsckobjects protocol.* hook.* hooks.* \
    commit.gpgsign tag.gpgsign tag.forcesignannotated gpg.format user.signingkey";

fn is_in(list: &str, entry: &Entry) -> bool {
    let fits =
        |(section, name): (&str, &str)| *section == *entry.key.section && (name == "*" || name == entry.key.name);
    list.split_whitespace().filter_map(|key| key.split_once('.')).any(fits)
}

/// Whether the value names a repository.
fn is_address(entry: &Entry) -> bool {
    ["url", "pushurl", "remote", "pushremote"].contains(&entry.key.name.as_str())
}

/// Whether git runs nothing because of this entry.
pub fn is_inert(entry: &Entry) -> bool {
    // `name::address` starts a helper program.
    let starts_helper = is_address(entry)
        && (entry.value.starts_with('-') || entry.value.split('[').next().is_some_and(|head| head.contains("::")));
    (is_in(SAVED, entry) || is_in(OF_NEW_REPOSITORIES, entry)) && !starts_helper
}

/// Whether a refspec's destination is that of this remote. Any other would let a fetch overwrite the user's branches.
pub fn fetches_into(entry: &Entry, remote: &str) -> bool {
    entry.value.rsplit_once(':').is_some_and(|(_, to)| to.starts_with(&format!("refs/remotes/{remote}/")))
}

/// Whether a job's entry may be written into a repository's real configuration.
pub fn may_be_saved(entry: &Entry) -> bool {
    // A push to a directory runs the hooks there, and the job may have written them.
    let before_slash = entry.value.split('/').next().unwrap_or_default();
    let is_remote = before_slash.contains(':') && before_slash != "file:";
    let value = entry.value.as_str();
    let name = entry.key.subsection.as_deref().unwrap_or_default();
    let is_safe = match (&*entry.key.section, entry.key.name.as_str()) {
        // Git takes an address on its command line for a remote's name, if there is such a remote.
        ("remote", _) if name.contains(':') || !name.starts_with(char::is_alphanumeric) => false,
        ("remote", "url" | "pushurl") => is_remote,
        ("remote", "fetch") => fetches_into(entry, name),
        ("branch", "remote") => !value.contains(['/', ':']) && value != "..",
        // The others push branches that the user did not name, or push to them.
        ("push", "default") => ["simple", "current", "nothing"].contains(&value),
        _ => true,
    };
    is_in(SAVED, entry) && is_inert(entry) && is_safe
}

/// A key whose values differ between two versions of a file.
pub struct Changed<'a> {
    pub key: &'a Key,
    pub old: Vec<&'a Entry>,
    pub new: Vec<&'a Entry>,
}

pub fn changes<'a>(old: &'a [Entry], new: &'a [Entry]) -> Vec<Changed<'a>> {
    let mut by_key: BTreeMap<&Key, [Vec<&Entry>; 2]> = BTreeMap::new();
    for (side, entries) in [old, new].into_iter().enumerate() {
        for entry in entries {
            by_key.entry(&entry.key).or_default()[side].push(entry);
        }
    }
    let mut changes = Vec::new();
    for (key, [old, new]) in by_key {
        if old.iter().map(|entry| &entry.value).ne(new.iter().map(|entry| &entry.value)) {
            changes.push(Changed { key, old, new });
        }
    }
    changes
}

fn has_credentials(entry: &Entry) -> bool {
    let has_user = |text: &str| {
        let Some((scheme, rest)) = text.split_once("://") else { return false };
        scheme != "ssh" && rest.split('/').next().is_some_and(|authority| authority.contains('@'))
    };
    has_user(&entry.value) || entry.key.subsection.as_deref().is_some_and(has_user)
}

fn has_secret_name(entry: &Entry) -> bool {
    crate::audit::secret_names::mentions_secret(&entry.key.name)
}

/// Whether a job may see this entry of the user's own configuration.
pub fn may_be_shown(entry: &Entry) -> bool {
    // The hook git-secrets passes whatever it has no pattern for. A pattern without wildcards is a secret itself.
    let is_pattern =
        entry.key.is("secrets", "patterns") && entry.value.contains(['[', '{']) && !entry.value.contains("\\[");
    let is_secret = &*entry.key.section == "hooks" && has_secret_name(entry);
    (is_pattern || is_in(SHOWN, entry)) && !is_secret && !has_credentials(entry)
}

/// Whether it may see it because one of the user's hooks reads it. `named` are the keys that those name.
pub fn is_for_hooks(entry: &Entry, named: &BTreeSet<String>) -> bool {
    let is_gits_own =
        ["core", "credential", "http", "gpg", "commit", "tag", "user", "sendemail"].contains(&&*entry.key.section);
    named.contains(&entry.key.to_string().to_lowercase())
        && !is_gits_own
        && !has_secret_name(entry)
        && !has_credentials(entry)
}

#[cfg(test)]
mod tests {
    use super::super::config::parse;
    use super::*;

    fn all(text: &str, test: fn(&Entry) -> bool) -> Vec<bool> {
        parse(text.as_bytes()).unwrap().iter().map(test).collect()
    }

    #[test]
    fn nothing_that_starts_a_program_is_saved() {
        assert_eq!(
            all("[remote \"a\"]\nurl = https://h/r\nurl = git@h:r\n[branch \"b\"]\nremote = a", may_be_saved),
            [true; 3]
        );
        let hostile = "[remote \"a\"]\nurl = ext::sh\nurl = ./r\nurl = file:///r\nuploadpack = x\n[core]\nfsmonitor = x\n\
                       [submodule \"s\"]\nupdate = !x\n[branch \"b\"]\nremote = ./r\n[include]\npath = x";
        assert_eq!(all(hostile, may_be_saved), [false; 8]);
    }

    #[test]
    fn nothing_is_saved_that_makes_a_later_fetch_or_push_destroy_or_divert_work() {
        let usual = "[remote \"a\"]\nfetch = +refs/heads/*:refs/remotes/a/*\n[push]\ndefault = current";
        assert_eq!(all(usual, may_be_saved), [true; 2]);
        let hostile = "[remote \"a\"]\nfetch = +refs/heads/*:refs/heads/*\nfetch = +refs/*:refs/remotes/ab/*\nprune\n\
                       push = :refs/heads/main\n[branch \"b\"]\npushRemote = a\nremote = h:r\n[push]\ndefault = matching\n\
                       [remote \"git@h:r\"]\nurl = https://other/r";
        assert_eq!(all(hostile, may_be_saved), [false; 8]);
    }

    #[test]
    fn credentials_are_not_shown() {
        assert_eq!(all("[user]\nname = A\n[url \"ssh://git@h/\"]\ninsteadOf = h:", may_be_shown), [true; 2]);
        assert_eq!(all("[secrets]\npatterns = AKIA[A-Z]{16}\n[hooks]\ngitleaks = true", may_be_shown), [true; 2]);
        assert_eq!(all("[secrets]\npatterns = s3cret\n[hooks]\nchatToken = s3cret", may_be_shown), [false; 2]);
        let secret = "[url \"https://t@h/\"]\ninsteadOf = h:\n[http]\nextraHeader = x\n[credential]\nhelper = x\n[github]\ntoken = t";
        assert_eq!(all(secret, may_be_shown), [false; 4]);
    }
}
