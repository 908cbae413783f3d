"""Answer a question about a photo with an exported ViLT or Pixel-BERT, using onnxruntime, tokenizers and Pillow.

vlp-hf export runs/vqa exported/
pip install onnxruntime pillow "tokenizers<1"  # the series that transformers writes the tokenizer with
python examples/answer_without_torch.py exported/ photo.jpg "What is this?"
"""

import json
import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from PIL import Image, ImageOps
from tokenizers import Tokenizer

folder, photo, question = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
config = json.loads((folder / "config.json").read_bytes())

upright = ImageOps.exif_transpose(Image.open(photo)).convert("RGBA")
image = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
pixel_values, pixel_mask = InferenceSession(folder / "pixels.onnx").run(None, {"image": np.asarray(image)})

tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
tokenizer.encode_special_tokens = True  # so that a typed "[SEP]" stays text
tokenizer.no_padding()
tokenizer.no_truncation()
words = tokenizer.encode(question, add_special_tokens=False).ids
ids = np.array([[config["bos_token_id"], *words, config["eos_token_id"]]], np.int64)
if ids.size > config["max_position_embeddings"]:
    sys.exit("The question is too long for this model.")

inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
inputs |= {"pixel_values": pixel_values, "pixel_mask": pixel_mask}
(logits,) = InferenceSession(folder / "model.onnx").run(["logits"], inputs)
print(config["id2label"][str(logits.argmax())])
