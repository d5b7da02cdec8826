//! Damages trails in each way, and expects the place to be named.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use super::*;

fn open(directory: &Path, session: &str, records: usize) -> Writer {
    let mut writer = Writer::open(directory, Subject { session: session.into(), uid: 7 }).unwrap();
    writer.set_policy(&format!("# {session}\n")).unwrap();
    for n in 0..records {
        note(&mut writer, n);
    }
    writer
}

fn note(writer: &mut Writer, n: usize) {
    writer.append(json!({"event": "notice", "message": format!("é {n}")}).as_object().unwrap()).unwrap();
}

/// The closed sessions `a` and `b`, of five records each.
fn trail() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for session in ["a", "b"] {
        open(directory.path(), session, 5).close().unwrap();
    }
    directory
}

fn findings(directory: &Path, checkpoint: Checkpoint) -> Findings {
    verify(&Directory(directory.into()), checkpoint).unwrap()
}

fn problems(directory: &Path, checkpoint: Checkpoint) -> String {
    let show = |problem: &Problem| format!("{}:{}: {}\n", problem.file, problem.line.unwrap_or(0), problem.cause);
    findings(directory, checkpoint).problems.iter().map(show).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<String>)) {
    let mut lines = fs::read_to_string(path).unwrap().split_inclusive('\n').map(str::to_owned).collect();
    change(&mut lines);
    fs::write(path, lines.concat()).unwrap();
}

fn checkpoint_of(directory: &Path) -> impl Fn() -> Checkpoint + use<> {
    checkpoint_with(&findings(directory, Checkpoint::default()).checkpoint)
}

fn checkpoint_with(lines: &[serde_json::Value]) -> impl Fn() -> Checkpoint + use<> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("\u{feff}{}", lines.iter().map(|line| format!("{line}\r\n")).collect::<String>()))
        .unwrap();
    move || {
        let mut checkpoint = Checkpoint::default();
        checkpoint.read(file.path()).map(|()| checkpoint).unwrap()
    }
}

#[test]
fn each_kind_of_damage_is_named_with_its_place() {
    type Change = fn(&mut Vec<String>);
    let cases: [(&str, Change, &str); 12] = [
        ("a.jsonl", |lines| lines[2] = lines[2].replace("é 2", "é 9"), "a.jsonl:3: this record was edited"),
        ("a.jsonl", |lines| drop(lines.remove(0)), "a.jsonl:1: record 0 should be here"),
        ("a.jsonl", |lines| drop(lines.remove(2)), "a.jsonl:3: record 2 should be here"),
        ("a.jsonl", |lines| lines.swap(3, 4), "a.jsonl:4: record 3 should be here"),
        ("a.jsonl", |lines| lines.insert(2, lines[1].clone()), "a.jsonl:3: record 2 should be here"),
        ("a.jsonl", |lines| lines.truncate(3), "a.jsonl:4: the tail was cut"),
        ("a.jsonl", |lines| lines.clear(), "a.jsonl:1: the tail was cut"),
        ("a.jsonl", |lines| lines[4].truncate(40), "a.jsonl:5: the tail was cut"),
        ("a.jsonl", |lines| lines.push("{".into()), "a.jsonl:6: this was added"),
        ("a.jsonl", |lines| lines[0] = lines[0].replace('\n', "\r\n"), "a.jsonl:1: its line ending"),
        ("index", |lines| drop(lines.drain(..2)), "index:1: record 0 should be here"),
        ("index", |lines| lines.truncate(2), "b.jsonl:0: the index does not list"),
    ];
    assert_eq!(problems(trail().path(), Checkpoint::default()), "");
    for (file, change, expected) in cases {
        let directory = trail();
        edit(&directory.path().join(file), change);
        let found = problems(directory.path(), Checkpoint::default());
        assert!(found.lines().next().is_some_and(|first| first.contains(expected)), "{expected}: {found}");
    }
}

#[test]
fn a_missing_or_swapped_file_is_found() {
    let policy = format!("policies/{}.toml", chain::sha256(b"# a\n"));
    for file in ["a.jsonl", "index", &policy] {
        let directory = trail();
        fs::remove_file(directory.path().join(file)).unwrap();
        assert!(problems(directory.path(), Checkpoint::default()).contains(file), "{file}");
    }
    let directory = trail();
    let other = trail();
    fs::copy(other.path().join("a.jsonl"), directory.path().join("a.jsonl")).unwrap();
    assert!(problems(directory.path(), Checkpoint::default()).contains("a.jsonl:5: the index has another hash"));
}

#[test]
fn only_a_checkpoint_shows_a_whole_rewrite_or_the_cut_tail_of_an_open_log() {
    let directory = trail();
    let mut running = open(directory.path(), "c", 3);
    let checkpoint = checkpoint_of(directory.path());
    note(&mut running, 3);
    assert_eq!(problems(directory.path(), checkpoint()), "");
    edit(&directory.path().join("c.jsonl"), |lines| lines.truncate(2));
    assert_eq!(findings(directory.path(), Checkpoint::default()).unclosed, ["c"]);
    assert_eq!(problems(directory.path(), Checkpoint::default()), "");
    assert!(problems(directory.path(), checkpoint()).contains("c.jsonl:3: the tail was cut: the checkpoint"));
    let rewritten = problems(trail().path(), checkpoint());
    assert!(rewritten.contains("cut or rewritten") && rewritten.contains("c.jsonl"), "{rewritten}");
}

