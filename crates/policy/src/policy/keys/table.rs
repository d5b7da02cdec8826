//! The table of policy keys. A row is:
//!
//! ```text
//! /// What the JSON Schema says of the key.
//! field: Kind<Type> { the kind's settings };
//! ```
//!
//! - `field as "name"` gives the key another name in a file than its field has.
//! - `implied_by(other)` says that an entry of `other` does all that the same entry here would, which `diff` needs.
//! - `with(other)` hands another field to a kind that cannot be merged without it.

use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::path::PathBuf;

use super::kind::{Compared, Independent, Kind};
#[cfg(test)]
use super::laws::{KeyLaws, Laws};
use super::levels::Level;
use super::limits::Limit;
use super::list_types::{
    AllowRules, AskRules, Branches, DenyRules, Hosts, Paths, Patterns, Ports, Requests, Toolchains, Variables,
};
use super::lists::{Denial, Grant};
use super::mode::InitialMode;
use super::protected::{Protect, Unprotect};
use super::restrictions::{NameRestriction, Restriction, as_written};
use super::section::{Key, Order, Section, held_section, section, written_section};
use super::switches::LoosenedBy::{self, Policy};
use super::switches::Switch;
use super::variables::FixedValues;
use crate::policy::choices::{Approver, HomeKind, Lending, Mode, NewProtected, SettingSource, Unlisted, WorkspaceView};
use crate::policy::items::RuleEntry;
use crate::policy::origin::Sourced;
use crate::policy::values::{Budget, CpuShare, Size, Span};
use crate::rule::{Anchors, HostPattern, current_name};

section! {
    /// `[permissions]`
    PermissionKeys =>
    /// `[permissions]`. `allowed_modes` holds bypass only with `allow_bypass`. A list of names that is `None` admits any.
    Permissions {
        /// What happens to a call that no rule decides.
        mode: InitialMode with(allowed_modes, allow_bypass);
        /// The modes that a client may choose or switch to.
        allowed_modes: Restriction<Mode> { default: &Mode::ALL };
        /// Permits the mode bypassPermissions. The sandbox and deny rules stay on.
        allow_bypass: Switch<bool> { default: false, strict: false, loosened_by: LoosenedBy::Requests };
        /// The built-in tools that exist.
        tools: NameRestriction { spelling: current_name };
        /// Tools that are removed from the model's context.
        disallowed_tools: Denial<DenyRules> implied_by(deny);
        /// Calls that run without a question.
        allow: Grant<AllowRules>;
        /// Calls that a person must approve. Ask beats allow.
        ask: Denial<AskRules> implied_by(deny, disallowed_tools, ask_other);
        /// Calls that somebody other than the session's owner must approve, through the system daemon.
        ask_other: Denial<AskRules> implied_by(deny, disallowed_tools);
        /// Calls that never run. Deny beats ask.
        deny: Denial<DenyRules> implied_by(disallowed_tools);
        /// Directories that count as part of the workspace, and are writable.
        additional_directories: Grant<Paths>;
        /// Approves the shell commands that no deny or ask rule matches.
        auto_allow_bash: Switch<bool> { default: false, strict: false, loosened_by: LoosenedBy::Requests };
        /// Who may answer a question.
        approvers: Restriction<Approver> { default: &[Approver::Client, Approver::Terminal, Approver::Bus] };
        /// The Claude settings files that are read.
        setting_sources: Restriction<SettingSource> {
            default: &[SettingSource::User, SettingSource::Project, SettingSource::Local]
        };
        /// Command hooks from settings files may run, inside the sandbox.
        settings_hooks: Switch<bool> { default: true, strict: false, loosened_by: Policy };
        /// Commands may trace each other, as gdb, strace and AddressSanitizer do.
        debuggers: Switch<bool> { default: false, strict: false, loosened_by: Policy };
        /// The models that a client may choose. `*` stands for any text.
        models: NameRestriction { spelling: as_written };
        /// Where the model's requests may go, each as `https://HOST` or with a port. `*` stands for any text.
        model_endpoints: NameRestriction { spelling: as_written };
        /// The names of the MCP servers that may be started or reached. `*` stands for any text.
        mcp_servers: NameRestriction { spelling: as_written };
    }
    state { listed_calls: Option<ListedCalls> }
    order: Order {
        // The mode is last, because the same layer's `allowed_modes` and `allow_bypass` decide whether it is granted.
        merge: "disallowed_tools ask ask_other deny allow additional_directories tools models model_endpoints mcp_servers
            allowed_modes approvers setting_sources .. mode",
        diff: "mode allowed_modes tools models model_endpoints mcp_servers approvers setting_sources allow_bypass auto_allow_bash
            settings_hooks debuggers .. deny disallowed_tools ask_other ask",
        show: "mode allowed_modes allow_bypass auto_allow_bash approvers setting_sources settings_hooks debuggers tools
            models model_endpoints mcp_servers additional_directories ..",
        ..Order::DECLARED
    }
}

