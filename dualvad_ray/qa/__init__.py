"""The image and video QA benchmarks: their records, how they are built, and how a model scores on them."""
