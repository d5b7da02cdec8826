//! Claude's `Tool(specifier)` rules, and the path and host patterns that policies use.
