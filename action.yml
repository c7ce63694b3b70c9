name: mlia-gate
description: Block changes that make a repository's neural networks worse on Arm Ethos-U, Cortex-M or Cortex-A
branding:
  icon: cpu
  color: blue

inputs:
  working-directory:
    description: The folder to run in. The other paths start here.
    default: .
  policy:
    description: The policy file. By default the nearest mlia-gate.toml, or pyproject.toml with [tool.mlia-gate].
    default: ""
  base:
    description: The branch, tag or commit to compare with, or "none". By default it follows from the event.
    default: ""
  base-dir:
    description: A folder that stands for the repository's root at the base, with the models that git does not track.
    default: ""
  base-policy:
    description: Judge by the base's policy, so that a change cannot loosen its own rules.
    default: "false"
  what-if:
    description: Try changes to the compile that would fix a failed rule.
    default: "true"
  shard:
    description: Check only part I of N, written I/N. A shard posts no comment.
    default: ""
  reports:
    description: Check nothing, and merge and publish these JSON reports. One path or pattern a line.
    default: ""
  comment:
    description: When to start a pull request comment, "always", "on-change" (a change or a failure) or "never".
    default: on-change
  comment-id:
    description: Keep a separate comment under this name, as for each job of a matrix.
    default: ""
  comment-author:
    description: With a GitHub App's token, the name that it posts under, such as my-app[bot].
    default: ""
  template:
    description: A Jinja template for the comment, the job summary and the Markdown report.
    default: ""
  junit:
    description: Where to write the JUnit report. By default outside the workspace.
    default: ""
  markdown:
    description: Where to write the Markdown report. By default outside the workspace.
    default: ""
  json:
    description: Where to write the JSON report. By default outside the workspace.
    default: ""
  html:
    description: Where to write the HTML report. By default outside the workspace.
    default: ""
  extras:
    description: Engines to install besides those that the policy needs, with commas between them. It is rarely of use.
    default: ""
  python-version:
    description: The gate's own Python, 3.11 to 3.13. If empty, the runner's python3.
    default: "3.11"
  cache:
    description: Keep the install and the measured facts in GitHub's cache.
    default: "true"
  github-token:
    description: The token that fetches the base and posts the comment.
    default: ${{ github.token }}

outputs:
  verdict:
    description: '"pass", "fail", or "error" if something could not be decided.'
    value: ${{ steps.check.outputs.verdict }}
  passed:
    description: The number of checks that passed.
    value: ${{ steps.check.outputs.passed }}
  failed:
    description: The number of checks that failed.
    value: ${{ steps.check.outputs.failed }}
  errors:
    description: The number of things that could not be decided.
    value: ${{ steps.check.outputs.errors }}
  warnings:
    description: The number of checks that warned.
    value: ${{ steps.check.outputs.warnings }}
  waived:
    description: The number of failed checks that a waiver covers.
    value: ${{ steps.check.outputs.waived }}
  skipped:
    description: The number of checks that did not apply.
    value: ${{ steps.check.outputs.skipped }}
  junit:
    description: The path of the JUnit report.
    value: ${{ steps.check.outputs.junit }}
  markdown:
    description: The path of the Markdown report.
    value: ${{ steps.check.outputs.markdown }}
  json:
    description: The path of the JSON report.
    value: ${{ steps.check.outputs.json }}
  html:
    description: The path of the HTML report.
    value: ${{ steps.check.outputs.html }}

