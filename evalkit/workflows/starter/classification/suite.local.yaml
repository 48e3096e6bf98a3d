# Run with `evalkit run`. It needs evalkit's `local` extra and no key; the first run downloads a small model.
name: router
cases: cases.csv
models:
  bot: {model: HuggingFaceTB/SmolLM2-360M-Instruct, backend: local, max_tokens: 8}
variants:  # The first is the baseline, which the gate never checks.
  # For pull requests, remove v2 and start with this:  main: {same_as: v1, ref: origin/main}
  v1: {model: bot, system_file: prompts/v1.md}
  v2: {model: bot, system_file: prompts/v2.md}
scorers:  # No judge is needed. `intent` is the accuracy, and `intent.macro_f1` counts every label alike.
  intent: {type: classification, labels: [delivery, returns, billing, product, safety, privacy]}
gate: true  # Exit 1 on a significant regression or a confirmed break. For more: {scorer: intent.macro_f1, min_mean: 0.8}
