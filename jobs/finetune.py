"""Fine-tune with Ray Train and DeepSpeed. Takes the arguments of `dualvad train`."""

from dualvad_ray.cli import main

if __name__ == "__main__":
    main("train")
