#!/usr/bin/env bash
# Installs from the wheel, the sdist and a git URL, and draws a graph with no Node and no `dot`.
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

for source in dist/*.whl dist/*.tar.gz "git+file://$checkout"; do
  env/bin/pip install -q --constraint "$checkout/constraints.txt" "$source"
  PATH="$scratch/env/bin" ipython --ipython-dir="$scratch" --ext=inplace_magic cell.ipy >/dev/null
  grep -q 'inplace faulty' graph.svg
  echo "ok: $source"
  rm graph.svg
  env/bin/pip uninstall -q -y inplace-magic
done
