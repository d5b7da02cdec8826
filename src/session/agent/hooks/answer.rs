//! What comes of running a hook.

use serde_json::Value;

/// What a hook gave, in the terms of a command hook.
#[derive(Default)]
pub struct Answer {
    pub status: u8,
    pub output: Vec<u8>,
    pub errors: Vec<u8>,
}

impl Answer {
    pub fn json(output: &Value) -> Self {
        Self { output: output.to_string().into(), ..Self::default() }
    }

    pub fn failure(status: u8, message: &str) -> Self {
        Self { status, output: Vec::new(), errors: format!("corral: {message}").into() }
    }
}

/// Why a hook did not run to its end, where it might have outside the sandbox.
pub type Obstacle = String;
