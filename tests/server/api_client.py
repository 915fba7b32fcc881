"""An HTTP client and request helpers for the server tests."""

import base64
import io

import requests

ORIGIN = "https://shop.test"


class ApiClient(requests.Session):
    """A session that prefixes each path with `url`, and sends `token` as a Bearer token."""

    def __init__(self, url, token=None):
        super().__init__()
        self.url = url
        self.trust_env = False
        if token:
            self.headers["authorization"] = f"Bearer {token}"

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=120, **options)

    def search(self, **parameters):
        response = self.get("/v1/search", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()


def create_api_client(server):
    """Return a client that has the API key of `server`."""
    return ApiClient(server.url, server.state.credentials.api_key)


def encode_jpeg(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG")
    return buffer.getvalue()


def encode_data_uri(data, content_type="image/jpeg"):
    return f"data:{content_type};base64,{base64.b64encode(data).decode()}"


def get_file_names(result):
    return [hit["path"].rpartition("/")[2] for hit in result["hits"]]
