#!/usr/bin/env bash
# Serves SmolVLM with llama.cpp, as the model "smolvlm" at http://127.0.0.1:PORT/v1. It needs micromamba.
#   tools/serve_smolvlm.sh FOLDER [PORT] [256M|500M]
set -euo pipefail
folder="$1" port="${2:-8080}" size="${3:-256M}"

[ -x "$folder/llama/bin/llama-server" ] || micromamba create -qy -p "$folder/llama" -c conda-forge 'llama.cpp=*=cpu*'
[ -f "$folder/$size/vision.gguf" ] ||
  python "$(dirname "$0")/smolvlm_to_gguf.py" "HuggingFaceTB/SmolVLM-$size-Instruct" "$folder/$size"
exec "$folder/llama/bin/llama-server" --model "$folder/$size/model.gguf" --mmproj "$folder/$size/vision.gguf" \
  --alias smolvlm --port "$port" --parallel 1
