"""Tiny networks with seeded weights, saved in the forms that real checkpoints have."""

import json
import string

import torch
import transformers as hf
from safetensors.torch import save_file

SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
PIECES = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *PIECES]


def tokenizer():
    return hf.BertTokenizer({piece: i for i, piece in enumerate(VOCABULARY)}, model_max_length=512)


def bert(folder, **options):
    torch.manual_seed(0)
    config = hf.BertConfig(vocab_size=len(VOCABULARY), initializer_range=0.3, **SIZES, **options)
    network = hf.BertForSequenceClassification(config).eval()
    network.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return network


def gpt2(folder):
    torch.manual_seed(0)
    config = hf.GPT2Config(
        vocab_size=len(VOCABULARY), n_embd=16, n_layer=1, n_head=2, n_positions=64
    )
    hf.GPT2LMHeadModel(config).save_pretrained(folder)
    own = tokenizer()
    own.bos_token = "[CLS]"
    own.save_pretrained(folder)


def bleurt_20(folder):
    """BLEURT-20's layout: its own names, an embedding projection and a SentencePiece file."""
    import sentencepiece

    folder.mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat sat on the mat", "a dog ran"] * 9),
        model_prefix=folder / "spm",
        vocab_size=20,
        control_symbols=["[CLS]", "[SEP]"],
        minloglevel=2,
    )
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, **SIZES}
    config = hf.RemBertConfig(input_embedding_size=8, num_labels=1, initializer_range=0.3, **sizes)
    network = hf.RemBertForSequenceClassification(config).eval()
    weights = {
        name.replace("rembert.", "bleurt.").replace("hidden_mapping_in", "projection"): tensor
        for name, tensor in network.state_dict().items()
    }
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "bleurt", "embedding_size": 8, **sizes})
    )
    return network, sentencepiece.SentencePieceProcessor(model_file=str(folder / "spm.model"))


MODULE = """
import datasets
import evaluate

class Own(evaluate.Metric):
    def _info(self):
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": text})
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references):
        said, wanted = sum(map(len, predictions)), sum(map(len, references))
        same = [float(a == b) for a, b in zip(predictions, references)]
        return {"share": said / (said + wanted), "same": sum(same) / len(same), "each": same}
"""
