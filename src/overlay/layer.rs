//! The marks that overlayfs leaves in an upper layer.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

pub(super) fn is_whiteout(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == 0
}

/// Whether a directory of the upper layer replaces the workspace's, instead of adding to it.
pub(super) fn is_opaque(directory: &Path) -> bool {
    has_attribute(directory, "user.overlay.opaque", Some(b"y"))
}

pub(super) fn has_attribute(path: &Path, name: &str, value: Option<&[u8]>) -> bool {
    let mut buffer = [0; 256];
    rustix::fs::lgetxattr(path, name, &mut buffer)
        .is_ok_and(|length| value.is_none_or(|value| buffer[..length] == *value))
}
