name: download-artifact
description: A stand-in. It copies the folders of the matching artifacts.
inputs:
  pattern:
    description: The artifacts.
  path:
    description: Where to put them.
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PATTERN: ${{ inputs.pattern }}
        FOLDER: ${{ inputs.path }}
      run: |
        mkdir -p "$FOLDER"
        cp -r "$STANDIN_STORE"/artifacts/$PATTERN "$FOLDER"