#[test]
fn pruning_spares_what_is_new_running_or_damaged_and_both_trails_verify() {
    let root = tempfile::tempdir().unwrap();
    let archive = tempfile::tempdir().unwrap();
    let directory = root.path().join("7");
    for session in ["old", "damaged"] {
        open(&directory, session, 2).close().unwrap();
    }
    drop(open(&directory, "killed", 2));
    let _running = open(&directory, "running", 2);
    let before = Timestamp::now();
    let checkpoint = checkpoint_of(root.path());
    open(&directory, "new", 2).close().unwrap();
    let whole = fs::read(directory.join("damaged.jsonl")).unwrap();
    edit(&directory.join("damaged.jsonl"), |lines| lines.truncate(1));
    age_policies(&directory);

    assert!(prune(root.path(), before, Some(&directory)).is_err());
    let pruned = prune(root.path(), before, Some(archive.path())).unwrap();
    assert_eq!((pruned.sessions, pruned.records, pruned.problems.len()), (2, 4, 1));
    let left = findings(root.path(), checkpoint());
    let moved = findings(archive.path(), Checkpoint::default());
    assert_eq!((left.sessions, left.pruned, left.problems.len()), (3, 2, 1), "{left:?}");
    assert_eq!((moved.sessions, moved.records, moved.problems.len()), (2, 4, 0), "{moved:?}");
    let policies = || fs::read_dir(directory.join("policies")).unwrap().count();
    assert_eq!(policies(), 5);
    fs::write(directory.join("damaged.jsonl"), whole).unwrap();
    assert_eq!((prune(root.path(), before, None).unwrap().sessions, policies()), (1, 2));
}

fn age_policies(directory: &Path) {
    for policy in fs::read_dir(directory.join("policies")).unwrap() {
        fs::File::open(policy.unwrap().path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
}

#[test]
fn pruning_keeps_the_evidence_of_a_damaged_index_or_policy() {
    let policy = format!("policies/{}.toml", chain::sha256(b"# a\n"));
    type Change = fn(&mut Vec<String>);
    let cases: [(&str, Change, u64); 5] = [
        ("index", |lines| lines[1] = lines[1].replace("\"uid\":7", "\"uid\":8"), 0),
        ("index", |lines| drop(lines.remove(1)), 0),
        ("index", |lines| lines.truncate(1), 0),
        ("index", |lines| lines.clear(), 0),
        (&policy, |lines| lines.push("locked = false\n".into()), 1),
    ];
    for (file, change, removed) in cases {
        let directory = trail();
        edit(&directory.path().join(file), change);
        age_policies(directory.path());
        let found = problems(directory.path(), Checkpoint::default());
        let pruned = prune(directory.path(), Timestamp::now(), None).unwrap();
        assert_eq!((pruned.sessions, pruned.untouched.len()), (removed, usize::from(file == "index")), "{found}");
        assert!(directory.path().join("a.jsonl").exists() && directory.path().join(&policy).exists(), "{found}");
        assert!(!found.is_empty() && problems(directory.path(), Checkpoint::default()) == found, "{found}");
    }
}

#[test]
fn policies_that_are_left_show_that_the_rest_was_removed() {
    let directory = trail();
    for name in ["index", "a.jsonl", "b.jsonl"] {
        fs::remove_file(directory.path().join(name)).unwrap();
    }
    assert!(problems(directory.path(), Checkpoint::default()).contains("index:0: the index cannot be read"));
    fs::write(directory.path().join("index"), "").unwrap();
    assert!(problems(directory.path(), Checkpoint::default()).contains("index:0: the index lists no session"));
}

#[test]
fn a_later_checkpoint_does_not_cancel_an_earlier_one() {
    let directory = tempfile::tempdir().unwrap();
    let forged = tempfile::tempdir().unwrap();
    let lines = || findings(directory.path(), Checkpoint::default()).checkpoint;
    drop((open(directory.path(), "a", 3), open(forged.path(), "a", 5)));
    let earlier = lines();
    fs::copy(forged.path().join("a.jsonl"), directory.path().join("a.jsonl")).unwrap();
    let later = lines();
    assert_eq!(problems(directory.path(), checkpoint_with(&later)()), "");
    for both in [[&earlier[..], &later].concat(), [&later[..], &earlier].concat()] {
        let found = problems(directory.path(), checkpoint_with(&both)());
        assert!(found.contains("a.jsonl:3: the checkpoint has another hash"), "{found}");
    }
}

#[test]
fn a_reader_goes_on_where_it_stopped_and_waits_for_the_end_of_a_line() {
    let directory = tempfile::tempdir().unwrap();
    let store = Directory(directory.path().into());
    let path = directory.path().join("a.jsonl");
    drop(open(directory.path(), "a", 3));
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 9]).unwrap();
    let mut reader = Reader::new(&store, Filter::default()).unwrap();
    assert_eq!(reader.by_ref().map(Result::unwrap).count(), 2);
    fs::write(&path, whole).unwrap();
    drop(open(directory.path(), "b", 1));
    reader.refresh().unwrap();
    let rest: Vec<_> = reader.map(|entry| entry.unwrap().body.fields().reason.unwrap().to_owned()).collect();
    assert_eq!(rest, ["é 2", "é 0"]);
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn no_byte_of_a_closed_log_can_change_unnoticed(place: prop::sample::Index, flip in 1..=255_u8) {
        let directory = trail();
        let path = directory.path().join("a.jsonl");
        let mut bytes = fs::read(&path).unwrap();
        *place.get_mut(&mut bytes) ^= flip;
        fs::write(&path, bytes).unwrap();
        prop_assert!(problems(directory.path(), Checkpoint::default()).contains("a.jsonl"));
    }
}
