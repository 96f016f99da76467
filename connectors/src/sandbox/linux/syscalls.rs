//! The seccomp filter: no sockets that lead outside, and none of the other channels that Landlock does not see.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_int, c_long, sock_filter};

use super::broker::{Brokering, OPENING_CALLS, PATH_CALLS, SIGNAL_CALLS};
use super::{ABI_SIGNALS, ABI_UNIX_SOCKETS};
use crate::Profile;

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;
/// x32 calls share the architecture of x86-64, and have this bit set in their number.
const X32_BIT: u32 = 0x4000_0000;
/// The Landlock ABI that first covers truncation.
pub const ABI_TRUNCATE: u32 = 3;
/// An argument that `PR_SET_DUMPABLE` ignores, by which the filter knows mdos's own use of that call.
pub const KEEP_PRIVATE: c_int = 1;

// Offsets in `struct seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

const SOCKET_TYPE_MASK: c_int = 0xf;
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;

#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    // Keyrings, System V objects and message queues are shared with every process of the user.
    libc::SYS_add_key, libc::SYS_keyctl, libc::SYS_request_key,
    libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl,
    libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl,
    libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl,
    libc::SYS_mq_open, libc::SYS_mq_unlink,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_syslog, libc::SYS_open_by_handle_at, libc::SYS_setns,
];

#[derive(Clone, Copy)]
enum Action {
    Allow,
    Fail(c_int),
    /// The call returns 0 and does nothing.
    Ignore,
    AskBroker,
}

/// A test of some bits of an argument.
#[derive(Clone, Copy)]
struct Test {
    argument: u32,
    mask: c_int,
    value: c_int,
}

fn is(argument: u32, value: c_int) -> Test {
    Test { argument, mask: !0, value }
}

fn has(argument: u32, bits: c_int) -> Test {
    Test { argument, mask: bits, value: bits }
}

fn is_of_type(socket_type: c_int) -> Test {
    Test { argument: 1, mask: SOCKET_TYPE_MASK, value: socket_type }
}

/// A list of rules, of which the first that fits a call decides. A call that fits none is allowed.
struct Program(Vec<sock_filter>);

/// `brokering` is `None` where there is no broker.
pub fn filter(profile: Profile, landlock_abi: u32, brokering: Option<Brokering>) -> Vec<sock_filter> {
    let mut program = Program::new();
    program.all(REFUSED.iter().copied(), Action::Fail(libc::EACCES));
    // io_uring can open sockets without the `socket` call. Programs that get `ENOSYS` fall back to ordinary I/O.
    program.rule(libc::SYS_io_uring_setup, &[], Action::Fail(libc::ENOSYS));
    program.sockets(profile, landlock_abi, brokering);
    if !profile.has_own_pids() {
        // A low limit on its time would kill another process.
        program.rule(libc::SYS_prlimit64, &[is(0, 0)], Action::Allow);
        program.rule(libc::SYS_prlimit64, &[], Action::Fail(libc::EPERM));
    }
    if brokering.is_some() {
        program.for_broker(profile, landlock_abi);
    }
    program.finish()
}

/// A second filter, for kernels whose Landlock lets a job empty any file.
pub fn against_truncation() -> Vec<sock_filter> {
    let mut program = Program::new();
    program.rule(libc::SYS_truncate, &[], Action::Fail(libc::EACCES));
    program.rule(libc::SYS_openat2, &[], Action::Fail(libc::ENOSYS));
    // `O_TRUNC` empties a file even when it is opened for reading, or for neither reading nor writing.
    for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
        for &(call, argument) in OPENING_CALLS {
            let test = Test { argument, mask: libc::O_ACCMODE | libc::O_TRUNC, value: mode | libc::O_TRUNC };
            program.rule(call, &[test], Action::Fail(libc::EACCES));
        }
    }
    program.finish()
}

impl Program {
    fn new() -> Self {
        Self(vec![
            load(ARCH),
            jump(BPF_JEQ, AUDIT_ARCH, 1, 0),
            statement(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS),
            load(NUMBER),
            jump(BPF_JGE, X32_BIT, 0, 1),
            Action::Fail(libc::ENOSYS).statement(),
        ])
    }

    fn sockets(&mut self, profile: Profile, landlock_abi: u32, brokering: Option<Brokering>) {
        let brokering = brokering.unwrap_or(Brokering::Watches);
        let make = if brokering == Brokering::MakesSockets { Action::AskBroker } else { Action::Allow };
        let internet = [libc::AF_INET, libc::AF_INET6].map(|family| is(0, family));
        if !profile.is_routed() {
            internet.iter().for_each(|family| self.rule(libc::SYS_socket, &[*family], make));
        } else if brokering.connects() {
            // UDP, MPTCP, SCTP and TCP Fast Open can all send to an address without `connect`.
            for (family, protocol) in internet.iter().flat_map(|family| [(*family, 0), (*family, libc::IPPROTO_TCP)]) {
                self.rule(libc::SYS_socket, &[family, is_of_type(libc::SOCK_STREAM), is(2, protocol)], make);
            }
            for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
                self.rule(call, &[has(flags, libc::MSG_FASTOPEN)], Action::Fail(libc::EOPNOTSUPP));
            }
            let fast_open = [is(1, libc::IPPROTO_TCP), is(2, libc::TCP_FASTOPEN_CONNECT)];
            self.rule(libc::SYS_setsockopt, &fast_open, Action::Fail(libc::ENOPROTOOPT));
            self.rule(libc::SYS_bind, &[], Action::AskBroker);
        }

