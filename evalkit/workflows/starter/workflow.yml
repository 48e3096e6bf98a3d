name: evalkit
on:
  pull_request:  # No `paths` here: a skipped workflow leaves a required check pending. The action skips docs itself.
  merge_group:  # A merge queue waits for the required check too.
  push:
    branches: [main]  # Fills the cache that every pull request starts from.
permissions:
  contents: read
  pull-requests: write
concurrency: evalkit-${{ github.ref }}
jobs:
  evaluate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0  # A baseline from git, and telling what changed, need the history.
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: OWNER/evalkit@main  # PLACEHOLDER: put in the repository that you install evalkit from.
        with:
          suite: suite.yaml
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
