"""The peers: the same SigLIP2 model in fp32, with one vector for each file and a plain k-NN query.

As a program, it serves the ONNX Runtime peer over HTTP: python -m bench.peers INDEX PORT
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import av
import numpy as np
import onnxruntime
from joblib import cpu_count
from PIL import Image
from scipy.ndimage import uniform_filter1d

from scenefind.encoders.runtimes.loader import ensure_compiled_model
from scenefind.encoders.siglip.preprocessing import TokenEmbedder
from scenefind.engine.client import connect_engine
from scenefind.linalg import normalize_vectors
from scenefind.plugin_config.profiles import DEFAULT_PROFILE, SIGLIP2
from scenefind.plugin_config.settings import Settings

CORE_COUNT = cpu_count()
_TORCH_BATCH_SIZE = 8


def ensure_exported_tower(tower_name: str) -> Path:
    """Return the path of the fp32 ONNX export of the "vision" or "text" tower from `transformers`."""
    path = Settings.load().cache / "bench" / f"{tower_name}.onnx"
    if not path.exists():
        import torch
        from transformers import AutoModel

        class PooledTower(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.tower = getattr(AutoModel.from_pretrained(SIGLIP2.repo), f"{tower_name}_model")

            def forward(self, inputs: torch.Tensor) -> torch.Tensor:
                return self.tower(inputs).pooler_output

        sample = torch.zeros(1, 3, 224, 224) if tower_name == "vision" else torch.zeros(1, 64, dtype=torch.long)
        path.parent.mkdir(exist_ok=True)
        torch.onnx.export(PooledTower().eval(), (sample,), dynamo=True, opset_version=20, verbose=False).save(path)
    return path


def load_onnx_tower(tower_name: str, thread_count: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from one input of the tower to its unit embedding."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = onnxruntime.InferenceSession(ensure_exported_tower(tower_name), options)
    input_name = session.get_inputs()[0].name
    return lambda tensor: normalize_vectors(session.run(None, {input_name: tensor[None]})[0][0])


def load_text_embedder() -> Callable[[str], np.ndarray]:
    embed_tokens = load_onnx_tower("text", CORE_COUNT)
    tokenizer = TokenEmbedder(ensure_compiled_model(Settings.load(), DEFAULT_PROFILE, "words"), SIGLIP2.max_tokens)
    return lambda text: embed_tokens(tokenizer.encode_token_ids([text])[0])


class OnnxPeer:
    """Runs one single-threaded inference per core, which is faster on a CPU than batches on all cores."""

    def __init__(self, thread_count: int = 1) -> None:
        self._embed_pixels = load_onnx_tower("vision", thread_count)

    def embed_image(self, image: Image.Image) -> np.ndarray:
        pixels = np.asarray(image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR), np.float32)
        return self._embed_pixels(pixels.transpose(2, 0, 1) / 127.5 - 1)

    def embed_video(self, path: Path) -> list[np.ndarray]:
        """Return the embedding of one frame per second."""
        vectors: list[np.ndarray] = []
        with av.open(str(path)) as container:
            for frame in container.decode(video=0):
                if frame.time >= len(vectors):
                    vectors.append(self.embed_image(frame.to_image(width=224, height=224)))
        return vectors

    def embed_photos(self, paths: list[Path]) -> list[np.ndarray]:
        with ThreadPoolExecutor(CORE_COUNT) as pool:
            return list(pool.map(lambda path: self.embed_image(Image.open(path)), paths))

    def embed_videos(self, paths: list[Path]) -> list[list[np.ndarray]]:
        with ThreadPoolExecutor(CORE_COUNT) as pool:
            return list(pool.map(self.embed_video, paths))


class TorchPeer:
    """Embeds batches with `sentence_transformers`, or with `transformers` alone as most tutorials do."""

    def __init__(self, *, use_sentence_transformers: bool) -> None:
        import torch
        from sentence_transformers import SentenceTransformer
        from transformers import AutoModel, AutoProcessor

        if use_sentence_transformers:
            self._embed_batch = SentenceTransformer(SIGLIP2.repo, device="cpu").encode
        else:
            processor = AutoProcessor.from_pretrained(SIGLIP2.repo)
            tower = torch.inference_mode()(AutoModel.from_pretrained(SIGLIP2.repo).eval().vision_model)
            self._embed_batch = lambda images: tower(**processor(images=images, return_tensors="pt")).pooler_output

    def embed_photos(self, paths: list[Path]) -> list[np.ndarray]:
        batches = ([Image.open(path).convert("RGB") for path in batch] for batch in batched(paths, _TORCH_BATCH_SIZE))
        return [vector for images in batches for vector in self._embed_batch(images)]


def locate_texts_with_peer(video_path: Path, texts: list[str]) -> dict[str, np.ndarray]:
    """Return the second at which the ONNX Runtime peer finds each text, for several sizes of a moving average."""
    frame_vectors = np.array(OnnxPeer(CORE_COUNT).embed_video(video_path))
    text_vectors = np.array(list(map(load_text_embedder(), texts)))
    seconds_by_window = {}
    for window_size in (1, 5, 9, 15):
        smoothed_vectors = normalize_vectors(uniform_filter1d(frame_vectors, window_size, axis=0))
        seconds_by_window[f"{window_size} frames"] = (text_vectors @ smoothed_vectors.T).argmax(1)
    return seconds_by_window


def run_peer_server(index: str, port: int) -> None:
    """Serve `GET /v1/search?q=`, which returns the 10 nearest photos in `index`."""
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()
    engine = connect_engine(Settings.load())
    embed_text = load_text_embedder()

    @app.get("/v1/search")
    def search_photos(q: str = "ready"):
        body = {"query": engine.build_knn_query("photo", embed_text(q), 10), "size": 10, "_source": ["source"]}
        hits = engine.send_request("POST", f"/{index}/_search", body)["hits"]["hits"]
        return {"hits": [{"path": hit["_source"]["source"], "score": hit["_score"]} for hit in hits]}

    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    run_peer_server(sys.argv[1], int(sys.argv[2]))
