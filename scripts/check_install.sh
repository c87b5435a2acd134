#!/usr/bin/env bash
# Installs from the wheel, the sdist, a git URL and as editable, and draws a graph with no Node and no
# `dot`. Then installs the sdist as if pygraphviz had no wheel here.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$checkout/.venv/bin/python" -m build --outdir dist "$checkout" >build.log 2>&1 || { cat build.log; exit 1; }
python3 -m venv env
cat >cell.ipy <<'CELL'
%%autograd_watch --save graph.svg
import torch
y = torch.ones(2, requires_grad=True).exp()
y += 1
CELL

for source in dist/*.whl dist/*.tar.gz "git+file://$checkout" "--editable=$checkout"; do
  env/bin/pip install -q --constraint "$checkout/constraints.txt" "$source"
  PATH="$scratch/env/bin" ipython --ipython-dir="$scratch" --ext=inplace_magic cell.ipy >/dev/null
  grep -q 'inplace faulty' graph.svg
  echo "ok: $source"
  rm graph.svg
  env/bin/pip uninstall -q -y inplace-magic pygraphviz
done

# With `_manylinux`, a Linux says that manylinux wheels do not run on it, as they do not on musl.
# pip would hide that module from an isolated build.
env/bin/pip install -q hatchling
mkdir musl
echo 'def manylinux_compatible(*tag): return False' >musl/_manylinux.py
PYTHONPATH="$scratch/musl" env/bin/pip install -q --no-build-isolation --no-cache-dir dist/*.tar.gz
if env/bin/pip show -q pygraphviz 2>/dev/null; then
  echo "pygraphviz was installed where it has no wheel" >&2
  exit 1
fi
sed -i 's/graph.svg/page.html/' cell.ipy
PATH="$scratch/env/bin" ipython --ipython-dir="$scratch" --ext=inplace_magic cell.ipy >/dev/null
grep -q 'overwrote' page.html
grep -q 'apt install graphviz' page.html
echo "ok: without pygraphviz"
