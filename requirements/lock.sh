#!/usr/bin/env bash
# Write the Action's hash-locked pins from pyproject.toml. Needs uv.
# Pins that still fit are kept; pass --upgrade to move them to the newest releases.
set -euo pipefail
cd "$(dirname "$0")"

# uv ignores the upper bound on Python that later releases of backports.strenum have, and pip does not.
lock() {
  uv pip compile ../pyproject.toml --universal --python-version 3.11 --only-binary :all: \
    --constraints <(echo "backports-strenum<1.3") --generate-hashes --no-header --no-annotate --quiet "$@"
}

# Any of the files may be installed together, so all keep within one solution.
bounds=$(mktemp)
trap 'rm -f "$bounds"' EXIT
cat ./*.txt >"$bounds"
lock --extra run --extra tensorflow --extra tosa-checker --output-file "$bounds" "$@"

# The TOSA converter is half of the install, so it gets a file of its own, as each extra does.
converter=--no-emit-package=tosa-converter-for-tflite
lock --constraints "$bounds" "$converter" --output-file base.txt "$@"
read -ra shared <<<"$(sed -nE 's/^([a-z0-9-]+)==.*/--no-emit-package=\1/p' base.txt | xargs)"
lock --constraints "$bounds" "${shared[@]}" --output-file tosa.txt "$@"
for extra in run tensorflow tosa-checker; do
  lock --extra "$extra" --constraints "$bounds" "${shared[@]}" "$converter" \
    --output-file "$extra.txt" "$@"
done
