#!/usr/bin/env bash
# Installs firstshot on first use, then hands over to it.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv

usage() {
  cat <<'EOF'
Usage: bash run_all.sh COMMAND [OPTIONS]

  demo    every system on generated machines, offline
  dev     the development set: scores, tables and a report
  eval    the evaluation set: scores and submission zips
  test    the tests

score, package, validate, fit, detect, download and systems are passed to firstshot.
COMMAND --help lists its options.
The first call installs into .venv; FIRSTSHOT_PYTHON names an existing environment to use instead.
EOF
}

fail() {
  echo "Error: $*" >&2
  exit 1
}

is_recent() {
  "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

install() {
  echo "Installing firstshot into $1. This downloads PyTorch and the rest of requirements.txt:" >&2
  echo "up to 3 GB (6 GB on disk) on Linux, where PyTorch comes with CUDA, and much less elsewhere." >&2
  "$python" -m pip install --quiet --editable "${root}[test]" >&2 ||
    fail "the install did not finish. Check the network and the free space, then run the same command again."
}

create_venv() {
  local candidate
  for candidate in python3 python python3.14 python3.13 python3.12 python3.11; do
    if is_recent "$candidate"; then
      "$candidate" -m venv "$venv" >&2 || fail "$candidate cannot create $venv. On Debian or Ubuntu, install python3-venv."
      return
    fi
  done
  fail "firstshot needs Python 3.11 or later. Install it, or name an environment with FIRSTSHOT_PYTHON."
}

prepare_venv() {
  local stamp=$venv/.firstshot-installed first_install=$venv/.firstshot-first-install wanted
  python=$venv/bin/python
  wanted="$root $(cat "$root/requirements.txt" "$root/pyproject.toml" | cksum)"
  is_installed() { [ -x "$python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; }
  is_installed && return

  # A second call waits, instead of taking this install for an interrupted one.
  exec 9<"$root/requirements.txt"
  if command -v flock >/dev/null; then flock 9 || true; fi
  if ! is_installed; then
    # pip takes a half-written package for a whole one, so an interrupted first install starts afresh.
    if [ -e "$first_install" ]; then
      echo "The last install was interrupted. Starting it again." >&2
      find "$venv" -mindepth 1 -maxdepth 1 ! -name "${first_install##*/}" -exec rm -rf {} +
    fi
    if [ ! -x "$python" ]; then
      mkdir -p "$venv"
      touch "$first_install"
      create_venv
    fi
    is_recent "$python" || fail "$venv has a Python older than 3.11. Remove that folder, and run the command again."
    install "$venv"
    rm -f "$first_install"
    echo "$wanted" >"$stamp"
  fi
  exec 9<&-
}

prepare_named_environment() {
  python=$FIRSTSHOT_PYTHON
  if [ -d "$python" ]; then python=$python/bin/python; fi
  is_recent "$python" || fail "FIRSTSHOT_PYTHON=$FIRSTSHOT_PYTHON is no Python 3.11 or later. Name one, or its environment's folder."
  # An environment that has the libraries is left as it is, and runs this checkout's code.
  export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
  # shellcheck disable=SC2046
  "$python" -c 'import importlib.metadata, sys; [importlib.metadata.distribution(name) for name in sys.argv[1:]]' \
    $(sed 's/[<>=].*//' "$root/requirements.txt") "$@" 2>/dev/null || install "the environment of $python"
}

command=${1:-}
case $command in
  demo | score | package | validate | fit | detect | download | systems | run) launch=(firstshot "$command") ;;
  dev | eval) launch=(firstshot run "$command") ;;
  test) launch=(pytest) ;;
  -h | --help | help) usage; exit 0 ;;
  *) usage >&2; exit 2 ;;
esac
shift

if [ -z "${FIRSTSHOT_PYTHON:-}" ]; then
  prepare_venv
elif [ "$command" = test ]; then
  prepare_named_environment pytest import-linter
else
  prepare_named_environment
fi

if [ "$command" = test ]; then
  python=$("$python" -c 'import sys; print(sys.executable)')
  cd "$root"
fi
# -P keeps the files in the user's folder from shadowing modules.
exec "$python" -P -m "${launch[@]}" "$@"
