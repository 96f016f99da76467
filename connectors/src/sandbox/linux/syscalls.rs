//! The seccomp filter: no sockets that lead outside, and none of the other channels that Landlock does not see.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_int, c_long, sock_filter};

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;
/// x32 calls share the architecture of x86-64, and have this bit set in their number.
const X32_BIT: u32 = 0x4000_0000;
/// The Landlock ABI that first covers truncation.
pub const ABI_TRUNCATE: u32 = 3;

// Offsets in `struct seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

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

/// `internet` and `unix` allow those socket families. Set them only if the sockets are granted or confined otherwise.
pub fn filter(landlock_abi: u32, internet: bool, unix: bool) -> Vec<sock_filter> {
    let mut program = vec![
        load(ARCH),
        jump(BPF_JEQ, AUDIT_ARCH, 1, 0),
        statement(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS),
        load(NUMBER),
        jump(BPF_JGE, X32_BIT, 0, 1),
        fail(libc::ENOSYS),
    ];
    program.extend(REFUSED.iter().flat_map(|&call| refuse(call, libc::EACCES)));
    // io_uring can open sockets without the `socket` call. Programs that get `ENOSYS` fall back to ordinary I/O.
    program.extend(refuse(libc::SYS_io_uring_setup, libc::ENOSYS));
    // A connected pair stays inside the job, but one end of a datagram pair can send to any named socket. The Unix
    // family treats `SOCK_RAW` as a datagram too; the mask catches both.
    if !unix {
        program.extend(refuse_if(libc::SYS_socketpair, 1, libc::SOCK_DGRAM, libc::SOCK_DGRAM));
    }
    if landlock_abi < ABI_TRUNCATE {
        program.extend(refuse(libc::SYS_truncate, libc::EACCES));
        program.extend(refuse(libc::SYS_openat2, libc::ENOSYS));
        // `O_TRUNC` empties a file even when it is opened for reading, or for neither reading nor writing.
        for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
            let mask = libc::O_ACCMODE | libc::O_TRUNC;
            let flags = mode | libc::O_TRUNC;
            program.extend(refuse_if(libc::SYS_openat, 2, mask, flags));
            #[cfg(target_arch = "x86_64")]
            program.extend(refuse_if(libc::SYS_open, 1, mask, flags));
        }
    }
    let allow = statement(BPF_RET, libc::SECCOMP_RET_ALLOW);
    program.extend([jump(BPF_JEQ, libc::SYS_socket as u32, 1, 0), allow, load(ARGUMENTS)]);
    for (family, _) in
        [(libc::AF_INET, internet), (libc::AF_INET6, internet), (libc::AF_UNIX, unix)].iter().filter(|(_, may)| *may)
    {
        program.extend([jump(BPF_JEQ, *family as u32, 0, 1), allow]);
    }
    // Resolvers ask the routing socket which addresses there are. Other kinds of netlink reach other processes.
    if internet {
        program.extend([
            jump(BPF_JEQ, libc::AF_NETLINK as u32, 0, 3),
            load(ARGUMENTS + 16),
            jump(BPF_JEQ, libc::NETLINK_ROUTE as u32, 0, 1),
            allow,
        ]);
    }
    program.push(fail(libc::EACCES));
    program
}

fn refuse(call: c_long, errno: c_int) -> [sock_filter; 2] {
    [jump(BPF_JEQ, call as u32, 0, 1), fail(errno)]
}

/// Refuses `call` if the masked argument has `value`. Otherwise the call's number is loaded again for the next test.
fn refuse_if(call: c_long, argument: u32, mask: c_int, value: c_int) -> [sock_filter; 6] {
    [
        jump(BPF_JEQ, call as u32, 0, 5),
        load(ARGUMENTS + 8 * argument),
        statement(BPF_ALU | BPF_AND, mask as u32),
        jump(BPF_JEQ, value as u32, 0, 1),
        fail(libc::EACCES),
        load(NUMBER),
    ]
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn fail(errno: c_int) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `jt` instructions if the test holds, else `jf`.
fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
}