section! {
    /// `[filesystem]`
    FilesystemKeys =>
    /// `[filesystem]`. The grants include those that allow rules and `additional_directories` imply. `protected` is the
    /// built-in list with `protect` and without `unprotect`, and `unprotected` has the entries that were taken off it.
    Filesystem {
        /// Paths that the sandbox shows read-only.
        allow_read: Grant<Paths> implied_by(allow_write);
        /// Paths that the sandbox shows writable.
        allow_write: Grant<Paths>;
        /// Paths or globs that can be neither read nor written.
        deny_read: Denial<Patterns>;
        /// Paths or globs that cannot be written.
        deny_write: Denial<Patterns> implied_by(deny_read);
        /// More files that would later run outside the sandbox.
        protected as "protect": Protect;
        /// Entries to take off the protected list.
        unprotected as "unprotect": Unprotect with(protected);
        /// Toolchains under the real home to show read-only, without their credentials.
        toolchains: Grant<Toolchains>;
        /// How the job sees the workspace.
        workspace: Switch<WorkspaceView> {
            default: WorkspaceView::Live, strict: WorkspaceView::Overlay, loosened_by: Policy
        };
        /// Whether the private home outlives the session.
        home: Switch<HomeKind> { default: HomeKind::Persistent, strict: HomeKind::Ephemeral, loosened_by: Policy };
        /// With `quarantine`, nobody can approve a protected write, and what would mislead the next job's git is refused.
        new_protected_paths: Switch<NewProtected> {
            default: NewProtected::Report, strict: NewProtected::Quarantine, loosened_by: Policy
        };
        /// Keeps the old version of each file that a job changes, for `corral undo`.
        undo: Switch<bool> { default: true, strict: true, loosened_by: Policy };
        /// A CI job with an ephemeral home keeps its stores of packages for later jobs of its branch.
        ci_caches: Switch<bool> { default: false, strict: false, loosened_by: Policy };
        /// Refuses a launch where the file broker cannot run.
        require_broker: Switch<bool> { default: false, strict: true, loosened_by: Policy };
    }
    order: Order {
        // `protect` follows `unprotect`, so that a layer does not take off what it adds itself.
        merge: "deny_read deny_write allow_read allow_write toolchains unprotect protect ..",
        clip: ".. unprotect",
        diff: "allow_read allow_write toolchains ..",
        show: "workspace home new_protected_paths undo ci_caches require_broker toolchains .. unprotect protect",
    }
}

section! {
    /// `[network]`
    NetworkKeys =>
    /// `[network]`. `allowed_domains` includes the hosts that allow rules imply, and `denied_domains` those of deny rules.
    /// `allow_requests` includes the `ask_requests` of the layers that may grant.
    Network {
        /// Hosts that can be reached: `example.com`, `*.example.com` or `db.example.com:5432`.
        allowed_domains: Grant<Hosts>;
        /// Hosts that can only be downloaded from, in the same forms.
        fetch_domains: Grant<Hosts> implied_by(allowed_domains);
        /// Requests that may be made besides downloads: `POST api.example.com/v1/issues/*/comments`.
        allow_requests: Grant<Requests>;
        /// Requests that a person must approve. Ask beats allow.
        ask_requests: Denial<Requests> implied_by(deny_requests);
        /// Requests that are never made. Deny beats ask.
        deny_requests: Denial<Requests>;
        /// Hosts that can never be reached.
        denied_domains: Denial<Hosts>;
        /// What happens to a host that no list names.
        unlisted: Switch<Unlisted> { default: Unlisted::Deny, strict: Unlisted::Deny, loosened_by: Policy };
        /// The host's loopback ports that the sandbox may reach: `5432` or `"8000-8010"`.
        host_ports: Grant<Ports>;
        /// The sandbox's ports that appear on the host's loopback.
        publish_ports: Grant<Ports>;
        /// Any other port on which a job listens appears there too, for this user only.
        auto_publish: Switch<bool> { default: false, strict: false, loosened_by: Policy };
        /// The host's Unix sockets that the sandbox may connect to.
        unix_sockets: Grant<Paths>;
    }
    order: Order { merge: "denied_domains .. unlisted", show: "unlisted auto_publish ..", ..Order::DECLARED }
}

