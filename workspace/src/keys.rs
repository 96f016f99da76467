//! SSH keys and their signatures. A key is known by its fingerprint, as `ssh-keygen -l` prints it.

use std::io;
use std::path::Path;

use mdos_ledger::{Digest, disk, words};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

use crate::diagnostic::Fault;
use crate::yaml::Node;

words! {
    /// The namespace of a signature, which keeps it from being reused for another purpose.
    Purpose {
        Decision = "mdos",
        Checkpoint = "mdos-checkpoint",
        Bundle = "mdos-bundle",
        SessionKey = "mdos-deputy",
        Job = "mdos-job",
    }
}

/// The fingerprint of the key in a file. A private key file has the public key in the clear, even with a passphrase.
pub fn in_file(path: &Path) -> Option<String> {
    let text = crate::source::lossy(&disk::read(path, 1 << 16).ok()?);
    fingerprint(&text).or_else(|| fingerprint(&PrivateKey::from_openssh(&text).ok()?.public_key().to_openssh().ok()?))
}

/// The fingerprint of a line of a `.pub` file, if mdos can verify signatures of that key type.
pub fn fingerprint(line: &str) -> Option<String> {
    let key = PublicKey::from_openssh(&line.split_whitespace().take(2).collect::<Vec<_>>().join(" ")).ok()?;
    let is_checked = matches!(
        key.algorithm(),
        Algorithm::Ed25519
            | Algorithm::SkEd25519
            | Algorithm::Rsa { .. }
            | Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 }
            | Algorithm::SkEcdsaSha2NistP256
    );
    is_checked.then(|| key.fingerprint(HashAlg::Sha256).to_string())
}

/// Verifies `signature` over `message`, and returns the fingerprint of the signing key.
pub fn signer(purpose: Purpose, message: &str, signature: &str) -> Option<String> {
    let signature = SshSig::from_pem(signature).ok()?;
    let key = PublicKey::from(signature.public_key().clone());
    key.verify(&purpose.to_string(), message.as_bytes(), &signature)
        .ok()
        .map(|()| key.fingerprint(HashAlg::Sha256).to_string())
}

/// The fingerprint of a public key in the settings or a policy.
pub(crate) fn read(node: &Node) -> Result<String, Fault> {
    let text = node.text()?;
    // A line of `allowed_signers` has a name first.
    let key = fingerprint(text).or_else(|| fingerprint(text.split_once(char::is_whitespace)?.1));
    key.ok_or_else(|| {
        node.fault(
            "this is not an SSH public key of type Ed25519, ECDSA P-256 or RSA",
            "paste the line from the key's `.pub` file",
        )
    })
}

/// A key that is made for one process, and never stored.
pub struct SessionKey(PrivateKey);

impl SessionKey {
    /// `seed` must be random.
    pub fn new(seed: Digest) -> Self {
        Self(Ed25519Keypair::from_seed(seed.bytes()).into())
    }

    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }

    pub fn sign(&self, purpose: Purpose, message: &str) -> io::Result<String> {
        let signature = self.0.sign(&purpose.to_string(), HashAlg::Sha256, message.as_bytes());
        signature.and_then(|signature| signature.to_pem(LineEnding::LF)).map_err(io::Error::other)
    }
}
