//! Secrets reach the operation that was granted them, and nothing else.

use crate::harness::Root;

const VALUE: &str = "hunter2-Correct/Horse+so_long_that_base64_wraps_it_over_two_lines";

fn root() -> Root {
    let root = Root::new();
    let settings = "secrets:\n  A: {file: ~/keys/a}\n  B: {env: OUTER}\n  C: {command: 'echo ran >> ~/ran; cat ~/keys/a'}\ntools: ['~/']\n";
    root.write("mdos.yaml", settings)
        .write("~/keys/a", format!("{VALUE}\r\n"))
        .policy("| allow | `**` | secret | `[A-D]` |\n");
    root
}

#[track_caller]
fn nothing_holds_it(root: &Root, printed: &str) {
    let files = root.snapshot("").into_iter().map(|(name, bytes)| name + &String::from_utf8_lossy(&bytes));
    for text in files.chain([printed.to_owned()]) {
        assert!(!text.contains("hunter2") && !text.contains("Horse") && !text.contains("aHVudGVyMi"), "{text}");
    }
}

#[test]
fn a_secret_arrives_from_each_source_and_only_where_it_is_granted() {
    let root = root();
    let script = r#"test "$A$B" = "$C$C"; test ${#A} = 65; ! grep -qaF "$A" /proc/[0-9]*/cmdline"#;
    root.job("a", "needs: {secrets: [A, B, C]}\nverify: exit-code", script);
    root.job("b", "verify: exit-code", r#"test -z "$A$B$C$OUTER"; ! cat "$MDOS_USER_HOME/keys/a""#);
    root.job("c", "needs: {secrets: [C, E]}\nverify: exit-code", "true").job(
        "d",
        "needs: {secrets: D}\nverify: exit-code",
        "true",
    );
    root.job("e", "needs: {read: ~/keys}\nverify: exit-code", "true")
        .shell(&format!("OUTER={VALUE} mdos run-once"))
        .exits(1);
    root.is("a", "done", "")
        .is("b", "done", "")
        .is("c", "denied", "secret `E`")
        .is("d", "invalid", "no secret `D`")
        .is("e", "denied", "the secret `A`");
    assert_eq!(root.is_idle().read("~/ran"), "ran\n");
    root.mdos("run a").exits(1).says("$OUTER is not set");
}

#[test]
fn a_secret_that_a_job_lets_out_is_kept_nowhere() {
    let root = root();
    let split = r#"printf %s "${A%-*}"; sleep 0.05; echo "-${A#*-}" >&2; printf %s "$A" | base64; exit 1"#;
    let leaks = [
        ("split", split, "failed"),
        ("cut", r#"yes "$A" | head -n 200000; exit 1"#, "failed"),
        ("content", r#"head -c 65530 /dev/zero > out/content/x; echo "$A" >> out/content/x"#, "unverified"),
        ("encoded", r#"echo "me:$A" | base64 > out/encoded/x"#, "unverified"),
        ("url", r#"echo "$A" | sed s/+/%2B/ > out/url/x"#, "unverified"),
        ("name", r#"mkdir -p "out/name/$A"; ln -s x "out/name/$A/link""#, "unverified"),
        ("usage", r#"echo "{\"$A\": 1}" > $MDOS_USAGE; echo > out/usage/x"#, "done"),
    ];
    for (id, script, _) in leaks {
        root.job(id, &format!("needs: {{secrets: A}}\noutputs: out/{id}/"), script);
    }
    root.write("connectors/c.md", "---\nmdos: connector\ncommand: [sh, ./c.sh]\nneeds: {secrets: A}\n---\n");
    root.write("connectors/c.sh", r#"printf '{"status": "failed", "message": "\134u0068%s"}' "${A#h}""#).intent(
        "reply",
        "connector: c\nverify: exit-code",
        "",
    );
    let ran = root.cycle().exits(1).says("failed: [secret A]");
    leaks.iter().for_each(|(id, _, state)| drop(root.is(id, state, "").path("")));
    nothing_holds_it(&root, &ran.stdout);
}

#[test]
fn a_value_in_the_settings_is_refused() {
    Root::new().write("mdos.yaml", "secrets: {A: plain}").cycle().exits(1).says("does not belong");
}

#[test]
fn a_secret_of_several_lines_is_known_when_a_shell_joins_or_splits_it() {
    let root = root();
    root.write("~/keys/a", "hunter2-hunter2\nHorse-Horse-Horse\n");
    root.job("a", "needs: {secrets: A}\noutputs: out/a", r#"echo $A | tee out/a; echo "$A" | head -n 1"#);
    nothing_holds_it(&root, &root.cycle().exits(1).says("holds the secret").stdout);
}

#[test]
fn what_only_resembles_a_secret_is_left_alone() {
    for (value, output) in
        [("notable", "not able"), ("region=eu-central-1\nkey=hunter2-hunter2-hunter2", "region=eu-central-1")]
    {
        root()
            .write("~/keys/a", value)
            .job("a", "needs: {secrets: A}\noutputs: out/a", &format!("echo {output} > out/a"))
            .cycle()
            .exits(0);
    }
}
