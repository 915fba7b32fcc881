"""The gateway's settings and limits."""

from pydantic import Field

from scenefind.plugin_config.settings import SettingsSection
from scenefind.schemas.search import MAX_HITS

MAX_SEARCH_BYTES = 16 * 2**20
"""The maximum size of one decompressed search body."""
MAX_BUFFERED_BYTES = 256 * 2**20
"""The maximum total size of the search bodies in progress."""
MAX_NESTING = 100
"""The maximum JSON nesting depth of a search body."""
MAX_CLAUSES = 100
"""The maximum number of visual clauses in all searches of one request."""
MAX_CONCURRENT_REQUESTS = 512
"""The maximum number of requests of any kind in progress."""

DEFAULT_TEXT_PATTERNS = tuple(
    """
    name product_name item_name image_name display_name file filename *_filename file_name *_file_name
    *title *titles *caption *captions *description *descriptions descr descripcion descrizione
    text *_text fulltext full_text all_text ocr_text image_text extracted_text alt alttext
    search searchtext searchable search_field search_all search_terms search_keywords keywords
    content *_content body summary headline message label
    """.split()  # noqa: SIM905
)


class GatewaySettings(SettingsSection):
    """The `SCENEFIND_GATEWAY_*` settings."""

    gateway_matches: int = Field(
        200, ge=10, le=MAX_HITS, description="Visual matches per search in a library of more than 1,000 images"
    )
    gateway_text_fields: str = Field(
        ",".join(DEFAULT_TEXT_PATTERNS),
        description="Comma-separated glob patterns of the free-text fields, whose clauses also match visually",
    )
    gateway_follow_seconds: float = Field(
        10, ge=0, description="Seconds between polls of the attached indices; 0 disables synchronization"
    )
    gateway_timeout: float = Field(
        30, gt=0, description="Seconds that the visual search may take before the keyword result is returned"
    )
    gateway_read_timeout: float = Field(
        120, gt=0, allow_inf_nan=False, description="Seconds without data from the cluster before a 504"
    )
    gateway_task_timeout: float = Field(
        86_400, gt=0, allow_inf_nan=False, description="The read timeout of long tasks such as `_reindex`, in seconds"
    )
    gateway_searches: int = Field(32, ge=1, description="Concurrent visual searches; further searches get a 429")
