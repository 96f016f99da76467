//! Why a system gives mdos no namespaces, and what changes that.

use std::io;

/// Something that a system lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub cause: String,
    pub fix: &'static str,
}

impl Shortfall {
    pub(super) fn of_namespaces(error: &io::Error) -> Self {
        let (cause, fix) = diagnose(|path| std::fs::read_to_string(path).ok());
        Self { cause: cause.map_or_else(|| error.to_string(), str::to_owned), fix }
    }
}

/// `read` gives the text of a file, if that is there.
fn diagnose(read: impl Fn(&str) -> Option<String>) -> (Option<&'static str>, &'static str) {
    let is =
        |setting: &str, value: &str| read(&format!("/proc/sys/{setting}")).is_some_and(|text| text.trim() == value);
    let has_filter = read("/proc/self/status").is_some_and(|status| status.contains("\nSeccomp:\t2"));
    let (cause, fix) = if read("/proc/self/uid_map").is_none() {
        ("this kernel has no user namespaces", "use a kernel that is built with `CONFIG_USER_NS`")
    } else if is("user/max_user_namespaces", "0") {
        ("`user.max_user_namespaces` is 0", "run `sudo sysctl -w user.max_user_namespaces=15000`")
    } else if is("kernel/unprivileged_userns_clone", "0") {
        ("`kernel.unprivileged_userns_clone` is 0", "run `sudo sysctl -w kernel.unprivileged_userns_clone=1`")
    } else if read("/.dockerenv").or_else(|| read("/run/.containerenv")).is_some() {
        (
            "this container does not allow them",
            "start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
            --security-opt systempaths=unconfined`, if that suits you",
        )
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        (
            "AppArmor allows them only to a program that has a profile",
            "run `mdos print apparmor | sudo tee /etc/apparmor.d/mdos && sudo apparmor_parser -r /etc/apparmor.d/mdos`",
        )
    } else if has_filter {
        (
            "a seccomp filter around mdos refuses them",
            "lift that, as by removing `RestrictNamespaces=` from its systemd unit",
        )
    } else {
        return (None, "see why `unshare --map-root-user --net --pid --fork --mount-proc true` fails");
    };
    (Some(cause), fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_gets_its_own_fix() {
        let apparmor = ("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n");
        for (files, fix) in [
            (&[apparmor][..], "mdos print apparmor"),
            (&[apparmor, ("/.dockerenv", "")], "--security-opt"),
            (&[("/proc/sys/user/max_user_namespaces", "0\n")], "max_user_namespaces=15000"),
            (&[("/proc/sys/kernel/unprivileged_userns_clone", "0\n")], "unprivileged_userns_clone=1"),
            (&[("/proc/self/status", "Name:\tmdos\nSeccomp:\t2\n")], "RestrictNamespaces"),
            (&[], "unshare"),
        ] {
            let all = || files.iter().chain(&[("/proc/self/uid_map", "")]);
            let (_, found) = diagnose(|path| all().find(|(name, _)| *name == path).map(|(_, text)| text.to_string()));
            assert!(found.contains(fix), "{found}");
        }
    }
}
