#!/bin/sh
# Installs the last commit into empty environments outside the checkout, from a wheel and from a
# git URL. Each then runs the README's first example, and the manual's three worked tasks.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
commit=$(git -C "$checkout" rev-parse HEAD)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
# The two builds share their compiled dependencies.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$work/target}"
export PIP_DISABLE_PIP_VERSION_CHECK=1

mkdir source
git -C "$checkout" archive "$commit" | tar -x -C source
awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' source/README.md >first.py
test -s first.py
grep -h -e '^fdvf-fast ' -e '^python examples/paper' source/docs/examples.md >tasks.sh
cp -r source/examples .

install_and_use() (
    echo "== from $1"
    PATH="$work/$1/bin:$PATH"
    rm -rf data ./*.html
    pip install --quiet "$2"
    python examples/sample_data.py
    python first.py
    grep -q 'support</bdi> is better than' report.html
    sh -e tasks.sh
    pip install --quiet scikit-learn
    python examples/boosted_model.py
    grep -q 'boosted</bdi> is better than' boosted.html
)

"${PYTHON:-python3}" -m venv wheel
"${PYTHON:-python3}" -m venv git
wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
rm -rf source
install_and_use wheel dist/*.whl
install_and_use git "git+file://$checkout@$commit"
echo "Both installs work."
