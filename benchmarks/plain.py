"""The plain way to build Pixel-BERT and VinVL: timm and transformers' `BertModel`, composed on padded tensors.

The benchmarks time these, and the tests hold our outputs to them.
"""

import tempfile

import timm
import torch
import transformers


def random_bert(**settings):
    """A BERT with its pooler and vocabulary head, and a folder that holds it."""
    bert = transformers.BertForPreTraining(transformers.BertConfig(**settings)).eval()
    folder = tempfile.TemporaryDirectory()
    bert.save_pretrained(folder.name)
    return bert, folder


def random_cnn(name):
    """A timm classifier whose batch norms do something, and a folder that holds it."""
    cnn = timm.create_model(name).eval()
    for norm in cnn.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.data.uniform_(0.3, 0.7)
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(0.5, 1.5)
    folder = tempfile.TemporaryDirectory()
    timm.models.save_for_hf(cnn, folder.name, safe_serialization=True)
    return cnn, folder


def encode(bert, visual, visible, input_ids, token_type_ids=None, position_ids=None):
    """Run `bert` over text and `visual` tokens. `visible` is `(batch, keys)` or `(batch, queries, keys)`."""
    text = bert.embeddings(input_ids=input_ids, token_type_ids=token_type_ids, position_ids=position_ids)
    mask = visible.bool()[:, None, None] if visible.ndim == 2 else visible.bool()[:, None]
    states = bert.encoder(torch.cat([text, visual], 1), attention_mask=mask).last_hidden_state
    return states, bert.pooler(states)


def pixel_bert(bert, cnn, embedder, pixel_values, input_ids, attention_mask):
    """Each row has its own image. `embedder` supplies the few weights that are neither BERT's nor the CNN's."""
    cells = torch.nn.functional.max_pool2d(cnn.forward_features(pixel_values), 2).flatten(2).mT
    visual = embedder.norm(cells @ embedder.projection.weight.T + embedder.semantic_embedding)
    visible = torch.nn.functional.pad(attention_mask, (0, visual.shape[1]), value=1)
    return encode(bert, visual, visible, input_ids)


def embed_regions(embedder, region_features):
    projection = embedder.projection
    return embedder.norm(torch.nn.functional.linear(region_features, projection.weight, projection.bias))


def beam_caption(model, embedder, config, tag_ids, region_features, num_beams, tag_slots=30):
    """OSCAR's search for one image: every step encodes the caption, all tag slots and all regions for every beam."""
    limit, tags = config.max_generation_length, torch.nn.functional.pad(tag_ids, (0, tag_slots - len(tag_ids)))
    context = torch.cat([torch.arange(tag_slots) < len(tag_ids), torch.ones(len(region_features), dtype=torch.bool)])
    beams, best = [([config.bos_token_id], 0.0)], ([], -torch.inf)
    for length in range(1, limit):
        ids = torch.tensor([[*tokens, config.mask_token_id, *tags] for tokens, _ in beams])
        segments = (torch.arange(ids.shape[1]) > length).long().expand_as(ids)
        positions = torch.cat([torch.arange(length + 1), config.max_caption_length + torch.arange(tag_slots)])
        causal = torch.ones(length + 1 + len(context), length + 1, dtype=torch.bool).tril()
        causal[length + 1 :] = False
        visible = torch.cat([causal, context.expand(len(causal), -1)], 1)[None]
        regions = embed_regions(embedder, region_features.expand(len(beams), -1, -1))
        states, _ = encode(model.bert, regions, visible, ids, segments, positions[None])
        scores = model.cls.predictions(states[:, : ids.shape[1]])[:, length].log_softmax(-1)
        sums, choices = (scores + torch.tensor([total for _, total in beams])[:, None]).flatten().topk(2 * num_beams)
        if best[1] >= sums[0] / (limit - 1):
            break
        parents, beams = beams, []
        for total, choice in zip(sums.tolist(), choices.tolist(), strict=True):
            (tokens, _), token = parents[choice // scores.shape[1]], choice % scores.shape[1]
            if token == config.eos_token_id or length == limit - 1:
                best = max(best, ([*tokens, config.eos_token_id], total / length), key=lambda entry: entry[1])
            else:
                beams.append(([*tokens, token], total))
            if len(beams) == num_beams:
                break
    return best[0]
