"""Keep the test videos of public datasets out of training, or warn where that cannot be done."""

import logging
import re
from collections.abc import Mapping, Sequence

from dualvad_ray.choices import Split
from dualvad_ray.datasets.annotations import Annotations, dataset_of
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.video.names import Names, stem
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)

# UCF-Crime's folder of normal test videos, and the names of MSAD's.
TEST_PATHS = re.compile(r"(^|/)(testing_normal_videos_anomaly/|msad_normal_testing)", re.IGNORECASE)
UCF_TEST_VIDEOS = 290  # Its annotation file names them all. XD-Violence's leaves out the normal ones.
ADVICE = "Give --test-list the dataset's list of test videos, or figures on that set will be too high."


class OfficialTestVideos:
    """Those of some videos that can be told to belong to a public dataset's test set."""

    def __init__(
        self, videos: Sequence[CatalogEntry], annotations: Annotations | None, has_list: bool
    ) -> None:
        self.has_list, self.names = has_list, {video.name for video in videos if TEST_PATHS.search(video.uri)}
        self.knows_all_of: str | None = None  # the dataset whose whole test set the annotations name
        # These two datasets' own files annotate nothing else. A table is someone's own work.
        if annotations and annotations.dataset in ("ucf_crime", "xd_violence") and not annotations.is_table:
            names = Names(video.name for video in videos)
            self.names.update(name for written in annotations.labels for name in names.find(written))
            if annotations.dataset == "ucf_crime" and len(annotations.labels) == UCF_TEST_VIDEOS:
                self.knows_all_of = annotations.dataset
        others = (video.name for video in videos if video.name not in self.names)
        leaves_incidents = any(not (annotations and annotations.normal_by_name(name)) for name in others)
        self.to_hold_out = self.names if leaves_incidents and not has_list else set()

    def report(self, videos: Sequence[CatalogEntry], splits: Mapping[str, Split]) -> None:
        """Say how many are held out, and warn if any are, or may be, trained on."""
        learnt = {video.name for video in videos if splits[video.video_id] != "test"}
        public = [name for name in learnt if dataset_of([stem(name)]) not in ("custom", self.knows_all_of)]
        if leaking := learnt & self.names:
            log.warning("WHAT LOOK LIKE OFFICIAL TEST VIDEOS ARE NOT HELD OUT: %s. %s", some(leaking), ADVICE)
        elif public and not self.has_list:
            log.warning(
                "TEST VIDEOS MAY BE TRAINED ON: a dataset's test set cannot be told by names like %s. %s",
                some(public, 2),
                ADVICE,
            )
        if held_out := self.to_hold_out & {video.name for video in videos} - learnt:
            log.info("The test split holds %s.", counted(len(held_out), "official test video"))
