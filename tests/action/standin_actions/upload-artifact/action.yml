name: upload-artifact
description: A stand-in. It copies one file into a folder of the artifact's name.
inputs:
  name:
    description: The artifact.
  path:
    description: The file.
  overwrite:
    description: Always taken as true.
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FILE: ${{ inputs.path }}
      run: |
        mkdir -p "$STANDIN_STORE/artifacts/$NAME"
        cp "$FILE" "$STANDIN_STORE/artifacts/$NAME"
