//! What `/proc` says of processes.

use std::collections::HashMap;
use std::{fs, io};

/// Fields of `stat`, numbered as in proc_pid_stat(5).
const PARENT: usize = 4;
const START_TIME: usize = 22;

/// Who is whose child, at about one moment.
#[derive(Default)]
pub struct Tree(HashMap<u32, Vec<u32>>);

impl Tree {
    pub fn read() -> io::Result<Self> {
        let mut tree = Self::default();
        for pid in fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            // A process may have gone since it was listed.
            if let Ok(parent) = field(pid, PARENT) {
                tree.0.entry(parent).or_default().push(pid);
            }
        }
        Ok(tree)
    }

    /// Takes out the children of `parents`.
    pub fn take_children(&mut self, parents: &[u32]) -> Vec<u32> {
        parents.iter().filter_map(|pid| self.0.remove(pid)).flatten().collect()
    }

    /// Takes out everything below `parents`, a generation at a time.
    pub fn take_descendants(&mut self, parents: &[u32]) -> Vec<u32> {
        let mut all = Vec::new();
        let mut generation = self.take_children(parents);
        while !generation.is_empty() {
            all.extend(&generation);
            generation = self.take_children(&generation);
        }
        all
    }
}

/// The clock tick since boot at which a process started.
pub fn start_time(pid: u32) -> io::Result<u64> {
    field(pid, START_TIME)
}

fn field<T: std::str::FromStr>(pid: u32, number: usize) -> io::Result<T> {
    let stat = fs::read(format!("/proc/{pid}/stat"))?;
    // The second field is the name, in parentheses. A process can put any bytes there.
    let after_name = String::from_utf8_lossy(stat.rsplit(|byte| *byte == b')').next().unwrap_or_default());
    let value = after_name.split_whitespace().nth(number - 3).and_then(|value| value.parse().ok());
    Ok(value.ok_or(io::ErrorKind::InvalidData)?)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio, id};

    use super::*;

    #[test]
    fn a_name_cannot_pose_as_the_fields_after_it() {
        let mut child = Command::new("bash");
        child.args(["-c", r"printf ') S 1 \377' > /proc/$$/comm; echo; read"]);
        let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert!(Tree::read().unwrap().take_descendants(&[id()]).contains(&child.id()));
        assert!(start_time(child.id()).unwrap() >= start_time(id()).unwrap());
        child.wait().unwrap();
    }
}
