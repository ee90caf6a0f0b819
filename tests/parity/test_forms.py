"""Model and adapter files against diffusers' converters and loaders, and ComfyUI's: `make parity-forms`."""

import copy
import functools
import os
import shutil
import subprocess
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import diffusers
import torch
from diffusers import FluxPipeline, FluxTransformer2DModel, ModelMixin
from diffusers.loaders import lora_pipeline
from safetensors.torch import load_file, save_file

from tests.data import make_fixtures
from tests.data.make_fixtures import DATA
from tests.data.make_qwen3_vl_families import write_vae
from tests.data.make_qwen3_vl_forms import FORMS
from tests.parity import comfy, converters
from tests.parity.converters import prefixed
from tests.parity.families import Conditions, Family, Flux, Tensors, load_family
from tests.parity.results import LORA_FILE

BIN = Path(os.environ.get("DIT_BIN", "build/bin")).resolve()
WORK = Path(tempfile.mkdtemp())
EXACT = ("--device", "cpu", "--mixed-precision", "no", "--threads", "1")
MODELS = ("dev", "schnell", "sd3", "sd35-medium", "sd35-large")
LIMIT = 1e-4
worst: dict[str, float] = {}


def setUpModule() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    diffusers.logging.set_verbosity_error()
    diffusers.logging.disable_progress_bar()
    # ComfyUI takes an SD3's width to be 64 times its depth, which no stored model's is.
    square = WORK / "sd35-square"
    shutil.copytree(DATA / "random-sd35-medium", square)
    config = {"num_layers": 2, "num_attention_heads": 2, "qk_norm": "rms_norm", "dual_attention_layers": (0,)}
    make_fixtures.write_sd3_transformer(square, config)


def tearDownModule() -> None:
    shutil.rmtree(WORK)
    for label, error in worst.items():
        print(f"{label}: {error:.1e}")


