"""The reader's interface for the pipeline and the node. Importing it loads no inference library."""

from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from cadnode.findings.assessment import Assessment
from cadnode.findings.mammogram import Mammogram
from cadnode.findings.model_identity import ModelIdentity
from cadnode.findings.readings import ImageReading


class ReaderProtocol(Protocol):
    """Reads mammograms one at a time, and then scores the views of a study together."""

    identity: ModelIdentity
    concurrency: int  # how many images it reads at once
    device_name: str  # where the networks run, such as "cpu" or "cuda:1"
    has_lost_device: bool  # its GPU has stopped working, so that it reads on the CPU

    @property
    def device_used(self) -> str:
        """The type of device that read the calling thread's last image."""

    def limit_threads(self) -> None:
        """Limits the cores that the calling thread uses."""

    def create_thread_pool(self) -> ThreadPoolExecutor:
        """Returns a pool with one thread for each image that is read at once."""

    def assess(self, mammogram: Mammogram) -> Assessment:
        """Reads one image without its other views. Raises UnsupportedImageError if it shows no breast."""

    def combine(self, images: list[ImageReading]) -> list[ImageReading]:
        """Returns the readings of one study's images, each rescored together with the others."""
