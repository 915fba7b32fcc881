"""The entry point to the indices of one library."""

from scenefind.engine.client import Engine
from scenefind.errors import InputError, NotFoundError
from scenefind.plugin_config.generation import Generation
from scenefind.storage.asset_index import AssetIndex
from scenefind.storage.blob_index import BlobIndex
from scenefind.storage.mappings import (
    INDEX_PREFIX,
    create_index,
    list_library_names,
    load_index_definition,
    validate_library_name,
)
from scenefind.storage.state_store import StateStore
from scenefind.storage.vector_index import VectorIndex

RESTORE_MARKER = "restoring"
"""The family and key of the state document that exists while a restore is in progress."""


class Store:
    """Groups the `assets`, `features` and `vectors` indices of `library`. The constructor sends no request."""

    def __init__(self, engine: Engine, library: str) -> None:
        self.engine = engine
        self.name = validate_library_name(library)
        self.assets = AssetIndex(engine, f"{INDEX_PREFIX}{self.name}-assets")
        self.blobs = BlobIndex(engine, f"{INDEX_PREFIX}{self.name}-features")
        self.vectors = VectorIndex(engine, f"{INDEX_PREFIX}{self.name}-vectors")

    def open_state_store(self, family: str) -> StateStore:
        return StateStore(self.engine, self.assets.index, family)

    def get_generation(self, retry_timeout: float | None = None) -> Generation:
        """Return the live generation. Raises `NotFoundError` if the library does not exist."""
        if generation := self.vectors.get_live_generation(retry_timeout):
            return generation
        names = ", ".join(list_library_names(self.engine))
        hint = f"Existing libraries: {names}." if names else "Create it with `scenefind index DIRECTORY`."
        raise NotFoundError(f"There is no library named {self.name!r}. {hint}")

    def ensure_generation(self, initial_generation: Generation) -> Generation:
        """Return the live generation, creating the library with `initial_generation` if it does not exist."""
        if generation := self.vectors.get_live_generation():
            return generation
        self.create_source_indices()
        if self.is_being_restored():
            raise InputError(f"The restore of library {self.name!r} has not finished. Restore it again, or delete it.")
        self.vectors.create_generation(initial_generation, live=True)
        return self.get_generation()

    def create_source_indices(self) -> None:
        """Create the `assets` and `features` indices, from which the `vectors` index is derived."""
        create_index(self.engine, self.assets.index, load_index_definition("assets"))
        create_index(self.engine, self.blobs.index, load_index_definition("features"))

    def is_being_restored(self) -> bool:
        """Return whether a restore is in progress or was interrupted."""
        if self.name not in list_library_names(self.engine):
            return False
        return self.open_state_store(RESTORE_MARKER).get_document(RESTORE_MARKER) is not None

    def delete_indices(self) -> None:
        """Delete the indices of the library, but no media. Raises `NotFoundError` if it does not exist."""
        if self.name not in list_library_names(self.engine):
            self.get_generation()  # Raises, unless a `vectors` index remains.
        indices = ",".join([*self.vectors.list_indices(), self.assets.index, self.blobs.index])
        self.engine.send_request("DELETE", f"/{indices}", params={"ignore_unavailable": True})
