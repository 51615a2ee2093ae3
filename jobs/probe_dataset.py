"""Score videos on Ray Data. Takes the arguments of `dualvad probe`."""

from dualvad_ray.cli import main

if __name__ == "__main__":
    main("probe")
