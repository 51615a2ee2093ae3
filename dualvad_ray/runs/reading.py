"""A run as programs read it: its published tables, and those worked out from a scan's stored work."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import pyarrow as pa

from dualvad_ray.store import run as published

DERIVED_TABLES = ("embeddings", "label_scores")


class Run(published.Run):
    """A run folder, as it was published when this object was made. A job may be writing to it.

    Each table is an Arrow table, read whole when it is first used. `each_video` reads a run of any size.
    """

    @cached_property
    def embeddings(self) -> pa.Table:
        """The image encoder's embeddings of each step of a scan."""
        return self._derived("embeddings")

    @cached_property
    def label_scores(self) -> pa.Table:
        """The unsmoothed score of each label at each step of a scan."""
        return self._derived("label_scores")

    def each_video(
        self, table: str, columns: Sequence[str] | None = None, videos: Collection[str] | None = None
    ) -> Iterator[tuple[str, pa.Table]]:
        """Yield each video's name and its rows of a table, holding one at a time, in no stated order."""
        if table not in DERIVED_TABLES:
            yield from super().each_video(table, columns, videos)
            return
        from dualvad_ray.runs.step_tables import each_video_of

        for name, rows in each_video_of(self, table, [videos] if isinstance(videos, str) else videos):
            yield name, rows.select(["video", *columns]) if columns else rows

    def _derived(self, table: str) -> pa.Table:
        from dualvad_ray.runs.step_tables import SCHEMAS

        by_name = dict(self.each_video(table))
        return pa.concat_tables([SCHEMAS[table].empty_table(), *map(by_name.get, sorted(by_name))])
