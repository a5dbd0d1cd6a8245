# Sourced by the other scripts: moves to the checkout, installs what is missing, activates the environment.
# KBFLEET_PYTHON picks the interpreter, KBFLEET_VENV the environment's folder.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    echo "Installing with apt: $*" >&2
    # One unreachable repository must not stop us: the install says if a package is really missing.
    as_root apt-get update -qq >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

missing=()
command -v git >/dev/null || missing+=(git)
command -v ssh >/dev/null || missing+=(openssh-client)
[ -e /etc/ssl/certs/ca-certificates.crt ] || missing+=(ca-certificates)
[ -x .tools/bin/uv ] || python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
[ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"

if [ ! -x .tools/bin/uv ]; then
    python3 -m venv --clear .tools
    .tools/bin/pip install --quiet uv
fi
uv=$PWD/.tools/bin/uv

export VIRTUAL_ENV=${KBFLEET_VENV:-$PWD/.venv}
wanted=$(cat requirements.lock pyproject.toml <(echo "$PWD ${KBFLEET_PYTHON:-}") | sha256sum)
if [ "$(cat "$VIRTUAL_ENV/installed" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing Python packages into $VIRTUAL_ENV" >&2
    "$uv" venv --quiet --allow-existing --python "${KBFLEET_PYTHON:->=3.11}" "$VIRTUAL_ENV"
    "$uv" pip install --quiet --compile-bytecode --require-hashes -r requirements.lock
    "$uv" pip install --quiet --no-deps --editable .
    echo "$wanted" > "$VIRTUAL_ENV/installed"
fi
export PATH=$VIRTUAL_ENV/bin:$PATH
# ansible-core 2.19 imports a key type that cryptography has deprecated. Nothing here uses it.
export PYTHONWARNINGS="ignore:DSA is deprecated${PYTHONWARNINGS:+,$PYTHONWARNINGS}"

run_with_root() {
    if [ "$(id -u)" = 0 ]; then exec "$@"; fi
    echo "The lab needs root: it installs QEMU, and makes a network namespace with its own firewall." >&2
    exec sudo --preserve-env env "PATH=$PATH" "$@"
}
