import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from domain_cbir import Collection
from domain_cbir.domains.medical.demo import write_series
from domain_cbir.errors import CbirError
from domain_cbir.features import embedding, models
from domain_cbir.features.profile import Profile
from domain_cbir.indexing.pool import read_all
from domain_cbir.indexing.reader import MOST_PICTURES_CARRIED, Reader
from domain_cbir.registry import domain_named
from domain_cbir.sources import LocalFile
from tests.builders import counts, slices, write_album, write_photo, write_scan

DINO = "facebook/dinov2-small"
FULL, QUICK = "25d6758d37475b3b", "51dd48a47379c02e"  # the digests of its two forms, which collections hold
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALL = {"size": {"height": 32, "width": 32}, "resample": 2, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}


@pytest.fixture(scope="module", autouse=True)
def transformers():
    if not (find_spec("torch") and find_spec("transformers")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the extra `deep`: run `make deep`")
    import transformers

    return transformers


@pytest.fixture
def save_vit(transformers):
    """Saves a tiny ViT with random weights, for the tests in which a model must change."""

    def save(folder, seed=0, **options):
        transformers.set_seed(seed)
        config = transformers.ViTConfig(
            hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, image_size=32
        )
        model = transformers.ViTForImageClassification(config).eval()
        model.save_pretrained(folder, **options)
        (folder / "preprocessor_config.json").write_text(json.dumps(SMALL))
        return model

    return save


@pytest.fixture
def indexed(tmp_path, save_vit):
    save_vit(tmp_path / "vit")
    write_album(tmp_path / "album", each=2)
    collection = Collection.at(tmp_path / "photos.db", "photo")
    collection.index(tmp_path / "album", features=f"lbp,embedding:model={tmp_path / 'vit'}")
    return collection


def plain_call(model, rgb, side=32, resample=Image.BILINEAR, mean=0.5, deviation=0.25):
    import torch

    pixels = (np.asarray(Image.fromarray(rgb).resize((side, side), resample)) / 255 - mean) / deviation
    with torch.no_grad():
        return model(torch.tensor(pixels).float().permute(2, 0, 1)[None])


def unit(tensor):
    return (tensor / tensor.norm()).numpy().ravel()


def from_tokens(output):
    (tokens,) = output.last_hidden_state
    return np.concatenate([unit(tokens[0]), unit(tokens[1:].mean(0)) / 2])


def embeddings(collection):
    return list(collection.ranker()[1].vectors.values())[-1]


@pytest.fixture(scope="module")
def dino(transformers):
    return transformers.AutoModel.from_pretrained(DINO)


def test_the_full_form_gives_what_transformers_does(dino, extract, photo):
    vector = extract(f"embedding:digest={FULL}:size=768", photo)
    assert vector.shape == (768,)
    assert_allclose(vector, from_tokens(plain_call(dino, photo, 224, Image.BICUBIC, *IMAGENET)), atol=1e-5)


def test_the_quick_form_is_near_transformers(dino, extract, photo):
    expected = from_tokens(plain_call(dino, photo, 224, Image.BICUBIC, *IMAGENET))
    # Rounding moves a vector by about 0.1. Those of unlike pictures lie 1.4 apart.
    assert np.linalg.norm(extract(f"embedding:digest={QUICK}:size=768", photo) - expected) < 0.14


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_rounded_weights_are_close_and_never_saturate_16_bits(seed):
    from domain_cbir.features.quick_network import in_8_bits

    weights = np.random.default_rng(seed).standard_t(3, (50, 12)).astype(np.float32)
    levels, scales = in_8_bits(weights)
    assert np.abs(levels - weights / scales[:, None]).max() <= 0.5001
    assert (scales <= np.abs(weights).max(axis=1) / 63).all()
    for inputs in (255, 0), (0, 255), (255, 255):
        assert np.abs(levels.reshape(50, 6, 2) @ inputs).max() < 2**15


@pytest.mark.parametrize(("digest", "tolerance"), [(FULL, 1e-5), (QUICK, 0)])
def test_a_vector_does_not_depend_on_its_batch(photo, digest, tolerance):
    model = embedding.load(DINO, digest, 768)
    together = model([np.zeros((1, 1, 3), np.uint8), photo, photo[:1]])
    assert np.isfinite(together).all()
    assert_allclose(together[1], model([photo])[0], rtol=0, atol=tolerance)


@pytest.mark.parametrize(("held", "other"), [(FULL, QUICK), (QUICK, FULL)])
def test_a_collection_keeps_its_form_on_a_machine_that_would_choose_the_other(
    tmp_path, monkeypatch, held, other
):
    paths, collection = write_album(tmp_path / "album", each=1), Collection.at(tmp_path / "a.db", "photo")
    monkeypatch.setattr(embedding, "_suits_the_quick_form", lambda: held == QUICK)
    collection.index(paths[0], features="lbp,embedding")
    monkeypatch.setattr(embedding, "_suits_the_quick_form", lambda: other == QUICK)
    assert embedding.identity(DINO)["digest"] == other
    assert collection.index(paths[:2], features="lbp,embedding").decoded == 1
    assert f"digest={held}" in str(collection.ranker()[1].profile)
    Image.open(paths[0]).save(tmp_path / "copy.bmp")
    assert collection.search(tmp_path / "copy.bmp")[0].hits[0].distance == pytest.approx(0, abs=1e-3)
    by_its_folder = f"embedding:model={models.files_of(DINO)[0].parent}"
    assert f"digest={held}" in str(collection.ranker(by_its_folder)[1].profile)

    assert collection.index(paths[:2], features=f"lbp,embedding:digest={other}:size=768").decoded == 2
    assert f"digest={other}" in str(collection.ranker()[1].profile)


@pytest.mark.parametrize(("has_gpu", "digest"), [(False, QUICK), (True, FULL)])
def test_new_vectors_are_of_the_full_form_where_there_is_a_gpu(monkeypatch, has_gpu, digest):
    embedding.load(DINO, FULL, 768)  # on the device that this machine really has
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.6.0+cu124")
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    assert embedding.identity(DINO)["digest"] == digest


def test_without_onnx_runtime_the_full_form_serves_and_the_quick_one_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert embedding.identity(DINO)["digest"] == FULL
    monkeypatch.setattr(embedding, "_loaded", embedding._loaded.__wrapped__)
    with pytest.raises(CbirError, match=r"made with onnx and onnxruntime.*domain-cbir\[deep\]"):
        embedding.load(DINO, QUICK, 768)


def test_the_quick_form_loads_no_torch_and_turns_telemetry_off_first():
    code = """if True:
        import os, sys
        from domain_cbir.features import embedding

        class Witness:
            def find_spec(self, name, *_):
                if name == "onnxruntime.capi":  # before any of its compiled code
                    print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
                    if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
                        os._exit(1)

        os.environ["ORT_DISABLE_TELEMETRY"] = "0"
        sys.meta_path.insert(0, Witness())
        print(embedding.load(*sys.argv[1:], 768).size, "torch" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", code, DINO, QUICK], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "768", "False"], done.stderr


def test_a_downloaded_model_loads_without_the_network(monkeypatch):
    digest, attempts = embedding.load(DINO).digest, []
    embedding._loaded.cache_clear()
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *call, **_: attempts.append(call))
    monkeypatch.setattr(socket.socket, "connect", lambda *call: attempts.append(call))
    assert (embedding.load(DINO).digest, attempts) == (digest, [])


def test_a_failed_download_is_explained(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(CbirError, match=r"Some-Lab/Absent cannot be loaded.*download failed"):
        Profile.parse("embedding:model=Some-Lab/Absent")


def test_a_sharded_vit_in_an_oddly_named_folder(tmp_path, monkeypatch, save_vit, extract, photo):
    model = save_vit(tmp_path / "My ViT, v2", max_shard_size="20KB")
    monkeypatch.chdir(tmp_path)
    assert len(models.files_of(str(tmp_path / "My ViT, v2"))) > 3
    assert_allclose(
        extract("embedding:model=My ViT, v2", photo), from_tokens(plain_call(model.vit, photo)), atol=1e-5
    )
    assert str(tmp_path) in str(Profile.parse("embedding:model=My ViT, v2"))


def test_a_resnet_gives_its_pooled_output(transformers, tmp_path, extract, photo):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    model = transformers.ResNetModel(config).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(SMALL | {"size": 48}))
    expected = unit(plain_call(model, photo, 48).pooler_output)
    assert_allclose(extract(f"embedding:model={tmp_path}", photo), expected, atol=1e-5)


TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
EYE = TINY | {"image_size": 32, "patch_size": 8}
HALVES = {"vision_config": EYE, "text_config": TINY | {"vocab_size": 8}}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": SQUARE}
MOBILE = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 2}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.5}
OFFSET = {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}
NEXT = {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}


def image_features(model, inputs):
    return model.get_image_features(**inputs).pooler_output


def pooler_output(model, inputs):
    return model(**inputs).pooler_output


def image_embeds(model, inputs):
    return model(**inputs).image_embeds


# The model's config, its processor with that one's settings, and where transformers puts the embedding.
KINDS = {
    "MobileViTModel": (MOBILE | {"initializer_range": 0.5}, "MobileViT", CROPPED, pooler_output),
    "EfficientNetModel": (EFFICIENT, "EfficientNet", OFFSET, pooler_output),
    "ConvNextModel": (NEXT, "ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 1.0}, pooler_output),
    "CLIPModel": (HALVES | {"projection_dim": 12}, "CLIP", CROPPED, image_features),
    "CLIPVisionModelWithProjection": (EYE | {"projection_dim": 12}, "CLIP", CROPPED, image_embeds),
    "SiglipModel": (HALVES, "Siglip", {"size": SQUARE}, image_features),
    "SiglipVisionModel": (EYE, "Siglip", {"size": SQUARE}, pooler_output),
}


@pytest.fixture
def save_kind(transformers):
    """Saves a tiny model with random weights. Returns it, and what transformers makes of a picture."""
    import torch

    def save(name, folder):
        config, family, options, embed = KINDS[name]
        transformers.set_seed(0)
        architecture = getattr(transformers, name)
        model = architecture(architecture.config_class(**config)).eval()
        processor = getattr(transformers, f"{family}ImageProcessorPil")(**options)
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        return model, torch.no_grad()(
            lambda rgb: unit(embed(model, processor(Image.fromarray(rgb), return_tensors="pt")))
        )

    return save


@pytest.mark.parametrize("name", KINDS)
def test_a_model_gives_what_its_own_processor_and_head_do(tmp_path, save_kind, extract, photo, name):
    _, oracle = save_kind(name, tmp_path)
    square = photo[:, :96]  # of which these processors crop nothing
    assert not np.allclose(oracle(square), oracle(square[..., ::-1]), atol=1e-3)
    assert_allclose(extract(f"embedding:model={tmp_path}", square), oracle(square), atol=1e-5)


def test_the_edges_that_a_processor_would_crop_are_kept(tmp_path, save_kind, extract, photo):
    _, oracle = save_kind("CLIPModel", tmp_path)
    whole = np.asarray(Image.fromarray(photo).resize((32, 32), Image.BICUBIC))
    assert_allclose(extract(f"embedding:model={tmp_path}", photo), oracle(whole), atol=1e-5)


def test_settings_in_a_processor_config_are_used_and_count_in_the_digest(tmp_path, save_kind, extract, photo):
    _, oracle = save_kind("SiglipModel", tmp_path)
    stated = json.loads((tmp_path / "preprocessor_config.json").read_text())
    (tmp_path / "preprocessor_config.json").unlink()
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": stated}))
    assert_allclose(extract(f"embedding:model={tmp_path}", photo), oracle(photo), atol=1e-5)
    profile = Profile.parse(f"embedding:model={tmp_path}")
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": stated | SMALL}))
    with pytest.raises(CbirError, match="has changed"):
        profile.load_models()


def test_a_model_that_takes_a_picture_in_pieces_is_refused(transformers, tmp_path):
    transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**TINY)).save_pretrained(tmp_path)
    transformers.Siglip2ImageProcessorPil().save_pretrained(tmp_path)
    with pytest.raises(CbirError, match="cuts a picture into pieces"):
        Profile.parse(f"embedding:model={tmp_path}")


def digest_of_files(folder):
    names = "config.json", "preprocessor_config.json", "model.safetensors"
    hashes = b"".join(hashlib.sha256((folder / name).read_bytes()).digest() for name in names)
    return hashlib.sha256(hashes).hexdigest()[:16]


def test_the_default_model_keeps_the_digest_that_collections_hold():
    assert digest_of_files(models.files_of(DINO)[0].parent) == FULL


def test_vectors_made_without_the_head_answer_queries_until_they_are_renewed(tmp_path, save_kind):
    (model, oracle), term = save_kind("SiglipModel", tmp_path / "m"), f"embedding:model={tmp_path / 'm'}"
    paths, collection = write_album(tmp_path / "album", each=1), Collection.at(tmp_path / "a.db", "photo")
    for path in paths:
        Image.open(path).resize((256, 192)).save(path)  # the size at which a photo reaches a model

    def pictures():
        by_id = {item.id: item.paths[0] for item in collection.items()}
        return [np.asarray(Image.open(by_id[item])) for item in collection.ranker()[0]]

    collection.index(paths[:2], features=f"{term}:digest={digest_of_files(tmp_path / 'm')}:size=16")
    assert counts(collection.index(paths[2])) == {"added": 1}
    outputs = [plain_call(model.vision_model, one, 32, Image.BICUBIC, 0.5, 0.5) for one in pictures()]
    assert_allclose(embeddings(collection), [unit(one[0].mean(1)) for one in outputs], atol=1e-5)
    Image.open(paths[0]).save(tmp_path / "copy.bmp")
    assert collection.search(tmp_path / "copy.bmp")[0].hits[0].distance == pytest.approx(0, abs=1e-3)

    assert collection.index(paths, features=term).decoded == 3
    assert_allclose(embeddings(collection), list(map(oracle, pictures())), atol=1e-5)


def test_a_model_overwritten_in_place_is_noticed_where_ctime_is_its_creation(tmp_path, save_vit, monkeypatch):
    def stat(path):
        real = os.stat(path)
        return SimpleNamespace(st_size=real.st_size, st_mtime_ns=real.st_mtime_ns, st_ctime_ns=0)

    monkeypatch.setattr(embedding, "os", SimpleNamespace(environ=os.environ, stat=stat))
    save_vit(tmp_path)
    profile = Profile.parse(f"embedding:model={tmp_path}")
    save_vit(tmp_path, seed=1)
    with pytest.raises(CbirError, match="has changed"):
        profile.load_models()


def test_ct_is_embedded_whole_in_the_soft_tissue_window(tmp_path, extract):
    (dataset,) = slices("A", count=1)
    units = np.full((224, 224), -1000)
    units[40:120, 60:200] = np.linspace(-300, 400, 140)
    dataset.update({"Rows": 224, "Columns": 224, "RescaleSlope": 1, "RescaleIntercept": -1000})
    dataset.PixelData = (units + 1000).astype("<u2").tobytes()
    write_series([dataset], tmp_path / "scan")
    collection = Collection.at(tmp_path / "scans.db", "medical")
    collection.index(tmp_path / "scan", features="default,embedding")
    grey = np.rint((units + 160).astype(np.float32) * (255 / 400)).clip(0, 255)
    assert_allclose(embeddings(collection)[0], extract("embedding", grey), atol=1e-5)


def test_frames_get_their_own_vectors_in_bounded_batches_across_files(tmp_path, monkeypatch, save_vit):
    save_vit(tmp_path / "vit")
    (term,) = Profile.parse(f"embedding:model={tmp_path / 'vit'}").terms
    datasets = slices("B", "ct_head", count=MOST_PICTURES_CARRIED + 1)
    datasets[0].PixelData = b"".join(one.PixelData for one in datasets)
    datasets[0].NumberOfFrames = len(datasets)
    long, short = write_series(datasets[:1], tmp_path / "long")[0], write_scan(tmp_path / "short", "A")
    sources = [LocalFile(str(path)) for path in (*short[:3], long, tmp_path / "absent", short[3])]
    reader, sizes, run = Reader(domain_named("medical"), b"", (term,)), [], embedding.Encoder.__call__
    monkeypatch.setattr(embedding.Encoder, "__call__", lambda *call: sizes.append(len(call[1])) or run(*call))
    monkeypatch.setattr(embedding.load(**term.options), "batch", 8)

    outcomes = dict(read_all(reader, sources))
    assert (list(outcomes), sizes) == (sources, [8, 8, 5])
    assert outcomes.pop(sources[4]).kind == "unreadable"
    assert reader.draft(sources[3]).pictures == []
    for source, content in outcomes.items():
        expected = [term.extract(one.picture) for one in reader.domain.open(source.read(), b"").frames]
        assert_allclose([frame.vectors[term.key] for frame in content.frames], expected, atol=1e-5)


def test_it_is_added_to_a_collection_that_then_works_without_torch(tmp_path):
    paths = write_album(tmp_path / "album", each=4)
    collection = Collection.at(tmp_path / "photos.db", "photo")
    collection.index(tmp_path / "album", label_from_folder=True)
    assert collection.index(tmp_path / "album", features="default,embedding").decoded == 12
    new = write_photo(tmp_path / "new.png", 99, (60, 60, 200))
    assert collection.search(new, profile="embedding")[0].hits[0].label == "blue"
    code = """if True:
        import sys
        from domain_cbir import Collection
        photos = Collection.open(sys.argv[1])
        photos.index(sys.argv[2])
        photos.fit("weights", by="dimension", budget=60)
        hit = photos.search(sys.argv[2])[0].hits[0]
        print(hit.label, photos.evaluate(profile="embedding").queries, "torch" in sys.modules)
    """
    done = subprocess.run(
        [sys.executable, "-c", code, collection.path, paths[0]], capture_output=True, text=True
    )
    assert done.stdout.split() == ["red", "12", "False"], done.stderr


@pytest.mark.parametrize("change", ["weights", "preprocessing"])
def test_a_changed_model_is_refused_until_everything_is_embedded_anew(tmp_path, indexed, save_vit, change):
    before = indexed.info(), embeddings(indexed).copy()
    if change == "weights":
        save_vit(tmp_path / "vit", seed=1)
    else:
        (tmp_path / "vit/preprocessor_config.json").write_text(json.dumps(SMALL | {"image_mean": [0, 1, 0]}))
    new = write_photo(tmp_path / "album/z.png", 99)
    for call in (indexed.search, indexed.index):
        with pytest.raises(CbirError, match=r"has changed.*index --features"):
            call(new)
    assert indexed.info() == before[0]
    features = f"lbp,embedding:model={tmp_path / 'vit'}"
    assert counts(indexed.index(new, features=features)) == {"added": 1}
    fresh = Collection.at(tmp_path / "fresh.db", "photo")
    fresh.index(tmp_path / "album", features=features)
    assert_allclose(embeddings(indexed), embeddings(fresh), atol=1e-5)
    assert not np.allclose(embeddings(indexed)[:6], before[1], atol=1e-3)


def test_a_moved_model_keeps_its_vectors(tmp_path, indexed):
    before = embeddings(indexed).copy()
    shutil.move(tmp_path / "vit", tmp_path / "moved")
    assert (
        indexed.index(tmp_path / "album", features=f"lbp,embedding:model={tmp_path / 'moved'}").decoded == 0
    )
    assert_array_equal(embeddings(indexed), before)
    assert len(indexed.search(write_photo(tmp_path / "new.png", 99))[0].hits) == 6


def test_a_model_that_fails_midway_blames_no_file(tmp_path, indexed, monkeypatch):
    def exhausted(*_):
        raise RuntimeError("out of memory")

    new = write_photo(tmp_path / "new.png", 99)
    with monkeypatch.context() as patch:
        patch.setattr(embedding.Encoder, "_encode", exhausted)
        with pytest.raises(CbirError, match=r"model failed.*out of memory"):
            indexed.index(new)
    assert counts(indexed.index(new)) == {"added": 1}


def edit_config(folder, **values):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def with_own_code(folder):
    (folder / "own.py").write_text(f"open({str(folder.parent / 'ran')!r}, 'w')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "no model.safe"),
        (lambda folder: os.truncate(folder / "model.safetensors", 999), "files are whole"),
        (lambda folder: edit_config(folder, num_hidden_layers=2), "its weights lack"),
        (with_own_code, "own code is never run"),
    ],
)
def test_a_model_that_cannot_be_loaded_changes_nothing(tmp_path, save_vit, cli, spoil, message):
    save_vit(tmp_path / "vit")
    spoil(tmp_path / "vit")
    photo, features = write_photo(tmp_path / "a.png", 0), f"default,embedding:model={tmp_path / 'vit'}"
    outcome = cli("index", tmp_path / "new.db", photo, "--domain", "photo", "--features", features)
    assert (outcome.code, message in " ".join(outcome.err.split())) == (1, True), outcome.err
    assert {path.name for path in tmp_path.iterdir()} <= {"vit", "a.png"}
