//! Permission rules, and the path and host patterns that they share with the sandbox.

/// A `Tool(specifier)` rule.
#[derive(Clone, Debug)]
pub struct Rule;

/// A set of paths.
#[derive(Clone, Debug)]
pub struct PathPattern;

/// A set of hosts and ports.
#[derive(Clone, Debug)]
pub struct HostPattern;
