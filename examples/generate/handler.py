"""Stream text from a language model, while requests join and leave the running batch.

A request is a prompt, or JSON with `prompt` and `max_new_tokens`. Decoding is greedy.
"""

import torch
from torch.nn.functional import pad
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache
from transformers.utils.logging import disable_progress_bar


class Generation:
    """One request's state between steps."""

    def __init__(self, prompt, max_new_tokens):
        self.prompt = prompt
        self.max_new_tokens = max_new_tokens
        self.tokens = []
        self.sent_characters = 0
        self.cache = None  # Keys and values by layer, each (1, heads, positions, width)
        self.done = False


class GenerateHandler:
    def initialize(self, context):
        settings = context.model_yaml_config["handler"]
        gpu_id = context.system_properties.get("gpu_id")
        has_gpu = gpu_id is not None and torch.cuda.is_available()
        self.device = torch.device(f"cuda:{gpu_id}" if has_gpu else "cpu")
        self.max_new_tokens = settings["max_new_tokens"]
        disable_progress_bar()  # It would be drawn in the log.
        self.tokenizer = AutoTokenizer.from_pretrained(settings["model"])
        self.model = AutoModelForCausalLM.from_pretrained(settings["model"]).to(self.device).eval()
        self.generations = {}

    @torch.inference_mode()
    def handle(self, data, context):
        # Keeping only this step's requests frees those that finished or whose clients left.
        previous, self.generations = self.generations, {}
        results, running = [], []
        context.stopping_criteria = []
        for index, row in enumerate(data):
            request_id = context.get_request_id(index)
            if row:  # Only a request's first step has its body.
                try:
                    generation = self.parse(row)
                except ValueError as error:
                    context.set_response_status(400, "Bad Request", index)
                    context.stopping_criteria.append(lambda _: None)  # Not a stream
                    results.append({"error": str(error)})
                    continue
                self.read_prompt(generation)
            else:
                generation = previous[request_id]
                running.append(generation)
            self.generations[request_id] = generation
            context.stopping_criteria.append(lambda _, generation=generation: generation.done)
            results.append(generation)
        if running:
            self.advance(running)
        return [self.new_text(r) if isinstance(r, Generation) else r for r in results]

    def parse(self, row):
        body = row.get("data") or row.get("body")
        if isinstance(body, bytearray):
            body = body.decode()
        request = body if isinstance(body, dict) else {"prompt": body}
        text, count = request.get("prompt"), request.get("max_new_tokens", self.max_new_tokens)
        if not isinstance(text, str) or not text or not isinstance(count, int) or count < 1:
            raise ValueError("send a prompt, and a max_new_tokens of at least 1")
        prompt = self.tokenizer.encode(text)
        limit = self.model.config.max_position_embeddings
        if len(prompt) + count > limit:
            raise ValueError(f"the prompt and max_new_tokens exceed {limit} tokens together")
        return Generation(prompt, count)

    def read_prompt(self, generation):
        output = self.model(torch.tensor([generation.prompt], device=self.device), use_cache=True)
        self.accept(generation, output, row=0, padding=0)

    def advance(self, generations):
        """One forward pass for all of them, with the shorter caches padded on the left."""
        lengths = [generation.cache[0][0].shape[2] for generation in generations]
        paddings = [max(lengths) - length for length in lengths]
        cache = DynamicCache()
        for layer, pairs in enumerate(zip(*(generation.cache for generation in generations))):
            keys, values = (
                torch.cat([pad(tensor, (0, 0, n, 0)) for tensor, n in zip(tensors, paddings)])
                for tensors in zip(*pairs)
            )
            cache.update(keys, values, layer)
        mask = [[0] * padding + [1] * (length + 1) for padding, length in zip(paddings, lengths)]
        output = self.model(
            torch.tensor([g.tokens[-1:] for g in generations], device=self.device),
            attention_mask=torch.tensor(mask, device=self.device),
            position_ids=torch.tensor(lengths, device=self.device)[:, None],
            past_key_values=cache,
        )
        for row, generation in enumerate(generations):
            self.accept(generation, output, row, paddings[row])

    def accept(self, generation, output, row, padding):
        token = int(output.logits[row, -1].argmax())
        generation.tokens.append(token)
        generation.cache = [
            (layer.keys[row : row + 1, :, padding:], layer.values[row : row + 1, :, padding:])
            for layer in output.past_key_values.layers
        ]
        is_full = len(generation.tokens) == generation.max_new_tokens
        generation.done = is_full or token == self.tokenizer.eos_token_id

    def new_text(self, generation):
        text = self.tokenizer.decode(
            generation.tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        if not generation.done:
            text = text.rstrip("\ufffd")  # A character can span several tokens.
        start, generation.sent_characters = generation.sent_characters, len(text)
        return text[start:]
