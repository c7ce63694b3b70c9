name: cache/save
description: A stand-in. It refuses to write a key twice.
inputs:
  path:
    description: The folder.
  key:
    description: The key.
runs:
  using: composite
  steps:
    - shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        KEY: ${{ inputs.key }}
      run: |
        mkdir -p "$STANDIN_STORE/cache"
        test ! -e "$STANDIN_STORE/cache/$KEY"
        tar -cf "$STANDIN_STORE/cache/$KEY" -C "$FOLDER" .
