# The hook sees every file, since a policy can name any, and ends at once when none concerns it.
# `always_run` is for a commit that only deletes files, of which pre-commit passes none.
- id: mlia-gate
  name: mlia-gate
  description: Check the changed models against the policy.
  entry: mlia-gate hook
  language: python
  types: []
  always_run: true
  require_serial: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0

- id: mlia-gate-tensorflow
  name: mlia-gate
  description: The same, with TensorFlow installed for Keras files and SavedModels.
  entry: mlia-gate hook
  language: python
  additional_dependencies: [".[tensorflow]"]
  types: []
  always_run: true
  require_serial: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0

- id: mlia-gate-run
  name: mlia-gate
  description: The same, with LiteRT and TFLite Micro installed for the rules that run a model.
  entry: mlia-gate hook
  language: python
  additional_dependencies: [".[run]"]
  types: []
  always_run: true
  require_serial: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0
