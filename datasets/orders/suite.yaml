# `make demo` runs this. It needs no key, and downloads a model of 700 MB once.
name: orders
cases: cases.csv
models:
  # A local model costs nothing. `what_if` shows what its tokens would cost at an API model's list price.
  bot: {model: HuggingFaceTB/SmolLM2-360M-Instruct, backend: local, max_tokens: 8, what_if: gpt-6-luna}
variants:
  v1: {model: bot, system_file: prompts/v1.prompt.yml}
  v2: {model: bot, system_file: prompts/v2.prompt.yml}
scorers:
  right: {type: equals}
gate: true