# Python always runs with -I, which keeps the pull request's files off its import path.
runs:
  using: composite
  steps:
    - id: python
      if: inputs.python-version != ''
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    # On a self-hosted runner that Python finds its libpython only through this variable.
    - id: libraries
      name: Find Python's libraries
      shell: bash
      env:
        INTERPRETER: ${{ steps.python.outputs.python-path }}
      run: |
        path=${LD_LIBRARY_PATH:-}
        if [ -n "$INTERPRETER" ] && [ -d "${INTERPRETER%/*}/../lib" ]; then
          path=${INTERPRETER%/*}/../lib${path:+:$path}
        fi
        echo "path=$path" >> "$GITHUB_OUTPUT"

    - id: plan
      name: Plan the install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path || 'python3' }}
        LD_LIBRARY_PATH: ${{ steps.libraries.outputs.path }}
      run: |
        "$PYTHON" -I "$GITHUB_ACTION_PATH/mlia_gate/github/install.py" plan

    - id: installed
      name: Restore the install
      if: inputs.cache != 'false'
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.plan.outputs.folder }}
        key: ${{ steps.plan.outputs.key }}

    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path || 'python3' }}
        LD_LIBRARY_PATH: ${{ steps.libraries.outputs.path }}
      run: |
        "$PYTHON" -I "$GITHUB_ACTION_PATH/mlia_gate/github/install.py" install

    # Before any model is opened, and whether or not the job goes on to fail.
    - name: Save the install
      if: inputs.cache != 'false' && steps.installed.outputs.cache-hit != 'true'
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.plan.outputs.folder }}
        key: ${{ steps.plan.outputs.key }}

    - id: fetch
      name: Fetch the base and the models in Git LFS
      if: inputs.reports == ''
      shell: bash
      env:
        PYTHON: ${{ steps.plan.outputs.python }}
        LD_LIBRARY_PATH: ${{ steps.libraries.outputs.path }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        MLIA_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        MLIA_INPUT_POLICY: ${{ inputs.policy }}
        MLIA_INPUT_BASE: ${{ inputs.base }}
        MLIA_INPUT_BASE_DIR: ${{ inputs.base-dir }}
        MLIA_INPUT_BASE_POLICY: ${{ inputs.base-policy }}
        MLIA_INPUT_SHARD: ${{ inputs.shard }}
        MLIA_INPUT_COMMENT_ID: ${{ inputs.comment-id }}
      run: |
        "$PYTHON" -I -m mlia_gate action fetch

    - id: extras
      name: Plan the engines that the policy needs
      if: inputs.reports == ''
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path || 'python3' }}
        LD_LIBRARY_PATH: ${{ steps.libraries.outputs.path }}
        MLIA_EXTRAS: ${{ inputs.extras }} ${{ steps.fetch.outputs.extras }}
      run: |
        "$PYTHON" -I "$GITHUB_ACTION_PATH/mlia_gate/github/install.py" plan-extras

    - id: engines
      name: Restore the engines
      if: inputs.cache != 'false' && steps.extras.outputs.key != ''
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.extras.outputs.folder }}
        key: ${{ steps.extras.outputs.key }}

    - name: Install the engines
      if: steps.extras.outputs.key != ''
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path || 'python3' }}
        LD_LIBRARY_PATH: ${{ steps.libraries.outputs.path }}
        MLIA_EXTRAS: ${{ inputs.extras }} ${{ steps.fetch.outputs.extras }}
      run: |
        "$PYTHON" -I "$GITHUB_ACTION_PATH/mlia_gate/github/install.py" install-extras

    - name: Save the engines
      if: >-
        inputs.cache != 'false' && steps.extras.outputs.key != ''
        && steps.engines.outputs.cache-hit != 'true'
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.extras.outputs.folder }}
        key: ${{ steps.extras.outputs.key }}

    - id: vela
      name: Restore the pinned releases of Vela
      if: inputs.cache != 'false' && steps.fetch.outputs.releases != ''
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ runner.temp }}/mlia-gate-vela
        key: vela-${{ steps.plan.outputs.key }}-${{ steps.fetch.outputs.releases }}

    # An old release is built from source, so this step has no token.
    - id: pinned
      name: Install the pinned releases of Vela
      if: steps.fetch.outputs.releases != ''
      shell: bash
      env:
        PYTHON: ${{ steps.plan.outputs.python }}
        LD_LIBRARY_PATH: ${{ steps.libraries.outputs.path }}
        GITHUB_TOKEN: ""
        GH_TOKEN: ""
        INPUT_GITHUB-TOKEN: ""
        MLIA_GATE_VELA_DIR: ${{ runner.temp }}/mlia-gate-vela
        MLIA_RELEASES: ${{ steps.fetch.outputs.releases }}
      run: |
        "$PYTHON" -I -m mlia_gate action install

    - name: Save the pinned releases of Vela
      if: >-
        inputs.cache != 'false' && steps.pinned.outputs.whole == 'true'
        && steps.vela.outputs.cache-hit != 'true'
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ runner.temp }}/mlia-gate-vela
        key: vela-${{ steps.plan.outputs.key }}-${{ steps.fetch.outputs.releases }}

    - id: facts
      name: Restore the facts
      if: inputs.cache != 'false' && steps.fetch.outputs.scope != ''
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ runner.temp }}/mlia-gate-facts-${{ steps.fetch.outputs.scope }}
        key: facts-${{ steps.plan.outputs.key }}-${{ steps.fetch.outputs.scope }}-
        restore-keys: facts-${{ steps.plan.outputs.key }}-${{ steps.fetch.outputs.scope }}-

    # This step opens the models and runs the template, so it has no token, not even the job's.
    - id: check
      name: Check the models
      shell: bash
      env:
        PYTHON: ${{ steps.plan.outputs.python }}
        LD_LIBRARY_PATH: ${{ steps.libraries.outputs.path }}
        GITHUB_TOKEN: ""
        GH_TOKEN: ""
        INPUT_GITHUB-TOKEN: "" # runners that are built on act set this
        MLIA_GATE_CACHE_DIR: ${{ runner.temp }}/mlia-gate-facts-${{ steps.fetch.outputs.scope }}
        MLIA_GATE_VELA_DIR: ${{ runner.temp }}/mlia-gate-vela
        MLIA_GATE_BASE_NAME: ${{ steps.fetch.outputs.name }}
        MLIA_FETCHED_BASE: ${{ steps.fetch.outputs.base }}
        MLIA_FETCH_ERROR: ${{ steps.fetch.outputs.error }}
        MLIA_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        MLIA_INPUT_POLICY: ${{ inputs.policy }}
        MLIA_INPUT_BASE_DIR: ${{ inputs.base-dir }}
        MLIA_INPUT_BASE_POLICY: ${{ inputs.base-policy }}
        MLIA_INPUT_WHAT_IF: ${{ inputs.what-if }}
        MLIA_INPUT_SHARD: ${{ inputs.shard }}
        MLIA_INPUT_REPORTS: ${{ inputs.reports }}
        MLIA_INPUT_COMMENT: ${{ inputs.comment }}
        MLIA_INPUT_COMMENT_ID: ${{ inputs.comment-id }}
        MLIA_INPUT_TEMPLATE: ${{ inputs.template }}
        MLIA_INPUT_JUNIT: ${{ inputs.junit }}
        MLIA_INPUT_MARKDOWN: ${{ inputs.markdown }}
        MLIA_INPUT_JSON: ${{ inputs.json }}
        MLIA_INPUT_HTML: ${{ inputs.html }}
      run: |
        "$PYTHON" -I -m mlia_gate action check

    - name: Comment
      if: steps.check.outputs.draft != ''
      shell: bash
      env:
        PYTHON: ${{ steps.plan.outputs.python }}
        LD_LIBRARY_PATH: ${{ steps.libraries.outputs.path }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        MLIA_DRAFT: ${{ steps.check.outputs.draft }}
        MLIA_INPUT_COMMENT_AUTHOR: ${{ inputs.comment-author }}
      run: |
        "$PYTHON" -I -m mlia_gate action comment

    - name: Save the facts
      if: >-
        inputs.cache != 'false' && steps.check.outputs.facts != ''
        && !endsWith(steps.facts.outputs.cache-matched-key, steps.check.outputs.facts)
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ runner.temp }}/mlia-gate-facts-${{ steps.fetch.outputs.scope }}
        key: facts-${{ steps.plan.outputs.key }}-${{ steps.fetch.outputs.scope }}-${{ steps.check.outputs.facts }}

    - name: Give the verdict
      shell: bash
      env:
        VERDICT: ${{ steps.check.outputs.verdict }}
      run: |
        case "$VERDICT" in pass) exit 0 ;; fail) exit 1 ;; *) exit 2 ;; esac
