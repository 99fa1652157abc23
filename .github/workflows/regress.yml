name: regress

on: pull_request

permissions:
  contents: read

jobs:
  regress:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/stalebench
          key: servers-${{ runner.os }}-${{ hashFiles('harness/servers/install.py') }}
      - name: Run the base's strategies and this branch's in turns
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: >-
          make regress BASE="$BASE" STRATEGY="double_delete guarded_cdc"
          ARGS="--out results/gate --markdown $GITHUB_STEP_SUMMARY --junit gate.xml"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: stalebench
          path: |
            gate.xml
            results/gate/*/report.html
