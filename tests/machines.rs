//! Makes this machine look like one that allows less, by a seccomp filter around mdos.

use crate::harness::{lacks, lacks_namespaces};

/// Refuses the calls that its first argument names, and runs the rest.
const REFUSE: &str = r#"import ctypes, os, platform, struct, sys
is_arm = platform.machine() == "aarch64"
numbers = {"unshare": 97 if is_arm else 272, "pidfd_getfd": 438}
words = [(0x20, 0, 0, 0)]
for name in sys.argv[1].split(","):
    if name in numbers:
        words += [(0x15, 0, 1, numbers[name]), (6, 0, 0, 0x50001)]
    else:  # A filter with a listener, to which WSL2 answers EBUSY.
        words += [(0x15, 0, 3, 277 if is_arm else 317), (0x20, 0, 0, 24), (0x45, 0, 1, 8), (6, 0, 0, 0x50010)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *word) for word in words + [(6, 0, 0, 0x7FFF0000)]))
prctl = ctypes.CDLL(None).prctl
prctl(24, 19, 0, 0, 0)  # Root in a container may not trace other users' processes.
assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, struct.pack("HP", len(words) + 1, ctypes.addressof(code))) == 0
os.execvp(sys.argv[2], sys.argv[2:])"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    AsItIs,
    /// As Ubuntu 24.04 is to a program without an AppArmor profile.
    NoNamespaces,
    /// As with Docker's default profile.
    Container,
    /// Without namespaces, and with no way for seccomp to pass calls to a supervisor.
    NoBroker,
}

impl Machine {
    /// The words before a command that run it so.
    pub fn wrapper(self) -> Vec<&'static str> {
        let refused = match self {
            Self::AsItIs => return Vec::new(),
            Self::NoNamespaces => "unshare",
            Self::Container => "unshare,pidfd_getfd",
            Self::NoBroker => "unshare,listener",
        };
        vec!["python3", "-c", REFUSE, refused]
    }

    pub fn has_namespaces(self) -> bool {
        self == Self::AsItIs
    }
}

/// The machines on which named hosts and sockets work. Each is printed, so that a failure shows where it was.
pub fn machines() -> impl Iterator<Item = Machine> {
    let with_namespaces = (!lacks_namespaces()).then_some(Machine::AsItIs);
    let without = (!lacks("python3")).then_some([Machine::NoNamespaces, Machine::Container]);
    with_namespaces.into_iter().chain(without.into_iter().flatten()).inspect(|machine| println!("On {machine:?}"))
}
