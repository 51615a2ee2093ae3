"""The tests that need a running Ray. They share one."""
