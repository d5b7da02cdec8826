//! Tests of whole stacks of layers.

mod files;
mod properties;
mod table;
