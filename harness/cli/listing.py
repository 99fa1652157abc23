"""`stalebench list`."""

import textwrap

from harness.base.errors import BadInput
from harness.catalog import specs
from harness.workload import loading
from harness.workload.schema import Workload


def show() -> None:
    workload = Workload()
    print("Strategies")
    for name, path in specs.shipped().items():
        try:
            spec = specs.specify(path, workload, "the default options")
        except BadInput as error:
            _entry(name, [str(error)])
            continue
        strategy = spec.describe(workload)
        options = ", ".join(f"{key}={'auto' if value is None else value}" for key, value in spec.options.items())
        promises = [f"promise: {promise}" for promise in strategy.promises]
        _entry(name, [spec.headline, *promises, options and f"options: {options}", strategy.missing() or ""])
    print("\nWorkloads")
    for name, path in loading.shipped().items():
        _entry(name, [path.read_text().partition("\n")[0].removeprefix("# ")])


def _entry(name: str, lines: list[str]) -> None:
    for place, line in enumerate(filter(None, lines)):
        print(textwrap.fill(line, 120, initial_indent=f"  {'' if place else name:<21} ", subsequent_indent=" " * 26))
