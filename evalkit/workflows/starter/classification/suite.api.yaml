# Run with `evalkit run`. Set OPENAI_API_KEY, and OPENAI_BASE_URL for another provider, here in .env or in the environment.
name: router
cases: cases.csv
models:  # A reasoning model's hidden thinking counts against max_tokens. You pay only for the tokens used.
  bot: {model: gpt-6-luna, max_tokens: 8000, timeout: 300}
variants:  # The first is the baseline, which the gate never checks.
  # For pull requests, remove v2 and start with this:  main: {same_as: v1, ref: origin/main}
  v1: {model: bot, system_file: prompts/v1.md}
  v2: {model: bot, system_file: prompts/v2.md}
scorers:  # No judge is needed. `intent` is the accuracy, and `intent.macro_f1` counts every label alike.
  intent: {type: classification, labels: [delivery, returns, billing, product, safety, privacy]}
run: {budget_usd: 1}
gate: true  # Exit 1 on a significant regression or a confirmed break. For more: {scorer: intent.macro_f1, min_mean: 0.8}
