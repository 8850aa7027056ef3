#!/usr/bin/env bash
# The GPU rows of docs/performance.md, with no network. `benchmarks/gpu.sh 3 4` runs only those of the 14 parts.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=".${PYTHONPATH:+:$PYTHONPATH}"

parts=()
for batch in 1 8; do
  for row in sampling gradient training; do parts+=("speed.py --batch $batch --rows $row"); done
done
for job in train generate interpret intervene impute null-text; do parts+=("real_size.py $job"); done
parts+=(encoders.py repair_memory.py)

for part in ${@:-$(seq ${#parts[@]})}; do
  echo "Part $part: ${parts[part - 1]}" >&2
  python benchmarks/${parts[part - 1]}
done
