//! Runs the user's `apiKeyHelper` outside the sandbox, where its key stays.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::super::Session;
use super::super::outside::{self, Outside};
use crate::planner::Environment;

const USUAL_LIFETIME: Duration = Duration::from_secs(300);

pub struct KeyHelper {
    line: String,
    lifetime: Duration,
    /// Locked while the helper runs.
    key: Mutex<Option<(Instant, String)>>,
}

impl KeyHelper {
    pub fn new(line: &str, env: &Environment) -> Self {
        let chosen = env.get("CLAUDE_CODE_API_KEY_HELPER_TTL_MS").and_then(|text| text.trim().parse().ok());
        Self {
            line: line.into(),
            lifetime: chosen.map_or(USUAL_LIFETIME, Duration::from_millis),
            key: Mutex::default(),
        }
    }

    pub async fn key(&self, session: &Session) -> Result<String, String> {
        let mut kept = self.key.lock().await;
        if let Some((_, key)) = kept.as_ref().filter(|(when, _)| when.elapsed() < self.lifetime) {
            return Ok(key.clone());
        }
        let command = Outside::new(&session.policy(), session.places()).command(&["sh", "-c", &self.line])?;
        let key = String::from_utf8_lossy(&outside::output(command, b"").await?).trim().to_owned();
        if key.is_empty() {
            return Err("it printed no key. Run it yourself to see why".into());
        }
        session.lending.note_secret(&key);
        Ok(kept.insert((Instant::now(), key)).1.clone())
    }

    /// The server has turned the key down.
    pub async fn forget(&self) {
        self.key.lock().await.take();
    }
}
