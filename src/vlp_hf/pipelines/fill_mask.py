"""The `visual-fill-mask` pipeline."""

from typing import Any

from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.pipelines.base import RankedAnswers


class VisualFillMaskPipeline(RankedAnswers):
    """`pipe(image=, text="a [MASK] dog", top_k=5)` returns `[{"token_str", "token", "sequence", "score"}, ...]`.

    As in transformers' `fill-mask`, a text with several masks gives one such list for each.
    """

    model_task = "masked_lm"
    objective = "mlm"
    fields = ("image", "text")
    reads_mask = True
    host_inputs = ()

    def _forward(self, inputs: dict[str, Tensor], top_k: int = 5) -> list[Any]:
        in_text = inputs["attention_mask"].bool() & (inputs["token_type_ids"] == 0)
        rows = zip(inputs["input_ids"], self.model(**inputs).logits, in_text, strict=True)
        return [self._fill(ids[kept][1:-1], logits[kept][1:-1], top_k) for ids, logits, kept in rows]

    def _fill(self, ids: Tensor, logits: Tensor, top_k: int) -> list[Any]:
        tokenizer = self.processor.tokenizer
        places = (ids == tokenizer.mask_token_id).nonzero()[:, 0].tolist()
        if not places:
            raise InputError(f"The text {tokenizer.decode(ids)!r} has no {tokenizer.mask_token}. Put one in it.")

        def guess(place: int, token: int, score: float) -> dict[str, Any]:
            sequence = tokenizer.decode([*ids[:place].tolist(), token, *ids[place + 1 :].tolist()])
            return {"token_str": tokenizer.decode([token]), "token": token, "sequence": sequence, "score": score}

        best = logits[places].float().softmax(-1).topk(min(top_k, logits.shape[1]))
        guesses = [
            [guess(place, token, score) for token, score in zip(tokens, scores, strict=True)]
            for place, tokens, scores in zip(places, best.indices.tolist(), best.values.tolist(), strict=True)
        ]
        return guesses[0] if len(guesses) == 1 else guesses
