//! A workspace on bindfs, which like NFS and most of FUSE cannot exchange two files.

use std::io::Write;
use std::process::Child;

use crate::harness::{Root, eventually, lacks, skips_without};

/// The workspace of a root, shown from `~/real`. It is unmounted when it is dropped.
pub struct Mount<'a> {
    root: &'a Root,
    server: Child,
}

pub fn lacks_bindfs() -> bool {
    lacks("bindfs") || skips_without("/dev/fuse", std::fs::File::options().write(true).open("/dev/fuse").is_ok())
}

impl<'a> Mount<'a> {
    /// The first mount moves the workspace's files to `~/real`.
    pub fn of(root: &'a Root, options: &[&str]) -> Self {
        root.shell("[ -d ~/real ] || { mv workspace ~/real; mkdir workspace; }").exits(0);
        let mut bindfs = root.command("bindfs");
        bindfs.args(["-f", "--no-allow-other"]).args(options).arg(root.path("~/real")).arg(root.path("workspace"));
        let mount = Self { root, server: bindfs.spawn().unwrap() };
        eventually("the mount", || root.has("workspace/policies"));
        mount
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        self.root.shell("fusermount -uz workspace");
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

fn hidden_files(root: &Root) -> Vec<String> {
    root.snapshot("~/real").into_keys().filter(|name| name.contains(".mdos") || name.contains(".fuse")).collect()
}

#[test]
fn replacing_appending_ticking_moving_and_undoing_work_without_an_exchange() {
    if lacks_bindfs() {
        return;
    }
    for options in [&[][..], &["--chmod-deny"]] {
        let root = Root::new();
        root.callable("call", "")
            .write("workspace/n.md", "- [ ] [run:: call]\n")
            .write("workspace/out/log.md", "mine\n");
        let keys = "when: manual\noutputs: [out/a, {path: out/log.md, mode: append}]";
        root.job("a", keys, "echo $MDOS_IDEMPOTENCY_KEY > out/a; echo added > out/log.md");
        root.drop_file("workspace/in/x", "x").job("file", "each: 'in/*'\nmove_to: out/done\nverify: exit-code", "true");
        let _mount = Mount::of(&root, options);
        root.mdos("run a").exits(0);
        let first = root.read("workspace/out/a");
        root.mdos("run a").exits(0);
        assert!(root.read("workspace/out/a") != first && root.keeps(&first));
        assert_eq!(root.read("workspace/out/log.md"), "mine\nadded\nadded\n");
        assert!(root.read("workspace/n.md").starts_with("- [x]") && root.read("workspace/out/done/x") == "x");
        root.mdos("undo a");
        assert_eq!(root.is_idle().read("workspace/out/a"), first);
        assert_eq!(hidden_files(&root), [""; 0]);
    }
}

#[test]
fn a_writer_on_such_a_mount_loses_nothing() {
    if lacks_bindfs() {
        return;
    }
    let root = Root::new();
    root.job("a", "when: manual\noutputs: {path: out/log.md, mode: append}", "echo added > out/log.md");
    let _mount = Mount::of(root.write("workspace/out/log.md", "# Log\n"), &[]);
    let mut logger = root.hold_open("workspace/out/log.md");
    root.mdos("run a").exits(1).says("open for writing");
    logger.write_all(b"logged\n").unwrap();
    drop(logger);
    root.cycle().exits(0);
    assert_eq!(root.read("workspace/out/log.md"), "# Log\nlogged\nadded\n");
}

#[test]
fn init_and_check_say_what_the_file_system_lacks() {
    if lacks_bindfs() {
        return;
    }
    let root = Root::new();
    let probed = || root.mdos("check --json").exits(0).json()["machine"]["file_system"].take();
    assert_eq!(probed(), serde_json::json!({"exchange": true, "leases": true}));
    let mount = Mount::of(&root, &[]);
    assert_eq!(probed()["exchange"], false);
    root.mdos("check").exits(0).says("cannot exchange two files");
    root.mdos("init other --workspace workspace").exits(0).says("cannot exchange two files");
    assert_eq!(hidden_files(&root), [""; 0]);
    drop(mount);
    let _mount = Mount::of(&root, &["-r"]);
    root.mdos("check").says("Nothing can be published");
}
