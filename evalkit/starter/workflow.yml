name: evalkit
on: pull_request
jobs:
  evaluate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.12"}
      - run: pip install "git+https://github.com/OWNER/evalkit"  # Put in the address that you install evalkit from.
      - run: evalkit run
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
