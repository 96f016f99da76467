# shellcheck shell=bash
# Sourced by the scripts beside it.

# Installs the Debian package of each PROGRAM:PACKAGE whose program is missing.
# Jobs see only the system's folders, so a program from a version manager would not do.
install_programs() {
  local need missing=() as_root=()
  for need in "$@"; do
    PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
  done
  python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  ((EUID == 0)) || as_root=(sudo)
  if ((${#missing[@]})); then
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq "${missing[@]}"
  fi
}

# What the tests run in the sandbox.
install_sandboxed_programs() {
  install_programs git:git python3:python3 node:nodejs npm:npm curl:curl openssl:openssl ssh:openssh-client restic:restic rsync:rsync \
    sqlite3:sqlite3 gpg:gnupg pg_ctlcluster:postgresql jq:jq zstd:zstd zip:zip unzip:unzip wget:wget make:make pgrep:procps \
    script:bsdutils cc:gcc perl:perl
}
