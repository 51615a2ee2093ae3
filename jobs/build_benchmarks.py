"""Build the QA benchmarks on Ray Data. Takes the arguments of `dualvad build-qa`."""

from dualvad_ray.cli import main

if __name__ == "__main__":
    main("build-qa")
