//! What mdos is asked to do while things go wrong.

use std::path::PathBuf;

use mdos_ledger::disk::Step;
use mdos_ledger::inbox::{Action, Body, InboxRequest};
use mdos_ledger::line::Head;
use mdos_ledger::{Digest, IntentId};

use super::disk::Disk;
use super::rig::{Fault, Rig};
use super::world::{Moment, World};
use crate::harness::{HEADER, PAUSE, Root, WRITES_HOME, block, finish};
use crate::ledger::JOURNAL;
use crate::repo::MAKE_APP;

pub struct Story {
    pub name: &'static str,
    jobs: &'static [&'static str],
    /// What happens before anything can go wrong.
    prelude: fn(&Rig),
    pub acts: &'static [Act],
    /// Each of these has to end as `done` or `unknown`.
    pub due: &'static [&'static str],
}

pub enum Act {
    Mdos(&'static str),
    Type(&'static str),
}

use Act::{Mdos, Type};

const WORK: &[&str] = &["send", "put", "pay", "make", "log", "file", "call", "liar"];
const QUEUED: &[&str] = &["file", "log", "make", "put", "send", "tail"];
const FILES: &[&str] = &["send", "make", "log", "file"];

pub const CYCLE: Story = Story {
    name: "cycle",
    jobs: WORK,
    prelude: |_| (),
    acts: &[Mdos("run-once"), Type("workspace/out/send"), Type("workspace/todo.md")],
    due: WORK.split_last().unwrap().1,
};

pub const DECISIONS: Story = Story {
    name: "decisions",
    jobs: &["asked", "poke", "dies"],
    prelude: |rig| {
        rig.root.shell("ssh-keygen -q -t ed25519 -N '' -f key").exits(0);
        let key = rig.root.read("key.pub");
        rig.root.write("workspace/policies/keys.md", format!("---\napprovers: [{key:?}]\n---\n"));
        rig.root.write("mdos.yaml", rig.root.read("mdos.yaml") + "signing_key: key\n");
    },
    acts: &[
        Mdos("run-once"),
        Mdos("approve asked --key key"),
        Mdos("resolve dies --happened --key key"),
        Mdos("run poke"),
    ],
    due: &["dies"],
};

pub const UPKEEP: Story = Story {
    name: "upkeep",
    jobs: &["send", "make", "log", "again", "file", "stamp"],
    prelude: |rig| {
        for command in ["run-once", "run stamp", "run stamp", "run stamp"] {
            rig.run(command, &Fault::None).ran.exits(0);
        }
    },
    acts: &[
        Mdos("undo send"),
        Mdos("undo make"),
        Mdos("undo log"),
        Mdos("undo again"),
        Mdos("undo file"),
        Mdos("gc --now 2100-01-01T00:00:00Z"),
    ],
    due: FILES,
};

pub const DAMAGE: Story = Story {
    name: "damage",
    jobs: &["send", "put", "make"],
    prelude: |rig| {
        rig.run("run-once", &Fault::None).ran.exits(0);
        let journal = rig.root.read(JOURNAL);
        rig.root.write(JOURNAL, journal.replacen("intent.seen", DAMAGED, 1));
    },
    acts: &[Mdos("repair")],
    due: &[],
};

pub const REWIND: Story = Story {
    name: "rewind",
    jobs: &["make"],
    prelude: |rig| {
        rig.run("run-once", &Fault::None).ran.exits(0);
        rig.root.shell("cp -r ledger ~/older").exits(0);
        add(&rig.root, "send");
        rig.run("run-once", &Fault::None).ran.exits(0);
        rig.root.shell("cp -r ledger/objects ~/older; rm -r ledger; mv ~/older ledger").exits(0);
    },
    acts: &[Mdos("repair")],
    due: &[],
};

/// A power cut has left a hole with whole lines behind it.
pub const HOLE: Story = Story {
    name: "hole",
    jobs: &["make"],
    prelude: |rig| {
        rig.run("run-once", &Fault::None).ran.exits(0);
        let journal = rig.root.read(JOURNAL);
        rig.root.write(JOURNAL, format!("{journal}\0\0\0{DAMAGED}\n{journal}"));
        add(&rig.root, "put");
    },
    acts: &[Mdos("run-once")],
    due: &["make", "put"],
};

/// An item was moved to another note while it ran, and mdos was killed just before it would have added text to a note.
pub const LEFTOVERS: Story = Story {
    name: "leftovers",
    jobs: &[],
    prelude: |rig| {
        rig.root.job("slow", &format!("when: manual\n{WRITES_HOME}"), PAUSE);
        let cycle = rig.root.write("workspace/here.md", "- [ ] [run:: slow]\n").spawn("run-once");
        rig.root.wait_for("~/begun").remove("workspace/here.md").write("~/go", "");
        finish(cycle).exits(0);
        add(&rig.root, "log");
        let before = World { disk: Disk::of(&rig.tree()), ..World::default() };
        let moments = rig.run("run-once", &Fault::None).moments;
        let exchange = moments.iter().filter_map(Moment::step).position(|(step, ..)| matches!(step, Step::Exchange(_)));
        rig.show(&before);
        rig.run("run-once", &Fault::Error("kill", exchange.unwrap() + 1));
        rig.root
            .write("workspace/log.md", "typed first\nand more\n")
            .write("workspace/later/there.md", "- [ ] [run:: slow]\n");
        add(&rig.root, "lost");
        add(&rig.root, "fades");
    },
    acts: &[Mdos("run-once")],
    due: &["log", "slow", "lost", "fades"],
};

/// Publishing takes three renames in place of an exchange, and cannot see writers.
pub const NFS: Story = Story {
    name: "nfs",
    jobs: &["send", "log", "call"],
    prelude: |_| (),
    acts: &[Mdos("run-once")],
    due: &["send", "log", "call"],
};

/// Two jobs run at once, an end shares its sync with the next start, and `HEAD` lags behind the journal.
pub const QUEUE: Story = Story { name: "queue", jobs: QUEUED, prelude: |_| (), acts: &[Mdos("run-once")], due: QUEUED };

/// One job edits, creates, moves and deletes files, the result of another waits for approval, and there is a status note.
pub const EDITS: Story = Story {
    name: "edits",
    jobs: &["tidy", "draft"],
    prelude: |rig| {
        rig.root.write("mdos.yaml", rig.root.read("mdos.yaml") + "status_note: mdos.md\n");
    },
    acts: &[Mdos("run-once"), Type("workspace/n/a.md"), Mdos("approve draft"), Mdos("run-once")],
    due: &["tidy"],
};

pub const UNDO_EDITS: Story = Story {
    name: "undo-edits",
    jobs: &["tidy"],
    prelude: |rig| {
        rig.run("run-once", &Fault::None).ran.exits(0);
    },
    acts: &[Type("workspace/n/a.md"), Mdos("undo tidy")],
    due: &["tidy"],
};

/// The call of a webhook is in the inbox, and a channel is to be told of a job that is unverified.
pub const NOTIFY: Story = Story {
    name: "notify",
    jobs: &["hooked", "liar"],
    prelude: |rig| {
        let channel = "notify: [{command: 'grep -q liar && echo did told $(date +%s%N) >> ~/tape; true'}]\n";
        rig.root.write("mdos.yaml", rig.root.read("mdos.yaml") + channel);
        rig.root.write("workspace/policies/hook.md", format!("{HEADER}| allow | `webhook` | run | `hooked` |\n"));
        let action = Action::Deliver {
            intent: IntentId::new("hooked").unwrap(),
            id: None,
            event: None,
            body: Body(b"sent".to_vec()),
        };
        let call = InboxRequest { v: 1, id: Digest::of("call").into(), answers: Head::NONE, ledger: None, action };
        rig.root.write("ledger/inbox/1-call.json", call.text().unwrap());
    },
    acts: &[Mdos("run-once")],
    due: &["hooked"],
};

/// A job adds a branch to a repository, and tells of that in an output.
pub const BRANCH: Story = Story {
    name: "branch",
    jobs: &["branch"],
    prelude: |rig| {
        rig.root.write("~/bin/git", GIT_ON_TAPE).shell(&format!("chmod +x ~/bin/git; {MAKE_APP}")).exits(0);
    },
    acts: &[Mdos("run-once")],
    due: &["branch"],
};

/// A root with loose objects, small and large, gets `objects: packed`.
pub const PACKING: Story = Story {
    name: "packing",
    jobs: &["send", "bulk"],
    prelude: |rig| {
        rig.run("run-once", &Fault::None).ran.exits(0);
        rig.root.write("mdos.yaml", rig.root.read("mdos.yaml") + "objects: packed\n");
        add(&rig.root, "make");
    },
    acts: &[Mdos("run-once")],
    due: &["send", "bulk", "make"],
};

/// A cycle stores a small and a large artifact, and removes their old versions from packs that also hold other objects.
pub const CLEANING: Story = Story {
    name: "cleaning",
    jobs: &["send", "bulk"],
    prelude: |rig| {
        for version in ["one", "two", "three"] {
            rig.root.drop_file("workspace/version", version);
            rig.run("run-once --now 2020-01-01T00:00:00Z", &Fault::None).ran.exits(0);
        }
        rig.root.drop_file("workspace/version", "four");
        rig.root.write("mdos.yaml", rig.root.read("mdos.yaml") + "retention: {auto: true}\n");
    },
    acts: &[Mdos("run-once")],
    due: &["send", "bulk"],
};

/// The stories that begin with loose objects. The others have packs.
const LOOSE: [&Story; 6] = [&NFS, &UNDO_EDITS, &UPKEEP, &LEFTOVERS, &REWIND, &PACKING];

/// Stands before Git on the `PATH`, and puts each branch that is added to `~/app` on the tape as an effect.
const GIT_ON_TAPE: &str = r#"#!/bin/sh
PATH=${PATH#*:} git "$@" || exit
if [ "$1" = update-ref ] && [ . -ef "$HOME/app" ]; then echo "did branch $6" >> "$HOME/tape"; fi
"#;

pub const ALL: [&Story; 15] = [
    &BRANCH,
    &NOTIFY,
    &EDITS,
    &UNDO_EDITS,
    &QUEUE,
    &NFS,
    &CYCLE,
    &DECISIONS,
    &UPKEEP,
    &LEFTOVERS,
    &DAMAGE,
    &REWIND,
    &HOLE,
    &PACKING,
    &CLEANING,
];

/// It marks damaged bytes, which must be kept like a person's.
const DAMAGED: &str = "typed into the ledger";

fn add(root: &Root, job: &str) {
    let effect = format!(r#"echo did {job} $MDOS_IDEMPOTENCY_KEY >> "$MDOS_USER_HOME/tape""#);
    let look = format!(r#"grep -q "{job} $MDOS_IDEMPOTENCY_KEY" "$MDOS_USER_HOME/tape""#);
    let reconcile = block("sh reconcile", &format!("{look} && echo happened || echo not-happened"));
    let write = |keys: &str| format!("{WRITES_HOME}\n{keys}");
    match job {
        "send" => root.write("workspace/out/send", "typed by hand\n").job(
            job,
            "needs: {write: ['~/']}\noutputs: out/send",
            &format!("{effect}; echo sent > out/send"),
        ),
        "put" => root.job(job, &write("idempotent: true"), &effect),
        "pay" => root.intent(job, WRITES_HOME, &(block("sh run", &effect) + &reconcile)),
        "lost" => {
            let blocks = block("sh run", &format!("{effect}; kill -9 $$")) + &reconcile;
            root.write("workspace/lost.md", "- [ ] [run:: lost]\n").intent(job, &write("when: manual"), &blocks)
        }
        // Its `reconcile` block can tell only once, so an answer that a power cut takes back does not come again.
        "fades" => {
            let tape = r#""$MDOS_USER_HOME/tape""#;
            let answer =
                format!("if grep -q queried {tape}; then exit 1; fi; echo did queried once >> {tape}; echo happened");
            let blocks = block("sh run", "kill -9 $$") + &block("sh reconcile", &answer);
            root.write("workspace/fades.md", "- [ ] [run:: fades]\n").intent(job, &write("when: manual"), &blocks)
        }
        "make" => root.job(job, "outputs: out/new/made", "echo made > out/new/made"),
        "hooked" => {
            root.job(job, "webhook: {secret: S, signature: bearer}\noutputs: out/hooked", "cp $MDOS_EVENT out/hooked")
        }
        "branch" => {
            root.job(job, "repo: {path: ~/app, branch: work}\noutputs: out/told", "date +%N | tee count > out/told")
        }
        "bulk" => root.drop_file("workspace/version", "one").job(
            job,
            "when: changed\ninputs: [version]\noutputs: [out/small, out/large]",
            "cp version out/small; seq 600 | cat version - > out/large",
        ),
        "tail" => root.job(job, "outputs: out/tail", "echo tail > out/tail"),
        "stamp" => root.job(job, "when: manual\noutputs: out/stamp", "echo $MDOS_IDEMPOTENCY_KEY > out/stamp"),
        "again" => root.write("workspace/out/twice.md", "noted\n").job(
            job,
            "outputs: {path: out/twice.md, mode: append}",
            "echo noted > out/twice.md",
        ),
        "log" => root.write("workspace/log.md", "typed first\n").job(
            job,
            "outputs: [{path: log.md, mode: append}, {path: out/fresh.md, mode: append}]",
            "echo logged | tee log.md > out/fresh.md",
        ),
        "file" => root.drop_file("workspace/in/a", "typed and dropped\n").job(
            job,
            "each: 'in/*'\nmove_to: out/done\nverify: exit-code",
            "true",
        ),
        "call" => {
            root.write("workspace/todo.md", "- [ ] Call [run:: call]\n\n").job(job, &write("when: manual"), &effect)
        }
        "liar" => root.intent(
            job,
            "outputs: out/lie",
            &(block("sh run", "echo lie > out/lie") + &block("sh verify", "false")),
        ),
        "tidy" => {
            let script = "sed -i '1i tidied' n/a.md; echo created > n/new.md; echo true > n/run.sh; chmod +x n/run.sh\n\
                mkdir n/sub; mv n/b.md n/sub/b.md; rm n/old.txt; mkdir n/z; : > n/z/empty";
            root.write("workspace/n/a.md", "one\ntyped first\n").write("workspace/n/b.md", "typed by hand\n");
            root.write("workspace/n/old.txt", "obsolete\n").job(job, "edits: [n/]", script)
        }
        "draft" => root.job(job, "approval: result\nedits: [n/a.md]", "sed -i 's/^one$/drafted/' n/a.md"),
        "asked" => root.job(job, &write("approval: required"), &effect),
        "poke" => root.job(job, &write("when: manual"), &effect),
        "dies" => root.job(job, WRITES_HOME, &format!("{effect}; kill -9 $$")),
        _ => unreachable!("{job}"),
    };
}

impl Story {
    /// A rig, and the world before the first act.
    pub fn begin(&self) -> (Rig, World) {
        let has_long_queue = self.name == QUEUE.name;
        let rig = Rig { root: Root::new(), omitted: String::new(), is_on_nfs: self.name == NFS.name, has_long_queue };
        let objects = if LOOSE.iter().any(|loose| loose.name == self.name) { "" } else { "objects: packed\n" };
        let settings = format!("timezone: UTC\njobs: {}\n{objects}", if has_long_queue { 2 } else { 1 });
        let rows = "| allow | `**` | run | `*` |\n| allow | `**` | output | `log.md`, `n/**` |\n\
            | allow | `**` | delete | `n/**` |\n| allow | `**` | repo | `~/app` |\n";
        rig.root.write("workspace/policies/more.md", format!("{HEADER}{rows}"));
        rig.root.write("mdos.yaml", settings).write("~/tape", "").write(".mdos/lock", "");
        self.jobs.iter().for_each(|job| add(&rig.root, job));
        (self.prelude)(&rig);
        let tree = rig.tree();
        let tape = rig.root.read("~/tape");
        let mut world = World { disk: Disk::of(&tree), runs_several: has_long_queue, ..World::default() };
        world.effects = tape.lines().filter_map(|line| line.strip_prefix("did ")).map(str::to_owned).collect();
        for (path, bytes) in tree.iter().filter(|(path, _)| !path.starts_with("ledger/objects")) {
            let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
            let typed = ["typed by hand", "typed first", "typed and dropped", DAMAGED].into_iter();
            world
                .typed
                .extend(typed.filter(|typed| text.contains(typed)).map(|typed| (path.clone(), typed.to_owned())));
        }
        world.is_damaged = rig.root.mdos("verify").code != Some(0);
        (rig, world)
    }
}

impl Act {
    pub fn play(&self, rig: &Rig) -> Vec<Moment> {
        match self {
            Mdos(arguments) => rig.run(arguments, &Fault::None).moments,
            Type(note) => {
                vec![rig.save(&PathBuf::from(note), &format!("typed later in {note}\n"), note.ends_with(".md"))]
            }
        }
    }
}
