//! Sends a plain-text mail over SMTP.

use std::sync::mpsc;

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, Message};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{SmtpTransport, Transport};
use mdos_ledger::Digest;
use mdos_workspace::notify::MailServer;

use super::{SendError, TIMEOUT};
use crate::web::system_bundle;

pub const MAX_BODY_BYTES: usize = 60 << 10;

pub struct Mailer {
    pub server: MailServer,
    pub password: Option<String>,
    /// The certificates to trust, as PEM, in place of the machine's.
    pub ca: Option<Vec<u8>>,
    pub from: Option<String>,
    pub to: Vec<String>,
}

fn failed(error: impl ToString) -> SendError {
    SendError::Mail(error.to_string())
}

fn mailbox(text: &str) -> Result<Mailbox, SendError> {
    text.parse().map_err(|error| failed(format!("`{text}` is not a mail address: {error}")))
}

impl Mailer {
    /// `id` must be new for each mail.
    pub fn send(&self, subject: &str, body: &str, id: Digest) -> Result<(), SendError> {
        let mail = self.compose(subject, body, id)?;
        let transport = self.transport()?;
        // The library's time limit is for each step, so a slow server could hold a cycle for much longer.
        let (sender, result) = mpsc::channel();
        std::thread::spawn(move || sender.send(transport.send(&mail).map(drop).map_err(failed)));
        match result.recv_timeout(2 * TIMEOUT) {
            Ok(Err(error)) if self.server.is_wrapped && error.to_string().contains("corrupt message") => {
                Err(failed("this port does not speak TLS from the start; try `smtp://` in place of `smtps://`"))
            }
            Ok(sent) => sent,
            Err(_) => Err(failed("the mail server did not answer in time")),
        }
    }

    fn compose(&self, subject: &str, body: &str, id: Digest) -> Result<Message, SendError> {
        let login = self.server.user.as_ref().filter(|user| user.contains('@'));
        let from = mailbox(self.from.as_ref().or(login).or(self.to.first()).map_or("", String::as_str))?;
        let mut mail =
            Message::builder().message_id(Some(format!("<{}@{}>", &id.to_string()[..32], from.email.domain())));
        for recipient in &self.to {
            mail = mail.to(mailbox(recipient)?);
        }
        mail.from(from).subject(subject).header(ContentType::TEXT_PLAIN).body(format!("{body}\n")).map_err(failed)
    }

    fn transport(&self) -> Result<SmtpTransport, SendError> {
        let MailServer { is_wrapped, host, user, password } = &self.server;
        let password = self.password.as_ref().or(password.as_ref());
        let is_local = host.host() == "localhost" || host.address().is_some_and(|address| address.is_loopback());
        let tls = if *is_wrapped {
            Tls::Wrapper(self.tls()?)
        } else if self.ca.is_some() || password.is_some() && !is_local {
            // A password leaves this machine only under TLS.
            Tls::Required(self.tls()?)
        } else if is_local {
            Tls::None
        } else {
            Tls::Opportunistic(self.tls()?)
        };
        let port = self.server.port(password.is_some());
        let mut transport = SmtpTransport::builder_dangerous(host.host()).port(port).tls(tls).timeout(Some(TIMEOUT));
        if let Some(password) = password {
            let user = user.as_ref().or(self.from.as_ref()).or(self.to.first());
            transport = transport.credentials(Credentials::new(user.cloned().unwrap_or_default(), password.clone()));
        }
        Ok(transport.build())
    }

    fn tls(&self) -> Result<TlsParameters, SendError> {
        let mut tls = TlsParameters::builder(self.server.host.host().to_owned());
        if let Some(pem) = self.ca.clone().or_else(system_bundle) {
            let certificates = Certificate::from_pem(&pem).map_err(|_| SendError::NoCertificate)?;
            tls = tls.certificate_store(CertificateStore::None).add_root_certificate(certificates);
        }
        tls.build().map_err(failed)
    }
}
