name: cache/restore
description: A stand-in. It unpacks the newest archive whose name starts with the key.
inputs:
  path:
    description: The folder.
  key:
    description: The key.
  restore-keys:
    description: Taken to equal the key.
outputs:
  cache-hit:
    description: Whether the key matched exactly.
    value: ${{ steps.restore.outputs.key == inputs.key }}
  cache-matched-key:
    description: The key that was restored.
    value: ${{ steps.restore.outputs.key }}
runs:
  using: composite
  steps:
    - id: restore
      shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        KEY: ${{ inputs.key }}
      run: |
        if archive=$(ls -t "$STANDIN_STORE/cache/$KEY"* 2>/dev/null | head -1); then
          mkdir -p "$FOLDER"
          tar -xf "$archive" -C "$FOLDER"
          echo "key=$(basename "$archive")" >> "$GITHUB_OUTPUT"
        fi
