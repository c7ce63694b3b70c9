name: checkout
description: A stand-in. It fetches one commit, leaves LFS pointers and keeps no credentials.
inputs:
  persist-credentials:
    description: Always taken as false.
runs:
  using: composite
  steps:
    - shell: bash
      env:
        TOKEN: ${{ github.token }}
        GIT_LFS_SKIP_SMUDGE: "1"
      run: |
        git init --quiet --initial-branch=main
        git remote add origin "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"
        login=$(printf 'x-access-token:%s' "$TOKEN" | base64)
        git -c "http.extraheader=AUTHORIZATION: basic $login" fetch --quiet --depth=1 origin refs/pull/7/merge
        git checkout --quiet FETCH_HEAD