section! {
    /// `[git]`
    GitKeys =>
    /// `[git]`
    Git {
        /// Whether git and `gh` may use your login for the repository's own remotes, and your key to sign.
        credentials: Level<Lending> { default: Lending::Deny };
        /// Branches to which a push needs a person, as one to the default branch does. `*` stands for any text.
        protected_branches: Denial<Branches>;
    }
    order: Order::DECLARED
}

section! {
    /// `[env]`
    EnvKeys =>
    /// `[env]`. `set` holds no name that `deny` matches.
    #[derive(Default)]
    Env {
        /// Variables that are passed in. `*` stands for any text.
        pass: Grant<Variables>;
        /// Variables that are neither passed in nor set, whatever the other keys say.
        deny: Denial<Variables>;
        /// Variables with fixed values.
        set: FixedValues;
    }
    order: Order { merge: "deny ..", ..Order::DECLARED }
}

section! {
    /// `[limits]`
    LimitKeys =>
    /// `[limits]`
    #[derive(Default)]
    Limits {
        /// Memory for the whole session.
        memory_bytes as "memory": Limit<Size>;
        /// Processes and threads.
        tasks: Limit<NonZeroU64>;
        /// Processor time.
        cpu_percent as "cpu": Limit<CpuShare>;
        /// How long the session may run.
        wall_time: Limit<Span>;
        /// How long a question waits for a person. The default is 5 minutes.
        approval_time: Limit<Span>;
        /// The space for old versions of files. The default is 4G.
        undo_bytes as "undo_size": Limit<Size>;
        /// The agent's turns.
        max_turns: Limit<NonZeroU64>;
        /// The agent's spending, in US dollars.
        max_budget_usd: Limit<Budget>;
    }
    order: Order::DECLARED
}

written_section! {
    /// `network` under a server or a command.
    SiblingNetworkKeys => Grants {
        /// Hosts that it can reach.
        allowed_domains: Grant<Hosts>;
        /// Hosts that it can only download from.
        fetch_domains: Grant<Hosts> implied_by(allowed_domains);
        /// The host's Unix sockets that it may connect to.
        unix_sockets: Grant<Paths>;
    }
    order: Order { merge: "unix_sockets ..", clip: "..", diff: "unix_sockets ..", show: "unix_sockets .." }
}

written_section! {
    /// `filesystem` under a server or a command.
    SiblingFilesystemKeys => Grants {
        /// Paths that it can read.
        allow_read: Grant<Paths>;
        /// Paths that it can write.
        allow_write: Grant<Paths>;
    }
    order: Order::DECLARED
}

/// What a sandbox beside the session's own is given.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    pub env: Env,
    pub allowed_domains: Vec<Sourced<HostPattern>>,
    pub fetch_domains: Vec<Sourced<HostPattern>>,
    pub unix_sockets: Vec<Sourced<PathBuf>>,
    pub allow_read: Vec<Sourced<PathBuf>>,
    pub allow_write: Vec<Sourced<PathBuf>>,
}

/// The calls that a client listed as allowed, where the mode has yielded to that list. A lock or a ceiling may have kept
/// its rules out of `allow`, and such a call is then decided in the policy's own mode.
#[derive(Clone, Debug)]
pub struct ListedCalls {
    pub rules: Vec<RuleEntry>,
    pub own_mode: Mode,
}
