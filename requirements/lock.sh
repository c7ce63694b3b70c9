#!/usr/bin/env bash
# Write the Action's hash-locked pins from pyproject.toml. Needs uv.
# Pins that still fit are kept; pass --upgrade to move them to the newest releases.
set -euo pipefail
cd "$(dirname "$0")"

lock() {
  uv pip compile ../pyproject.toml --universal --python-version 3.11 --only-binary :all: \
    --generate-hashes --no-header --no-annotate --quiet "$@"
}

# The extras are installed on top of base.txt, so it keeps within their bounds too.
bounds=$(mktemp)
trap 'rm -f "$bounds"' EXIT
cat base.txt >"$bounds"
lock --extra run --extra tensorflow --extra tosa-checker --output-file "$bounds" "$@"
lock --constraints "$bounds" --output-file base.txt "$@"

# An extra's file holds only what it adds to base.txt.
read -ra shared <<<"$(sed -nE 's/^([a-z0-9-]+)==.*/--no-emit-package=\1/p' base.txt | xargs)"
for extra in run tensorflow tosa-checker; do
  lock --extra "$extra" --constraints base.txt "${shared[@]}" --output-file "$extra.txt" "$@"
done
