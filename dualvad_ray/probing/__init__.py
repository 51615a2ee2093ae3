"""Scoring videos, in one process or stage by stage. torch is imported only when a model is loaded."""
