"""The translation commands, `nllb-serve` and `nllb-batch`."""
