"""Marian's transformer in NumPy, on its own tensor names, with the SSRU of Kim et al. 2019."""

import math

import numpy as np

from tests.support.families.marian import load_own


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


class Reference:
    def __init__(self, path):
        self.config, tensors = load_own(path)
        self.tensors = {name: values.astype(np.float64) for name, values in tensors.items()}

    def logprobs(self, source, answer):
        """For each token of `answer`, given those before it."""
        config, tensors = self.config, self.tensors
        read = self._placed(tensors.get("encoder_Wemb", tensors.get("Wemb"))[source])
        for layer in (f"encoder_l{number + 1}" for number in range(config["enc-depth"])):
            read = self._feed_forward(layer, self._attention(f"{layer}_self", read, read))
        table = tensors.get("decoder_Wemb", tensors.get("Wemb"))
        x = self._placed(np.vstack([np.zeros(config["dim-emb"]), table[answer[:-1]]]))
        for number in config.get("transformer-tied-layers") or range(1, config["dec-depth"] + 1):
            layer = f"decoder_l{number}"
            if config["transformer-decoder-autoreg"] == "rnn":
                x = self._ssru(f"{layer}_rnn", x)
            else:
                x = self._attention(f"{layer}_self", x, x, np.triu(np.full((len(x), len(x)), -np.inf), 1))
            x = self._feed_forward(layer, self._attention(f"{layer}_context", x, read))
        return _log_softmax(x @ tensors.get("decoder_ff_logit_out_Wt", table).T + tensors["decoder_ff_logit_out_b"])

    def _ssru(self, name, x):
        cell, outputs = 0, []
        for row in x:
            forget = _sigmoid(self._dense(name, "f", row))
            cell = forget * cell + (1 - forget) * (row @ self.tensors[f"{name}_W"])
            outputs.append(np.maximum(cell, 0))
        return self._norm(f"{name}_ffn", x + np.vstack(outputs))

    def _placed(self, x):
        count, size = x.shape
        angles = np.outer(np.arange(count), np.geomspace(1, 1e-4, size // 2))
        return x * size**0.5 + np.hstack([np.sin(angles), np.cos(angles)])

    def _attention(self, name, x, seen, mask=0):
        heads = self.config["transformer-heads"]
        parts = (np.split(self._dense(name, part, y), heads, 1) for part, y in zip("qkv", (x, seen, seen), strict=True))
        mixed = [np.exp(_log_softmax(q @ k.T / q.shape[1] ** 0.5 + mask)) @ v for q, k, v in zip(*parts, strict=True)]
        return self._norm(f"{name}_Wo", x + self._dense(name, "o", np.hstack(mixed)))

    def _feed_forward(self, layer, x):
        y = self._dense(f"{layer}_ffn", "1", x)
        gates = {"relu": y > 0, "swish": _sigmoid(y), "gelu": (1 + np.vectorize(math.erf)(y / 2**0.5)) / 2}
        y = self._dense(f"{layer}_ffn", "2", y * gates[self.config["transformer-ffn-activation"]])
        return self._norm(f"{layer}_ffn_ffn", x + y)

    def _dense(self, name, suffix, x):
        return x @ self.tensors[f"{name}_W{suffix}"] + self.tensors[f"{name}_b{suffix}"]

    def _norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * self.tensors[f"{name}_ln_scale"] + self.tensors[f"{name}_ln_bias"]
