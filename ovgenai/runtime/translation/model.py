"""To be written."""

from ovgenai.package.manifest import Package


def smoke_run(package: Package) -> None:
    raise NotImplementedError
