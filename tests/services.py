"""Service files for the test shop."""

import shlex
import sys

import yaml
from support import ROOT

SHOP = f"{shlex.quote(sys.executable)} {shlex.quote(str(ROOT / 'tests/shops/shop.py'))}"


def service(folder, name="shop", env=None, **changes):
    """tests/shops/shop.yaml with these keys changed; None takes one away."""
    content = yaml.safe_load((ROOT / "tests/shops/shop.yaml").read_text())
    content |= {"setup": f"{SHOP} setup", "start": SHOP, "env": env} | changes
    (folder / f"{name}.yaml").write_text(
        yaml.safe_dump({key: value for key, value in content.items() if value is not None})
    )
    return folder / f"{name}.yaml"


def caching(folder, how, **changes):
    return service(folder, f"{how}_shop", {"CACHING": how}, **changes)
