"""The parts of `make test-aws`: its steps, its clean-up, the recording of AWS's replies and their comparison."""
