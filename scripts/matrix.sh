#!/usr/bin/env bash
# Runs the tests in the environments that we claim. They are kept in .matrix/.
# Usage: scripts/matrix.sh oldest|recorder-3.13|python-3.12|python-3.14|newest|real-models ...
# The first four need micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
# micromamba writes the prefix into Python as given, and Inductor finds torch's headers by it.
home=$(realpath -m "${MATRIX_HOME:-.matrix}")

make_oldest() {
  local pip=("$home/oldest/bin/python" -m pip)
  [ -d "$home/oldest" ] ||
    micromamba create -y -q -p "$home/oldest" -c conda-forge python=3.13 'pytorch=2.10.*=cpu*' numpy pip
  local pins=(ipython==7.34.0 ipykernel==6.17.1 ipywidgets==7.7.1 traitlets==5.7.1 anywidget==0.9.21)
  "${pip[@]}" install -q "${pins[@]}"
  local before
  before=$("${pip[@]}" list --format=freeze | grep -E '^(torch|ipy|traitlets|anywidget)')
  "${pip[@]}" install -q --editable .
  diff <(echo "$before") <("${pip[@]}" list --format=freeze | grep -E '^(torch|ipy|traitlets|anywidget)')
  "${pip[@]}" install -q --editable '.[test]' "${pins[@]}"
}

oldest() {
  make_oldest
  "$home/oldest/bin/python" -m pytest -q -n 2 --dist worksteal
}

# The recorder's and the rules' tests, where `sys.monitoring` stands in for the trace function.
recorder-3.13() {
  make_oldest
  "$home/oldest/bin/python" -m pytest -q -n 2 --dist worksteal \
    tests/{record,measuring,rules,timeline} tests/doors/test_{break,kernel_debugger,magic,stepping}.py \
    tests/test_{cases,every_op,failing_safely,findings,long_loops,properties,real_code,rounds,spellings,steps}.py
}

with_python() {
  local python=$home/python-$1/bin/python
  [ -x "$python" ] ||
    micromamba create -y -q -p "$home/python-$1" -c conda-forge "python=$1" 'pytorch=*=cpu*' numpy pip
  "$python" -m pip install -q --editable '.[test]'
  "$python" -m pytest -q -n 2 --dist worksteal
}

python-3.12() { with_python 3.12; }
python-3.14() { with_python 3.14; }

make_newest() {
  [ -d "$home/newest" ] || python3 -m venv "$home/newest"
  "$home/newest/bin/python" -m pip install -q --upgrade torch ipython "$@" --editable '.[test]'
}

newest() {
  make_newest
  "$home/newest/bin/python" -m pytest -q -n 2 --dist worksteal
}

real-models() {
  make_newest torchvision transformers accelerate peft lightning torchmetrics captum
  "$home/newest/bin/python" -m scripts.real_models
  "$home/newest/bin/python" -m scripts.real_repairs
  "$home/newest/bin/python" -m scripts.real_scripts
}

for name in "$@"; do
  echo "== $name"
  "$name"
done
