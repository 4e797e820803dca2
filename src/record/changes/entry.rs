//! The lines of a run's journal. They are stored, so every later version must still read them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

/// Paths are percent-encoded, because a file's name need not be UTF-8.
const ENCODED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum Entry {
    /// The first line, with the format's version.
    Start {
        v: u32,
    },
    /// A change to the user's file. It is written before the change is made.
    File(FileChange),
    /// A change that waits for `runs apply`. It replaces an earlier one for the same path.
    Held(HeldChange),
    /// The change to this path no longer waits.
    Released {
        #[serde(with = "encoded")]
        path: PathBuf,
    },
    Git(GitChange),
    HeldGit(GitChange),
    ReleasedGit {
        #[serde(with = "encoded")]
        git_dir: PathBuf,
    },
    /// The lines that follow are the work of `runs apply`.
    Apply,
    /// The lines that follow are the work of `runs undo`.
    Undo,
    /// The undo is complete, so the next one reverses it. Without this line, the next one goes on with it.
    Undone,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileChange {
    /// The workspace or mount that the file is in.
    #[serde(with = "encoded")]
    pub root: PathBuf,
    /// The path within `root`.
    #[serde(with = "encoded")]
    pub path: PathBuf,
    pub before: Version,
    pub after: Version,
    /// If the file is in an ignored folder such as `.venv`, how many of the path's components name that folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored_depth: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HeldChange {
    #[serde(flatten)]
    pub change: FileChange,
    pub reason: HoldReason,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldReason {
    /// A tool on the host would run or obey the file.
    AutoRun,
    /// The path is hidden from the sandbox or read-only in it.
    Protected,
    /// The user changed the file at the same moment, or had it open for writing.
    Conflict,
    /// The host refused the write.
    Failed,
    /// The run had `--review`.
    Review,
}

/// What a path held at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Version {
    Absent,
    Folder {
        mode: u32,
    },
    Symlink {
        #[serde(with = "encoded")]
        target: PathBuf,
    },
    File(FileVersion),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub mode: u32,
    pub size: u64,
    /// Nanoseconds since 1970.
    pub modified: i64,
    pub content: Content,
}

/// Where a file's bytes are kept. Each name is that of a file in the journal's `blobs` folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Copy(String),
    /// A file of a large ignored folder, which is moved about by hard link and never read.
    Link(String),
    /// A file of a large ignored folder, which is known only by its size and time.
    NotKept,
}

/// Changes to one repository.
#[derive(Clone, Serialize, Deserialize)]
pub struct GitChange {
    #[serde(with = "encoded")]
    pub git_dir: PathBuf,
    /// The top of the work tree, or `git_dir` for a bare repository.
    #[serde(with = "encoded")]
    pub work_tree: PathBuf,
    pub updates: Vec<GitUpdate>,
    /// Where the user's own branches were at the time. An undo must not make those commits unreachable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users_tips: Vec<String>,
    /// In a change that waits, the name of the blob that holds its objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitUpdate {
    pub part: GitPart,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// The parts of a repository that a run can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GitPart {
    /// A repository that the run made. The value is its hash function, and then a line for each shallow commit.
    Repository,
    /// The name is a full ref, and the value an object's id.
    Ref,
    /// The name is `HEAD`, and the value a full ref or a commit's id.
    Head,
    /// The name is a percent-encoded path, and the value a line of `MODE ID STAGE` for each of its stages.
    Index,
    /// The name is a key of the config.
    Config,
    /// The name is the stash's commit, and the value its message.
    Stash,
    /// The name is a file such as `MERGE_HEAD`, and the value its text.
    Merge,
}

impl FileChange {
    pub fn host_path(&self) -> PathBuf {
        self.root.join(&self.path)
    }

    /// The ignored folder that the file is in, relative to `root`.
    pub fn ignored_folder(&self) -> Option<PathBuf> {
        self.ignored_depth.map(|depth| self.path.components().take(depth).collect())
    }

    /// Whether neither version is a file or a link. Such a change is not shown or counted.
    pub fn is_only_a_folder(&self) -> bool {
        !self.before.has_content() && !self.after.has_content()
    }

    /// `created`, `modified` or `deleted`.
    pub fn verb(&self) -> &'static str {
        match (self.before.has_content(), self.after.has_content()) {
            (false, _) => "created",
            (true, true) => "modified",
            (true, false) => "deleted",
        }
    }

    pub fn reversed(&self) -> Self {
        Self { before: self.after.clone(), after: self.before.clone(), ..self.clone() }
    }
}

impl Version {
    /// Whether it is a file or a symbolic link.
    pub fn has_content(&self) -> bool {
        matches!(self, Self::File(_) | Self::Symlink { .. })
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// The name of the blob that holds the file's bytes.
    pub fn blob(&self) -> Option<&str> {
        match self {
            Self::File(FileVersion { content: Content::Copy(name) | Content::Link(name), .. }) => Some(name),
            _ => None,
        }
    }
}

impl GitUpdate {
    pub fn reversed(&self) -> Self {
        Self { before: self.after.clone(), after: self.before.clone(), ..self.clone() }
    }
}

pub fn path_to_text(path: &Path) -> String {
    percent_encode(path.as_os_str().as_encoded_bytes(), ENCODED).to_string()
}

pub fn path_from_text(text: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(text).collect()).into()
}

mod encoded {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&super::path_to_text(path))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        String::deserialize(deserializer).map(|text| super::path_from_text(&text))
    }
}
