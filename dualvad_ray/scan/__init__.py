"""The scan, in which an encoder screens all footage and a vision-language model verifies candidates."""
