"""Installs conda-forge packages. It has a process of its own, since py-rattler can crash at interpreter exit."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler


async def fetch(prefix: Path, packages: list[str]) -> None:
    downloads = prefix.parent / "downloads"
    shutil.rmtree(prefix, ignore_errors=True)  # an interrupted attempt
    print("reading the package index", flush=True)
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"downloading {len(records)} packages, {megabytes:.0f} MB", flush=True)
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    os.umask(0o022)
    try:
        asyncio.run(fetch(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
