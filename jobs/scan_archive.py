"""Scan videos for incidents on Ray Data. Takes the arguments of `dualvad scan`."""

from dualvad_ray.cli import main

if __name__ == "__main__":
    main("scan")
