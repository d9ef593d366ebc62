"""Classify a batch of texts as positive or negative with DistilBERT."""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from ts.torch_handler.base_handler import BaseHandler


class SentimentHandler(BaseHandler):
    def initialize(self, context):
        model_dir = context.system_properties["model_dir"]
        gpu_id = context.system_properties.get("gpu_id")
        has_gpu = gpu_id is not None and torch.cuda.is_available()
        self.device = torch.device(f"cuda:{gpu_id}" if has_gpu else "cpu")
        self.max_tokens = context.model_yaml_config["handler"]["max_tokens"]
        disable_progress_bar()  # It would be drawn in the log.
        self.tokenizer = AutoTokenizer.from_pretrained(model_dir)
        self.model = AutoModelForSequenceClassification.from_pretrained(model_dir)
        self.model.to(self.device).eval()

    def preprocess(self, data):
        texts = [_text(row.get("data") or row.get("body") or "") for row in data]
        return self.tokenizer(
            texts, padding=True, truncation=True, max_length=self.max_tokens, return_tensors="pt"
        )

    def inference(self, tokens):
        tokens = tokens.to(self.device)
        with torch.inference_mode():
            return self.model(tokens["input_ids"], tokens["attention_mask"]).logits

    def postprocess(self, logits):
        scores, classes = logits.softmax(dim=1).max(dim=1)
        return [
            {"label": self.model.config.id2label[index], "score": score}
            for index, score in zip(classes.tolist(), scores.tolist())
        ]


def _text(value):
    """A body is already a str if the client gave it a text content type."""
    return value.decode("utf-8", "replace") if isinstance(value, bytearray) else str(value)
