"""Neural networks. The engine and the families import only torch, transformers and numpy."""
