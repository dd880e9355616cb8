# Copy to .github/workflows/, and replace OWNER with the account that holds pytest-skillopt.
name: Skill gate

on:
  pull_request:
  merge_group:
  push:
    branches: [main] # Fills the store, so that pull requests pay only for their own side.

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # The gate needs the merge base.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: OWNER/pytest-skillopt@main
        with:
          args: --set max_calls=1000 # The target comes from skillopt.yaml, or from --target.
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