        let unix = is(0, libc::AF_UNIX);
        if !profile.is_routed() && landlock_abi >= ABI_UNIX_SOCKETS {
            self.rule(libc::SYS_socket, &[unix], Action::Allow);
        } else {
            // A datagram socket can send to any named socket, even as one end of a pair. The Unix family treats
            // `SOCK_RAW` as a datagram too, and that has the same bit.
            self.rule(libc::SYS_socketpair, &[has(1, libc::SOCK_DGRAM)], Action::Fail(libc::EACCES));
        }
        if brokering.connects() {
            for socket_type in [libc::SOCK_STREAM, libc::SOCK_SEQPACKET] {
                self.rule(libc::SYS_socket, &[unix, is_of_type(socket_type)], make);
            }
            self.rule(libc::SYS_listen, &[], Action::AskBroker);
        }
        // Resolvers ask the routing socket which addresses there are. Other kinds of netlink reach other processes.
        self.rule(libc::SYS_socket, &[is(0, libc::AF_NETLINK), is(2, libc::NETLINK_ROUTE)], Action::Allow);
        self.rule(libc::SYS_socket, &[], Action::Fail(libc::EACCES));
    }

    fn for_broker(&mut self, profile: Profile, landlock_abi: u32) {
        self.rule(libc::SYS_connect, &[], Action::AskBroker);
        if !profile.namespaces {
            self.rule(libc::SYS_ioctl, &[is(1, libc::TIOCGPTPEER as c_int)], Action::AskBroker);
            // `ssh-agent` and `gpg-agent` make themselves undumpable, which would keep the broker from their sockets.
            let undumpable = [is(0, libc::PR_SET_DUMPABLE), is(1, 0)];
            self.rule(libc::SYS_prctl, &[undumpable[0], is(2, KEEP_PRIVATE)], Action::Allow);
            self.rule(libc::SYS_prctl, &undumpable, Action::Ignore);
        }
        if !profile.has_own_pids() && landlock_abi < ABI_SIGNALS {
            self.all(SIGNAL_CALLS, Action::AskBroker);
            self.rule(libc::SYS_pidfd_send_signal, &[], Action::Fail(libc::ENOSYS));
            // The owner of a descriptor is sent `SIGIO`.
            let owning = [(libc::SYS_fcntl, [libc::F_SETOWN, F_SETOWN_EX]), (libc::SYS_ioctl, [FIOSETOWN, SIOCSPGRP])];
            for (call, commands) in owning {
                commands.iter().for_each(|command| self.rule(call, &[is(1, *command)], Action::Fail(libc::EPERM)));
            }
        }
        if profile.traces {
            self.all(PATH_CALLS.iter().map(|call| call.number), Action::AskBroker);
        } else if profile.serves_hosts {
            // Each question costs two switches of thread, so only the way in which resolvers open a file is asked about.
            let mask = libc::O_ACCMODE | libc::O_DIRECTORY | libc::O_PATH | libc::O_NOFOLLOW;
            for &(call, argument) in OPENING_CALLS {
                self.rule(call, &[Test { argument, mask, value: libc::O_RDONLY }], Action::AskBroker);
            }
        }
    }

    fn all(&mut self, calls: impl IntoIterator<Item = c_long>, action: Action) {
        calls.into_iter().for_each(|call| self.rule(call, &[], action));
    }

    fn rule(&mut self, call: c_long, tests: &[Test], action: Action) {
        // Each test is three instructions, and one that fails skips the later tests and the action.
        let rest = |tests_left: usize| 3 * tests_left as u8 + 1;
        self.0.extend([load(NUMBER), jump(BPF_JEQ, call as u32, 0, rest(tests.len()))]);
        for (index, Test { argument, mask, value }) in tests.iter().enumerate() {
            self.0.extend([
                load(ARGUMENTS + 8 * argument),
                statement(BPF_ALU | BPF_AND, *mask as u32),
                jump(BPF_JEQ, *value as u32, 0, rest(tests.len() - index - 1)),
            ]);
        }
        self.0.push(action.statement());
    }

    fn finish(mut self) -> Vec<sock_filter> {
        self.0.push(Action::Allow.statement());
        self.0
    }
}

impl Action {
    fn statement(self) -> sock_filter {
        let result = match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
            Self::Ignore => libc::SECCOMP_RET_ERRNO,
            Self::AskBroker => libc::SECCOMP_RET_USER_NOTIF,
        };
        statement(BPF_RET, result)
    }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `jt` instructions if the test holds, else `jf`.
fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
}