def tool(name: str, *arguments: object) -> None:
    done = subprocess.run([BIN / name, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{name} {arguments}: {done.stderr}"


def fresh(name: str) -> Path:
    return Path(tempfile.mkdtemp(dir=WORK)) / name


def saved(tensors: Tensors) -> Path:
    path = fresh("file.safetensors")
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, path)
    return path


def folder_of(name: str) -> Path:
    return WORK / name if (WORK / name).exists() else DATA / f"random-{name}"


def family_of(name: str) -> Family:
    return load_family(str(folder_of(name)))


def prepare(*model: object) -> Path:
    cache = fresh("cache")
    sizes = ("--resolution", 64, "--bucket-reso-steps", 16, "--minimum-image-size", 16)
    tool("dit-bucket", DATA / "images/wide", "--cache", cache, *sizes)
    tool("dit-vae-encode", "--cache", cache, *EXACT, "--model", *model)
    tool(
        "dit-text-encode", "--cache", cache, *EXACT, "--max-sequence-length", 8, "--validation-prompt", "red!"
    )
    return cache


@functools.cache
def cache_of(name: str) -> Path:
    return prepare(folder_of(name))


@functools.cache
def train(name: str, *flags: object) -> Path:
    output = fresh("run")
    tool(
        "dit-train", "--cache", cache_of(name), "--output-dir", output, *EXACT, "--max-train-steps", 2, *flags
    )
    return output


def train_lora(name: str, *flags: object) -> Path:
    return train(name, "--rank", 8, "--lora-alpha", 2, "--learning-rate", 0.01, *flags)


def dump_step(cache: Path, *flags: object) -> Tensors:
    path = fresh("dump.safetensors")
    tool("dit-train", "--cache", cache, *EXACT, "--dump-step", path, *flags)
    return load_file(path)


def predict(family: Family, transformer: ModelMixin, dump: Tensors) -> torch.Tensor:
    sigmas = dump["sigmas"].view(-1, 1, 1, 1)
    noisy = (1 - sigmas) * dump["latents"] + sigmas * dump["noise"]
    return family.predict(transformer, noisy, Conditions(dump["sigmas"], dump["text"], dump["pooled"], 1.0))


def with_weights(model: ModelMixin, weights: Tensors) -> ModelMixin:
    changed = copy.deepcopy(model)
    changed.load_state_dict(weights)
    return changed


def with_adapter(name: str, path: Path) -> ModelMixin:
    """A copy of the transformer, after the pipeline's load_lora_weights."""
    pipeline = family_of(name).pipeline
    pipeline = type(pipeline)(**pipeline.components | {"transformer": copy.deepcopy(pipeline.transformer)})
    narrow = {
        function: converters.at_width(getattr(lora_pipeline, function), pipeline.transformer.inner_dim)
        for function in ("_convert_kohya_flux_lora_to_diffusers", "_convert_xlabs_flux_lora_to_diffusers")
    }
    with mock.patch.multiple(lora_pipeline, **narrow):
        load_whole(pipeline, path)
    return pipeline.transformer


def load_whole(pipeline: diffusers.DiffusionPipeline, path: Path) -> None:
    """The converters refuse a key that they do not know, but the loader only warns of one with no layer."""
    pipeline.load_lora_weights(path.parent, weight_name=path.name)
    loaded = [name for name, _ in pipeline.transformer.named_parameters() if ".lora_" in name]
    offered = pipeline.lora_state_dict(path.parent, weight_name=path.name)
    assert len(loaded) == len(offered), f"{path}: {len(loaded)} of {len(offered)} keys were used"


def check_close(label: str, found: torch.Tensor, wanted: torch.Tensor) -> None:
    error = float((found - wanted).norm() / wanted.norm())
    worst[label] = max(worst.get(label, 0), error)
    assert error < LIMIT, f"{label}: off by {error:.1e}"


def check_prediction(label: str, name: str, transformer: ModelMixin, dump: Tensors) -> None:
    """The dump's prediction is this transformer's, and could not pass for the base model's."""
    family = family_of(name)
    wanted, plain = (predict(family, model, dump) for model in (transformer, family.pipeline.transformer))
    assert (wanted - plain).norm() > 20 * LIMIT * plain.norm(), "the change is too small to test"
    check_close(label, dump["prediction"], wanted)


def trained_dump(name: str, run: Path) -> Tensors:
    """A step from the run's own fp32 parameters, which no writer of a layout has touched."""
    state = load_file(run / "checkpoint-2/state.safetensors")
    raw = {key.removeprefix("param."): value for key, value in state.items() if key.startswith("param.")}
    raw |= {key.replace("lora_A.weight", "alpha"): torch.tensor(2.0) for key in raw if "lora_A" in key}
    return dump_step(cache_of(name), "--init-lora", saved(raw))


def stored_parts(name: str) -> Iterator[tuple[str, str, Tensors]]:
    """Each part beside the transformer: its flag, its prefix in an all-in-one file, and its tensors."""
    pipeline = family_of(name).pipeline
    is_flux = converters.is_flux(pipeline.transformer)
    yield "--vae", "vae." if is_flux else "first_stage_model.", converters.vae_to_original(pipeline.vae)
    encoders = ("clip_l", "t5xxl") if is_flux else ("clip_l", "clip_g", "t5xxl")
    for encoder, part in zip(encoders, ("text_encoder", "text_encoder_2", "text_encoder_3"), strict=False):
        if model := getattr(pipeline, part):
            yield f"--{encoder}", f"text_encoders.{encoder}.transformer.", model.state_dict()


class ModelFiles(unittest.TestCase):
    def test_each_form_gives_the_folders_step(self) -> None:
        for name in MODELS:
            original = converters.to_original(family_of(name).pipeline.transformer)
            whole, separate = prefixed(converters.STABILITY_PREFIX, original), [saved(original)]
            for flag, prefix, tensors in stored_parts(name):
                whole |= prefixed(prefix, tensors)
                separate += [flag, saved(tensors)]
            rest = ["--tokenizer", folder_of(name), *(["--t5xxl", "none"] if name == "sd3" else [])]
            for form in (separate, [saved(whole)]):
                with self.subTest(name, parts=len(form)):
                    converters.assert_same(dump_step(prepare(*form, *rest)), dump_step(cache_of(name)))

    def test_fp8_gives_the_prediction_of_the_rounded_weights(self) -> None:
        e4m3, e5m2 = torch.float8_e4m3fn, torch.float8_e5m2
        for name in ("dev", "sd35-medium"):
            model = family_of(name).pipeline.transformer
            for kind in ((e4m3, None), (e5m2, None), (e4m3, "scale_weight"), (e4m3, "weight_scale")):
                with self.subTest(name, kind=kind):
                    stored, meant = converters.to_fp8(converters.to_original(model), *kind)
                    rounded = with_weights(model, converters.to_diffusers(model, meant))
                    check_prediction(
                        "fp8", name, rounded, dump_step(cache_of(name), "--model", saved(stored))
                    )

    def test_a_full_fine_tune_as_one_file_is_its_folder(self) -> None:
        for name in MODELS:
            with self.subTest(name):
                run = train(name, "--model-type", "full", "--save-format", "single-file")
                model = family_of(name).pipeline.transformer
                found = converters.to_diffusers(model, load_file(run / "run.safetensors"))
                converters.assert_same(
                    found, load_file(run / "transformer/diffusion_pytorch_model.safetensors")
                )

    def test_a_merge_predicts_as_the_adapter_does(self) -> None:
        for name in ("dev", "sd35-medium"):
            for method in ((), ("--use-dora",)):
                with self.subTest(name, method=method):
                    run = train_lora(name, "--lora-target", "ai-toolkit", *method)
                    model, dump = family_of(name).pipeline.transformer, trained_dump(name, run)
                    file, folder = fresh("merged.safetensors"), fresh("merged")
                    for path in (file, folder):
                        tool(
                            "dit-lora",
                            "merge",
                            "--model",
                            folder_of(name),
                            "--save-precision",
                            "fp32",
                            run,
                            path,
                        )
                    merged = with_weights(model, converters.to_diffusers(model, load_file(file)))
                    check_prediction("merges", name, merged, dump)
                    check_prediction("merges", name, type(model).from_pretrained(folder), dump)


class Qwen3VlModelFiles(unittest.TestCase):
    @staticmethod
    def cache_for(*model: object) -> Path:
        cache = fresh("cache")
        tool(
            "dit-bucket",
            DATA / "images/square",
            "--cache",
            cache,
            "--resolution",
            64,
            "--minimum-image-size",
            16,
        )
        tool("dit-vae-encode", "--cache", cache, *EXACT, "--model", *model)
        tool("dit-text-encode", "--cache", cache, *EXACT)
        return cache

    def test_a_full_fine_tune_is_whole_as_a_folder_and_as_one_file(self) -> None:
        for name in (*FORMS, "flux3-distilled"):
            with self.subTest(name):
                run, base = fresh("run"), family_of(name).pipeline.transformer
                flags = ("--model-type", "full", "--save-format", "single-file", "--max-train-steps", 2)
                tool(
                    "dit-train",
                    "--cache",
                    self.cache_for(folder_of(name)),
                    "--output-dir",
                    run,
                    *EXACT,
                    *flags,
                )
                folder = load_file(run / "transformer/diffusion_pytorch_model.safetensors")
                assert folder.keys() == base.state_dict().keys()
                _, convert = FORMS[name.removesuffix("-distilled")]
                converters.assert_same(convert(load_file(run / "run.safetensors")), folder)

    def test_a_folder_that_diffusers_saved_gives_the_same_step(self) -> None:
        for name in FORMS:
            with self.subTest(name):
                folder = fresh("saved")
                family_of(name).pipeline.save_pretrained(str(folder))
                converters.assert_same(
                    *(dump_step(self.cache_for(each)) for each in (folder, folder_of(name)))
                )

    def test_a_vae_under_wans_names_is_its_folder(self) -> None:
        folder, vae = fresh("model"), diffusers.AutoencoderKLQwenImage(base_dim=4)
        shutil.copytree(folder_of("krea2"), folder, ignore=shutil.ignore_patterns("vae"))
        write_vae(folder, vae)
        file = saved(converters.vae_to_wan(vae))
        converters.assert_same(
            dump_step(self.cache_for(folder, "--vae", file)), dump_step(self.cache_for(folder))
        )


class Adapters(unittest.TestCase):
    def test_others_adapters_are_read_as_diffusers_reads_them(self) -> None:
        model = family_of("dev").pipeline.transformer
        kohya, _ = converters.draw_kohya(converters.to_original(model), rank=8, alpha=3)
        kohya = {key: tensor.float() for key, tensor in kohya.items()}  # diffusers scales it in its own type
        for layout, adapter in (("kohya", kohya), ("xlabs", converters.draw_xlabs(model, 4))):
            with self.subTest(layout):
                path = saved(adapter)
                dump = dump_step(cache_of("dev"), "--init-lora", path)
                check_prediction("adapters read", "dev", with_adapter("dev", path), dump)
                for written in ("diffusers", "kohya"):
                    converted = fresh("converted.safetensors")
                    tool("dit-lora", "convert", "--to", written, path, converted)
                    check_prediction("adapters converted", "dev", with_adapter("dev", converted), dump)

    def test_kohyas_sd3_adapter_is_read_as_its_sum_with_the_weights(self) -> None:
        model = family_of("sd35-medium").pipeline.transformer
        adapter, merged = converters.draw_kohya(converters.to_original(model), rank=8, alpha=3)
        dump = dump_step(cache_of("sd35-medium"), "--init-lora", saved(adapter))
        wanted = with_weights(model, converters.to_diffusers(model, merged))
        check_prediction("adapters read", "sd35-medium", wanted, dump)

    def test_mixed_ranks_keep_their_strengths(self) -> None:
        original = converters.to_original(family_of("dev").pipeline.transformer)
        low, high = (converters.draw_kohya(original, rank, alpha=4)[0] for rank in (2, 8))
        path = saved(low | {key: tensor for key, tensor in high.items() if "single" in key})
        dump = dump_step(cache_of("dev"), "--init-lora", path)
        for layout in ("diffusers", "kohya"):
            with self.subTest(layout):
                converted = fresh("converted.safetensors")
                tool("dit-lora", "convert", "--to", layout, path, converted)
                check_prediction("adapters converted", "dev", with_adapter("dev", converted), dump)

    def written(self, name: str) -> Iterator[tuple[str, Path, Tensors]]:
        for target in ("all+ffs", "ai-toolkit", "all+ffs+embedder", "to_q,to_v"):
            for layout in ("diffusers", "kohya"):
                run = train_lora(name, "--lora-target", target, "--save-format", layout)
                yield f"{target} in {layout}", run / LORA_FILE, trained_dump(name, run)

    def test_diffusers_loads_each_flux_layout(self) -> None:
        for case, path, dump in self.written("dev"):
            with self.subTest(case):
                if case == "all+ffs+embedder in kohya":  # as dit-train warns: no spelling of it loads
                    self.assertRaisesRegex(AssertionError, "keys were used", with_adapter, "dev", path)
                else:
                    check_prediction("written, in diffusers", "dev", with_adapter("dev", path), dump)

    @unittest.skipUnless(comfy.CHECKOUT, "COMFYUI names no checkout")
    def test_comfyui_loads_each_layout(self) -> None:
        for name in ("dev", "sd35-square"):
            model = family_of(name).pipeline.transformer
            for case, path, dump in self.written(name):
                with self.subTest(case, model=name):
                    patched = with_weights(model, comfy.apply(model, load_file(path)))
                    check_prediction("written, in ComfyUI", name, patched, dump)

    def test_at_the_real_width_diffusers_loads_kohyas_layout_unaltered(self) -> None:
        folder = WORK / "wide"
        shutil.copytree(folder_of("dev"), folder, ignore=shutil.ignore_patterns("transformer"))
        make_fixtures.write_transformer(
            folder, "2GB", num_layers=1, num_single_layers=1, guidance_embeds=True
        )
        run = train_lora("wide", "--save-format", "kohya")
        dump = trained_dump("wide", run)
        model = FluxTransformer2DModel.from_pretrained(folder / "transformer", dtype=torch.float32)
        family = Flux(FluxPipeline(None, None, None, None, None, None, model))
        plain = predict(family, model, dump)
        load_whole(family.pipeline, run / LORA_FILE)
        assert (dump["prediction"] - plain).norm() > 20 * LIMIT * plain.norm()
        check_close("written, in diffusers", dump["prediction"], predict(family, model, dump))
