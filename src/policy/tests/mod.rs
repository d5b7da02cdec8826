//! Tests of whole stacks of layers.

mod files;
mod table;
