"""What the benchmarks and the tests run on: footage, random models, servers and processes."""
