//! Writes an overlay's changes as a patch that `git apply` reproduces byte for byte.

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::{Change, Content, Overlay};
use crate::git::ObjectFormat;

const LARGEST_FILE: u64 = 256 << 20;
const BASE_85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// A file's mode as git writes it, and its content.
type Version = Option<(&'static str, Vec<u8>)>;

fn version(content: Option<&Content>, path: &Path) -> io::Result<Version> {
    Ok(match content {
        Some(Content::File { .. }) if path.symlink_metadata()?.len() > LARGEST_FILE => {
            return Err(io::Error::other(format!("{} is larger than 256 MiB. Use `corral apply`", path.display())));
        }
        Some(Content::File { executable }) => {
            Some((if *executable { "100755" } else { "100644" }, std::fs::read(path)?))
        }
        Some(Content::Link(target)) => Some(("120000", target.clone().into_os_string().into_vec())),
        _ => None,
    })
}

impl Overlay {
    /// Git reads a patch's paths from `top`, that of the repository, wherever it is applied.
    pub fn export(&self, change: &Change, top: &Path, out: &mut impl Write) -> io::Result<()> {
        let old = version(change.before.as_ref(), &self.about.workspace.join(&change.path))?;
        let new = version(change.after.as_ref(), &self.upper(&change.path))?;
        let format = ObjectFormat::of_repository(&top.join(".git"));
        let path = self.about.workspace.strip_prefix(top).map_err(io::Error::other)?.join(&change.path);
        let is_link = |version: &Version| version.as_ref().map(|(mode, _)| *mode == "120000");
        // Git changes no file into a link, or back, in one step.
        if is_link(&old).zip(is_link(&new)).is_some_and(|(old, new)| old != new) {
            write_change(&path, [&old, &None], format, out)?;
            return write_change(&path, [&None, &new], format, out);
        }
        write_change(&path, [&old, &new], format, out)
    }
}

fn quoted(side: &str, path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(byte) => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{side}/{}\"", path.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>())
}

fn write_change(path: &Path, [old, new]: [&Version; 2], format: ObjectFormat, out: &mut impl Write) -> io::Result<()> {
    if old == new {
        return Ok(());
    }
    writeln!(out, "diff --git {} {}", quoted("a", path), quoted("b", path))?;
    match (old, new) {
        (None, Some((mode, _))) => writeln!(out, "new file mode {mode}")?,
        (Some((mode, _)), None) => writeln!(out, "deleted file mode {mode}")?,
        (Some((old, _)), Some((new, _))) if old != new => writeln!(out, "old mode {old}\nnew mode {new}")?,
        _ => {}
    }
    let [before, after] = [old, new].map(|version| version.as_ref().map_or(&[][..], |(_, bytes)| bytes));
    if before == after {
        return Ok(());
    }
    let id = |version: &Version| version.as_ref().map_or("00".repeat(format.length()), |it| format.id_of_blob(&it.1));
    writeln!(out, "index {}..{}", id(old), id(new))?;
    // Git's binary form also keeps control characters from whoever reads the patch in a terminal.
    let is_plain = |text: &&str| !text.contains(|c: char| c.is_control() && !"\t\r\n".contains(c));
    let [Some(before), Some(after)] = [before, after].map(|bytes| str::from_utf8(bytes).ok().filter(is_plain)) else {
        return write_binary(after, out);
    };
    let name = |version: &Version, side| version.as_ref().map_or("/dev/null".into(), |_| quoted(side, path));
    writeln!(out, "--- {}\n+++ {}", name(old, "a"), name(new, "b"))?;
    let [before, after] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&before, &after);
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(out, "{}", hunk.header())?;
        for line in hunk.iter_changes() {
            let ending = if line.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            write!(out, "{}{}{ending}", line.tag(), line.value())?;
        }
    }
    Ok(())
}

fn write_binary(content: &[u8], out: &mut impl Write) -> io::Result<()> {
    let mut packer = ZlibEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(content)?;
    writeln!(out, "GIT binary patch\nliteral {}", content.len())?;
    for bytes in packer.finish()?.chunks(52) {
        let length = bytes.len() as u8;
        let mut line = vec![if length <= 26 { b'A' + length - 1 } else { b'a' + length - 27 }];
        for group in bytes.chunks(4) {
            let number = u32::from_be_bytes(std::array::from_fn(|place| group.get(place).copied().unwrap_or(0)));
            line.extend((0..5).rev().map(|power| BASE_85[(number / 85u32.pow(power) % 85) as usize]));
        }
        line.push(b'\n');
        out.write_all(&line)?;
    }
    writeln!(out)
}
