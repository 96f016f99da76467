//! Each folder in `roots/` is a root as a release left it, and must open whole in every later one.

use crate::harness::Root;

#[test]
fn a_root_of_the_first_release_goes_on() {
    let root = Root::absent();
    root.shell(&format!("cp -r '{}/tests/roots/first'/. .", env!("CARGO_MANIFEST_DIR"))).exits(0);
    let journal = root.read(crate::ledger::JOURNAL);
    let mdos = |arguments: &str| root.shell(&format!("MDOS_RUNNER=first mdos {arguments}")).exits(0);
    mdos("verify");
    mdos("replay --check --restore");
    mdos("resolve lost --happened");
    mdos("run-once --now 2027-01-04T08:00:00Z");
    mdos("undo make");
    mdos("gc --now 2100-01-01T00:00:00Z");
    mdos("verify");
    assert!(root.read(crate::ledger::JOURNAL).starts_with(&journal) && root.read("workspace/out/made") == "by hand\n");
    // The approval that waited in the inbox is taken in. Whether it has expired goes by the real clock.
    assert_eq!(root.starts().replace(" asks", ""), "fails call file hourly lost make next hourly");
    assert_eq!(root.events("approval.granted").len(), 1);
}
