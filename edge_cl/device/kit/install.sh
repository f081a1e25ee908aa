#!/bin/sh
# Installs or upgrades edge-cl from this folder, without a network. See: ./install.sh --help
set -eu

kit=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
wanted=@PYTHON@
python=$(command -v "python$wanted" || echo python3)
previous=
for argument in "$@"; do
    if [ "$previous" = --python ]; then python=$argument; fi
    case $argument in --python=*) python=${argument#--python=} ;; esac
    previous=$argument
done

# An older Python cannot even parse the installer.
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    found=$("$python" --version 2>&1) || found="nothing that runs"
    printf '%s\n' "Error: edge-cl needs Python 3.10 or newer, and this kit Python $wanted." \
        "'$python' is $found. Install Python $wanted, and name it with --python PATH." >&2
    exit 2
fi

exec "$python" -I -B -c '
import sys
sys.path.insert(0, sys.argv.pop(1))
from edge_cl_installer.main import main
main()' "$kit" "$@"
