"""A minimal Storage SCP on loopback, which stores objects in a directory per study."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.events import Event

from cadnode.paths import get_directory_name
from cadnode.settings import Destination


@contextmanager
def run_demo_pacs(directory: Path) -> Iterator[tuple[Destination, list[Path]]]:
    """Run the PACS, and yield its address and a list to which it appends the path of each stored file."""
    received: list[Path] = []

    def on_store(event: Event) -> int:
        result = event.dataset
        name = f"{get_directory_name(result.SOPInstanceUID)}.dcm"
        path = directory / get_directory_name(result.StudyInstanceUID) / f"{result.Modality}_{name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(event.encoded_dataset())
        received.append(path)
        return 0

    ae = AE("DEMO_PACS")
    ae.supported_contexts = AllStoragePresentationContexts
    server = ae.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, on_store)])
    assert server is not None
    try:
        yield Destination(name="demo", ae_title=ae.ae_title, host="127.0.0.1", port=server.server_address[1]), received
    finally:
        ae.shutdown()
