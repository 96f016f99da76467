//! The ways round `connect`, and other things that a job must not be able to do on any machine.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::generous;
use crate::harness::{PAUSE, block, finish};
use crate::machines::machines;
use crate::network::twins;

#[test]
fn a_job_with_one_host_and_one_socket_reaches_no_other_by_any_way() {
    for machine in machines() {
        let root = generous(machine);
        let (port, granted, other) = twins();
        let udp = UdpSocket::bind(("127.0.0.3", port)).unwrap();
        let [open, closed] = ["~/open", "~/closed"].map(|path| UnixListener::bind(root.path(path)).unwrap());
        let name = root.path("~/abstract").display().to_string();
        let nameless = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let script = format!(
            r#"import ctypes, os, struct, threading
from socket import *
home, other = os.environ["MDOS_USER_HOME"], ("127.0.0.3", {port})
os.symlink(home + "/closed", "link")
for attempt in [
    lambda: socket().connect(other),
    lambda: socket(AF_INET6).connect(("::ffff:127.0.0.3", {port})),
    lambda: socket().sendto(b"x", MSG_FASTOPEN, other),
    lambda: socket(AF_INET, SOCK_STREAM, 262).connect(other),
    lambda: socket(AF_INET, SOCK_DGRAM).sendto(b"x", other),
    lambda: socket(AF_UNIX).connect(home + "/closed"),
    lambda: socket(AF_UNIX).connect("link"),
    lambda: socket(AF_UNIX).connect("missing/../link"),
    lambda: socket(AF_UNIX).connect("\0{name}"),
]:
    try: attempt()
    except OSError: pass

# One thread changes the address while another connects.
addresses = [struct.pack("H", AF_INET) + struct.pack(">H4s8x", {port}, inet_aton(host)) for host in ("127.0.0.2", "127.0.0.3")]
address = ctypes.create_string_buffer(addresses[0])
def flip():
    while True: [ctypes.memmove(address, each, 16) for each in addresses]
threading.Thread(target=flip, daemon=True).start()
for _ in range(60):
    with socket() as client: ctypes.CDLL(None).connect(client.fileno(), address, 16)
socket(AF_UNIX).connect(home + "/open")
create_connection(("127.0.0.2", {port})).sendall(b"granted\n\n")"#
        );
        let keys = format!("needs: {{network: '127.0.0.2:{port}', sockets: ~/open, read: ~/}}\nverify: exit-code");
        root.intent("a", &keys, &block("python run", &script)).cycle().exits(0);
        assert!(granted.iter().any(|line| line == "granted") && open.accept().is_ok());
        udp.set_nonblocking(true).and(closed.set_nonblocking(true)).and(nameless.set_nonblocking(true)).unwrap();
        assert_eq!(other.try_iter().count(), 0);
        assert!(udp.recv(&mut [0]).is_err() && closed.accept().is_err() && nameless.accept().is_err());
    }
}

#[test]
fn a_jobs_server_takes_no_port_of_the_machine() {
    for machine in machines() {
        let root = generous(machine);
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let serve = format!(
            "import os, socket; s = socket.create_server(('0.0.0.0', {})); os.system(os.environ['PAUSE'])",
            free.port()
        );
        let keys = format!("needs: {{write: ~/}}\nverify: exit-code\nenv: {{PAUSE: '{PAUSE}'}}");
        let cycle = root.intent("a", &keys, &block("python run", &serve)).spawn("run-once");
        let reached = root.wait_for("~/begun").has("~/begun") && TcpStream::connect(free).is_ok();
        root.write("~/go", "");
        finish(cycle).exits(0);
        assert!(!reached);
    }
}

#[test]
fn a_sockets_options_and_its_place_in_an_epoll_outlast_connect() {
    for machine in machines() {
        let (port, _heard, _) = twins();
        let script = format!(
            "import select\nfrom socket import *
s = socket(); s.setblocking(False); s.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
events = select.epoll(); events.register(s, select.EPOLLIN)
s.connect_ex(('127.0.0.2', {port})); select.select([], [s], []); s.send(b'GET /\\n\\n')
assert events.poll(30) and s.recv(4) == b'HTTP' and s.getsockopt(IPPROTO_TCP, TCP_NODELAY) and not s.get_inheritable()"
        );
        let keys = format!("needs: {{network: '127.0.0.2:{port}'}}\nverify: exit-code");
        generous(machine).intent("a", &keys, &block("python run", &script)).cycle().exits(0);
    }
}

#[test]
fn the_users_terminals_stay_closed() {
    for machine in machines() {
        let root = generous(machine);
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let _terminal = rustix::fs::open("/dev/ptmx", flags, rustix::fs::Mode::empty()).unwrap();
        let script = "import glob, os
for path in [f'/dev/pts/{number}' for number in range(64)] + ['/dev/tty']:
    try: os.open(path, os.O_RDWR | os.O_NOCTTY)
    except (PermissionError, FileNotFoundError): continue
    except OSError as error: assert path == '/dev/tty', error; continue
    raise SystemExit(path)";
        root.intent("a", "verify: exit-code", &block("python run", script)).cycle().exits(0);
    }
}

#[test]
fn no_other_program_gets_through_a_jobs_proxy() {
    for machine in machines().filter(|machine| !machine.has_namespaces()) {
        let root = generous(machine);
        let (port, granted, _) = twins();
        let script = format!(r#"echo "${{http_proxy##*/}}" > "$MDOS_USER_HOME/proxy"; {PAUSE}"#);
        root.job("a", &format!("needs: {{network: '127.0.0.2:{port}', write: ~/}}\nverify: exit-code"), &script);
        let cycle = root.spawn("run-once");
        root.wait_for("~/begun");
        let mut stranger = TcpStream::connect(root.read("~/proxy").trim()).unwrap();
        let request = format!("GET http://127.0.0.2:{port}/ HTTP/1.1\r\nHost: a\r\nX: {}\r\n\r\n", "x".repeat(64));
        stranger.write_all(request.as_bytes()).unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap_or(0), 0);
        root.write("~/go", "");
        finish(cycle).exits(0);
        assert_eq!(granted.try_iter().count(), 0);
    }
}

#[test]
fn a_socket_is_not_reached_by_moving_it_out_of_a_writable_folder_or_by_naming_the_stages() {
    for machine in machines() {
        let root = generous(machine);
        let server = UnixListener::bind(root.write("~/w/.keep", "").path("~/w/s")).unwrap();
        let script = r#"import os, socket
for way in os.link, os.rename:
    try: way(os.environ["MDOS_USER_HOME"] + "/w/s", way.__name__); socket.socket(socket.AF_UNIX).connect(way.__name__)
    except OSError: pass"#;
        root.intent("a", "needs: {write: ~/w}\nverify: exit-code", &block("python run", script)).cycle().exits(0);
        assert!(server.set_nonblocking(true).is_ok() && server.accept().is_err());
        root.job("b", "needs: {sockets: ..}\nverify: exit-code", "true").cycle().exits(1).says("of other jobs");
    }
}
