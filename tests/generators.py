"""Images saved as each generator's tool saves them."""

import csv
import json

import numpy as np
import piexif
import piexif.helper
from PIL import Image, PngImagePlugin

NEGATIVE = "a top hat, blurry"


def scene(seed, size=96):
    """Smooth shapes, with no two alike."""
    blocks = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(blocks).resize((size, size), Image.Resampling.BICUBIC)


def png(image, path, zipped=False, **texts):
    info = PngImagePlugin.PngInfo()
    for key, text in texts.items():
        info.add_text(key, text if isinstance(text, str) else json.dumps(text), zip=zipped)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, pnginfo=info)
    return path


def parameters(prompt, seed, guidance=7):
    settings = f"Steps: 20, Sampler: Euler a, CFG scale: {guidance}, Seed: {seed}, Size: 96x96, Model: dreamy"
    return f'{prompt}\nNegative prompt: {NEGATIVE}\n{settings}, Lora hashes: "a: 12, b: 34", Version: v1.10.1'


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs, "_meta": {"title": kind}}


def graph(prompt, seed, guidance=7):
    """ComfyUI's default workflow, with the negative prompt first."""
    links = dict(model=["4", 0], negative=["6", 0], positive=["7", 0], latent_image=["5", 0])
    return {
        "3": node("KSampler", seed=seed, steps=20, cfg=float(guidance), sampler_name="euler", **links),
        "4": node("CheckpointLoaderSimple", ckpt_name="sd15\\dreamy.safetensors"),
        "5": node("EmptyLatentImage", width=96, height=96, batch_size=1),
        "6": node("CLIPTextEncode", text=NEGATIVE, clip=["4", 1]),
        "7": node("CLIPTextEncode", text=prompt, clip=["4", 1]),
        "8": node("VAEDecode", samples=["3", 0], vae=["4", 2]),
        "9": node("SaveImage", filename_prefix="ComfyUI", images=["8", 0]),
    }


def webui(suffix):
    def save(image, folder, prompt, seed, guidance=7):
        path = folder / "txt2img-images" / f"2026-03-0{1 + seed % 2}" / f"{seed:05d}-{seed}{suffix}"
        if suffix == ".png":
            return png(image, path, parameters=parameters(prompt, seed, guidance))
        path.parent.mkdir(parents=True, exist_ok=True)
        comment = piexif.helper.UserComment.dump(parameters(prompt, seed, guidance), encoding="unicode")
        image.save(path, quality=95, exif=piexif.dump({"Exif": {piexif.ExifIFD.UserComment: comment}}))
        return path

    return save


def comfyui(image, folder, prompt, seed, guidance=7):
    return png(image, folder / f"ComfyUI_{seed:05d}_.png", prompt=graph(prompt, seed, guidance), workflow={"nodes": []})


def comfyui_webp(image, folder, prompt, seed, guidance=7):
    exif = Image.Exif()
    exif[0x0110], exif[0x010F] = "prompt:" + json.dumps(graph(prompt, seed, guidance)), "workflow:{}"
    image.save(path := folder / f"ComfyUI_{seed:05d}_.webp", exif=exif, lossless=True)
    return path


def invokeai(image, folder, prompt, seed, guidance=7):
    record = dict(negative_prompt=NEGATIVE, positive_prompt=prompt, seed=seed, cfg_scale=float(guidance), steps=20)
    (folder / "thumbnails").mkdir(exist_ok=True)
    image.resize((32, 32)).save(folder / "thumbnails" / f"{seed:08x}.webp")
    return png(image, folder / f"{seed:08x}.png", invokeai_metadata=record | {"model": {"name": "dreamy", "key": "1"}})


def invokeai_2(image, folder, prompt, seed, guidance=7):
    record = dict(prompt=[{"prompt": f"{prompt} [{NEGATIVE}]", "weight": 1.0}], seed=seed, cfg_scale=guidance)
    return png(image, folder / f"{seed:06d}.png", **{"sd-metadata": {"model_weights": "dreamy", "image": record}})


def swarmui(image, folder, prompt, seed, guidance=7):
    record = dict(prompt=prompt, negativeprompt=NEGATIVE, seed=seed, cfgscale=guidance, model="dreamy")
    comment = b"UNICODE\0" + json.dumps({"sui_image_params": record}, ensure_ascii=False).encode("utf-16-le")
    image.save(path := folder / f"{seed}.jpg", quality=95, exif=piexif.dump({"Exif": {0x9286: comment}}))
    return path


def fooocus(image, folder, prompt, seed, guidance=7):
    exif = Image.Exif()
    exif[0x9286] = json.dumps(dict(prompt=prompt, seed=str(seed), guidance_scale=guidance, base_model="dreamy"))
    image.save(path := folder / f"{seed}.jpg", quality=95, exif=exif)
    return path


def utf_8_in_a_png(image, folder, prompt, seed, guidance=7):
    return png(image, folder / f"{seed}.png", parameters=parameters(prompt, seed, guidance).encode().decode("latin-1"))


def easy_diffusion(image, folder, prompt, seed, guidance=7):
    lines = [f"Prompt: {prompt}", f"Negative Prompt: {NEGATIVE}", f"Seed: {seed}", "Stable Diffusion model: dreamy"]
    (folder / f"{seed}.txt").write_text("\n".join([*lines, "Steps: 25", f"Guidance Scale: {guidance}"]), "utf-8")
    return png(image, folder / f"{seed}.png")


def text_file(image, folder, prompt, seed, guidance=7):
    (folder / f"{seed}.txt").write_text(parameters(prompt, seed, guidance), "utf-8-sig", newline="\r\n")
    return png(image, folder / f"{seed}.png")


def table(image, folder, prompt, seed, guidance=7):
    with (folder / "prompts.csv").open("a", newline="", encoding="utf-8") as file:
        header = [["image", "negative_prompt", "Prompt", "seed", "guidance_scale", "model"]] * (not file.tell())
        csv.writer(file).writerows([*header, [f"{seed}.png", NEGATIVE, prompt, seed, guidance, "dreamy"]])
    return png(image, folder / f"{seed}.png")


def hugging_face(image, folder, prompt, seed, guidance=7):
    row = dict(file_name=f"train/{seed}.png", text=prompt, seed=seed, cfg=guidance, model="dreamy")
    with (folder / "metadata.jsonl").open("a") as file:
        print(json.dumps(row), file=file)
    return png(image, folder / "train" / f"{seed}.png")


TOOLS = {
    **{f"webui{suffix}": webui(suffix) for suffix in (".png", ".jpg", ".webp", ".avif")},
    **{x.__name__: x for x in (comfyui, comfyui_webp, invokeai, invokeai_2, text_file, table, hugging_face)},
    **{x.__name__: x for x in (swarmui, fooocus, utf_8_in_a_png, easy_diffusion)},
}
