"""Measure scores against annotations. Takes the arguments of `dualvad evaluate`."""

from dualvad_ray.cli import main

if __name__ == "__main__":
    main("evaluate")
