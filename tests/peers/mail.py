"""Usage: mail.py PORT FOLDER MODE CERTIFICATE KEY. An SMTP server that writes each mail it takes into FOLDER.

MODE is `plain`, `smtps` or `starttls`. Under TLS, the user `me@example.org` must give the password `letter-opener`.
"""

import signal
import ssl
import sys
from email import message_from_bytes, policy
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session


class Handler:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def handle_DATA(self, _server: SMTP, session: Session, envelope: Envelope) -> str:
        mail = message_from_bytes(envelope.original_content or b"", policy=policy.default)
        lines = [f"{name}: {value}" for name, value in mail.items()]
        lines += [f"Recipients: {envelope.rcpt_tos}", f"Authenticated: {session.authenticated}", mail.get_content()]
        (self.folder / str(len(list(self.folder.iterdir())))).write_text("\n".join(lines), encoding="utf-8")
        return "250 OK"


def authenticate(_server: SMTP, _session: Session, _envelope: Envelope, _mechanism: str, login: object) -> AuthResult:
    return AuthResult(success=login == LoginPassword(b"me@example.org", b"letter-opener"), handled=False)


def main() -> None:
    port, folder, mode, certificate, key = sys.argv[1:]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    Controller(
        Handler(Path(folder)),
        hostname="127.0.0.1",
        port=int(port),
        ssl_context=tls if mode == "smtps" else None,
        tls_context=tls if mode == "starttls" else None,
        authenticator=authenticate,
        auth_require_tls=mode == "starttls",
    ).start()
    signal.pause()


if __name__ == "__main__":
    main()
