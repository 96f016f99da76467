//! Policy, trust, secrets and the way in.

use super::Site;
use crate::harness::{HEADER, USUAL_ROWS, WRITES_HOME, block};

#[test]
fn both_policies_must_allow_it() {
    let Some(site) = Site::new() else { return };
    let root = &site.root;
    let _worker = site.worker("box", 1);
    site.job("send", &format!("{WRITES_HOME}\nbudget: {{time: 1h}}"), "touch $MDOS_USER_HOME/sent");
    root.policy("").cycle().exits(1).says("| pool | `gpu` |");
    site.policy("");
    for (front, rows, reason) in [
        ("", "| deny | `**` | write | `~/.ssh/**` |", "denied by"),
        ("", "| ask | `**` | connector | `shell` |", "nobody can give one"),
        ("", "| dny | `**` | input | `**` |", "cannot be read in full"),
        ("limits: {time: 1m}", "", "above the limit"),
        ("daily: {runs: 9}", "", "keeps no daily totals"),
    ] {
        site.far.write("workspace/policies/default.md", format!("---\n{front}\n---\n{HEADER}{USUAL_ROWS}{rows}\n"));
        root.cycle().exits(1);
        root.is("send", "denied", reason).is("send", "denied", "on `box`").is_idle();
    }
    assert!(root.starts().is_empty() && !site.far.has("~/sent"));
    site.policy("");
    site.job("peek", "outputs: [out/peek]", "cat $MDOS_USER_HOME/sent > out/peek");
    site.far.write("~/sent", "").write("~/other", "");
    root.cycle().exits(1);
    root.is("send", "done", "").is("peek", "failed", "Permission denied");
    assert_eq!(
        root.events("operation.started")
            .iter()
            .filter(|entry| entry["payload"]["write"][0] == site.far.path("~/").to_str().unwrap().trim_end_matches('/'))
            .count(),
        1
    );
}

#[test]
fn a_root_that_is_not_trusted_gets_nothing_run() {
    let Some(site) = Site::new() else { return };
    let root = &site.root;
    let _worker = site.worker("box", 1);
    root.shell("rm key*; ssh-keygen -qt ed25519 -N '' -f key").exits(0);
    root.intent(
        "a",
        &format!("runs_on: gpu\n{WRITES_HOME}"),
        &(block("sh check", "true") + &block("sh run", "touch $MDOS_USER_HOME/a")),
    );
    root.cycle().exits(1).says("does not trust the key SHA256:");
    root.write("mdos.yaml", root.read("mdos.yaml").replace("signing_key: key", "")).cycle().says("add `signing_key`");
    root.mdos("check").exits(1).says("needs `signing_key`");
    assert!(root.starts().is_empty() && !site.far.has("~/a"));
    root.mdos("worker --pool gpu").exits(2).says("trusts");
    site.far.mdos("worker --pool gpu --name box").exits(2).says("already");
}

#[test]
fn a_secret_is_the_workers_and_never_travels() {
    let Some(site) = Site::new() else { return };
    site.configure("lease: 30s", "secrets: {TOKEN: {file: ~/token}}");
    site.far.write("~/token", "secret-of-the-worker");
    site.root
        .write("~/token", "secret-of-the-root")
        .write("mdos.yaml", site.root.read("mdos.yaml") + "secrets: {TOKEN: {file: ~/token}}");
    let root = &site.root;
    let _worker = site.worker("box", 1);
    let needs = "needs: {secrets: [TOKEN]}";
    let blocks = block("sh run", "echo $TOKEN; echo ${#TOKEN} > out/a") + &block("sh verify", "test ${#TOKEN} = 20");
    root.intent("uses", &format!("runs_on: gpu\n{needs}\noutputs: [out/a]"), &blocks);
    site.job("leaks", &format!("{needs}\noutputs: [out/b]"), "echo $TOKEN > out/b");
    site.job("lacks", "needs: {secrets: [OTHER]}\nverify: exit-code", "true").cycle().exits(1);
    root.is("uses", "done", "verify block").is("leaks", "unverified", "holds the secret").is(
        "lacks",
        "denied",
        "no secret `OTHER`",
    );
    let stored = root.snapshot("").into_values().chain(root.snapshot("~/store").into_values());
    let stored: String = stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    assert!(
        stored.contains("idempotency_key")
            && !stored.contains("secret-of-the")
            && !site.log("box").contains("secret-of-the")
    );
}

#[test]
fn passwords_tokens_nkeys_and_certificates_let_it_in() {
    let Some(mut site) = Site::new() else { return };
    if crate::harness::lacks("openssl") {
        return;
    }
    let home = site.root.path("~/").display().to_string();
    let certify = "new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -keyout $1.key -out $1.pem -subj /CN=$1 ${@:2}; }
        cd; new ca; new other; new leaf -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    site.root.shell(certify).exits(0);
    // The pair of the seed whose 32 bytes are all 1.
    site.root
        .write("~/word", "open-sesame\n")
        .write("~/user.nk", "SUAACAIBAEAQCAIBAEAQCAIBAEAQCAIBAEAQCAIBAEAQCAIBAEAQCAN7EY\n");
    let tls = format!(
        "tls {{cert_file: '{home}/leaf.pem', key_file: '{home}/leaf.key', ca_file: '{home}/ca.pem', verify: true}}"
    );
    let word = format!("{{file: '{home}/word'}}");
    let identity = format!("cert: '{home}/leaf.pem', key: '{home}/leaf.key'");
    for (round, (server, right, wrong)) in [
        (
            "authorization {user: mdos, password: open-sesame}",
            format!("user: mdos, password: {word}"),
            format!("user: other, password: {word}"),
        ),
        ("authorization {token: open-sesame}", format!("token: {word}"), "lease: 9s".to_owned()),
        (
            "authorization {users: [{nkey: UCFIRY65OQE7DFP5KLNS2PF2LVZMUZYJX4OZIEQ36N2IQANUB5XVZ45L}]}",
            format!("credentials: '{home}/user.nk'"),
            format!("token: {word}"),
        ),
        (&tls, format!("ca: '{home}/ca.pem', {identity}"), format!("ca: '{home}/other.pem', {identity}")),
    ]
    .into_iter()
    .enumerate()
    {
        site.root.write("~/server.conf", server);
        site.start_server();
        site.configure(&wrong, "");
        site.job(&format!("job{round}"), "verify: exit-code", "true")
            .cycle()
            .exits(0)
            .says("NATS server cannot be used");
        site.far.mdos("worker --pool gpu").exits(1).says("NATS server cannot be used");
        site.configure(&right, "");
        let _worker = site.worker("box", 1);
        site.root.cycle().exits(0).says("done");
    }
    site.root
        .job("reads", "needs: {read: ['~/leaf.key']}\nverify: exit-code", "true")
        .cycle()
        .exits(1)
        .says("nats login");
    site.root.write("mdos.yaml", "nats: {url: 'nats://me:open-sesame@127.0.0.1'}");
    assert!(!site.root.cycle().exits(1).says("does not belong").stderr.contains("open-sesame"));
}
