# shellcheck shell=bash
# Sourced by the scripts beside it, from the top of the checkout. It installs their tools below target/.

source .ci/install.sh
tools=$PWD/target/packaging
# The oldest C library that the packages run with, which is that of manylinux2014.
export oldest_glibc=2.17

if [ ! -e "$tools/python/installed" ]; then
  install_programs
  python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install --quiet 'maturin>=1.9,<2' 'ziglang<0.16' 'pipx<2' 'uv<1' 'patchelf<1'
  touch "$tools/python/installed"
fi
PATH=$tools/python/bin:$PATH

# Installs packages from conda-forge in the folder $1 below $tools. The other arguments go to micromamba.
from_conda() {
  [ -d "$tools/$1/conda-meta" ] || micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "${@:2}" >&2
}

# Prints Debian's name for the architecture $1.
debian_name() {
  case $1 in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) echo "mdos has no packages for $1; name x86_64 or aarch64" >&2 && return 1 ;;
  esac
}
