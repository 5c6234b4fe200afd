#!/bin/sh
# Usage: create_venv.sh DIRECTORY VERSION [PYTHON]
# Creates a virtual environment with an installed Python of that version, or else with one that uv downloads.
set -eu
directory=$1 version=$2

if [ -e "$directory/pyvenv.cfg" ]; then
  echo "$directory does not use Python $version, which rretina requires. Delete it, or set VENV to another path." >&2
  exit 2
fi

for python in ${3:-} "python$version" python3 python; do
  if "$python" -c "import sys, ensurepip; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null; then
    exec "$python" -m venv "$directory"
  fi
done

echo "Python $version is not installed, or lacks the venv module. Getting it through uv."
if ! command -v uv >/dev/null; then
  bootstrap=$(mktemp -d)
  trap 'rm -rf "$bootstrap"' EXIT
  # pyenv's shims fail in a directory whose .python-version is not installed.
  (cd "$bootstrap" && python3 -m venv . && bin/python -m pip install --quiet uv)
  PATH=$PATH:$bootstrap/bin
fi
uv venv --no-project --seed --python "$version" "$directory"
