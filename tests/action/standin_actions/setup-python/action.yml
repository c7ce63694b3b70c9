name: setup-python
description: A stand-in. It gives the Python that runs the tests.
inputs:
  python-version:
    description: Not used.
  update-environment:
    description: Must be false.
outputs:
  python-path:
    description: The interpreter.
    value: ${{ steps.find.outputs.path }}
runs:
  using: composite
  steps:
    - id: find
      shell: bash
      env:
        UPDATE: ${{ inputs.update-environment }}
      run: |
        test "$UPDATE" = false
        echo "path=$STANDIN_PYTHON" >> "$GITHUB_OUTPUT"
